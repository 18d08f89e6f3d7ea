// Package api is aloft's operations. Each takes its caller, configuration and
// environment as arguments, and its request and result are plain data.
package api

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// Service runs operations in this process. It opens its state on first use.
type Service struct {
	stateDir  string
	factories []provider.Factory
	agents    provider.Agents
	links     cluster.Links
	// hosting is nil but on a server.
	hosting *Hosting

	// Cancellations tells this process's server at once that a request has been cancelled.
	Cancellations wake.Signal
	// servicesAsked tells this process's controller at once that a service has been changed.
	servicesAsked wake.Signal
	jobSignals    jobs.Signals
	// accessChanged tells this process's key rotation at once that a user's role or standing has changed.
	accessChanged wake.Signal
	// runningHere maps the ID of a request to the *wake.Signal of its changes.
	runningHere sync.Map

	mu       sync.Mutex
	database store.Options
	store    *store.Store
}

// New returns a service that keeps its state in stateDir. Among equally cheap
// places, the order of the providers decides.
func New(stateDir string, agents provider.Agents, providers ...provider.Factory) *Service {
	if absolute, err := filepath.Abs(stateDir); err == nil {
		stateDir = absolute
	}
	return &Service{stateDir: stateDir, factories: providers, agents: agents, database: store.Options{Dir: stateDir}}
}

// Clouds names the providers, as `infra` spells them. A nil Service has none.
func (s *Service) Clouds() (names []string) {
	if s == nil {
		return nil
	}
	for _, factory := range s.factories {
		names = append(names, factory(provider.Env{Config: &config.Config{}}).Traits().Name)
	}
	return names
}

// Close ends the service's connections and closes its state.
func (s *Service) Close() error {
	s.links.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.store == nil {
		return nil
	}
	return s.store.Close()
}

// Caller is who asks for an operation.
type Caller = cluster.Caller

// Call is what every operation is told about where it comes from. Freeze keeps one for later.
type Call struct {
	Caller Caller
	Config *config.Config
	Vars   environ.Vars
	// Command is the command line, with secrets masked.
	Command string
	// Async has a slow operation handed to a server, and end at once with an *AcceptedError.
	Async bool

	// Origin is set on any server, and RequestID while one runs a slow operation for a client.
	Origin    Origin
	RequestID string
	// Member is nil but on a team server. Without one, a caller may do anything.
	Member *Member
}

// Store returns the service's state.
func (s *Service) Store(ctx context.Context) (*store.Store, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.store == nil {
		opened, err := store.Connect(ctx, s.database)
		if err != nil {
			return nil, fmt.Errorf("reading aloft's state: %w", err)
		}
		s.store = opened
	}
	return s.store, nil
}

func (s *Service) manager(ctx context.Context, call Call) (*cluster.Manager, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	if err := call.checkWorkspace(call.Config.ActiveWorkspace()); err != nil {
		return nil, err
	}
	m := &cluster.Manager{
		Store: state, Links: &s.links, Agents: s.agents, Config: call.Config, Caller: call.Caller, Command: call.Command,
		Guard: call.guard, Sees: call.Sees, RequestID: call.RequestID,
	}
	if s.hosting != nil {
		m.ControllerOn = s.hosting.ControllerOn
	}
	env := provider.Env{Config: call.Config, Vars: call.Vars.With(call.Config.Vars), StateDir: s.stateDir, Agents: s.agents, Team: s.isTeam()}
	env.LoginSeed = loginSeed(state, s.stateDir, env.Team)
	m.Env = env
	for _, factory := range s.factories {
		m.Providers = append(m.Providers, factory(env))
	}
	return m, nil
}
