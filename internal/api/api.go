// Package api is aloft's operations. Each takes its caller, configuration and
// environment as arguments, and its request and result are plain data.
package api

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/environ"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// Service runs operations in this process. It opens its state on first use.
type Service struct {
	stateDir  string
	factories []provider.Factory
	agents    provider.Agents
	links     cluster.Links

	mu    sync.Mutex
	store *store.Store
}

// New returns a service that keeps its state in stateDir. Among equally cheap
// places, the order of the providers decides.
func New(stateDir string, agents provider.Agents, providers ...provider.Factory) *Service {
	if absolute, err := filepath.Abs(stateDir); err == nil {
		stateDir = absolute
	}
	return &Service{stateDir: stateDir, factories: providers, agents: agents}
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

// Call is what every operation is told about where it comes from.
type Call struct {
	Caller Caller         `json:"caller"`
	Config *config.Config `json:"config"`
	Vars   environ.Vars   `json:"vars"`
	// Command is the command line, with secrets masked.
	Command string `json:"command"`
	// Member is nil but on a team server. Without one, a caller may do anything.
	Member *Member `json:"member,omitempty"`
}

// Store returns the service's state.
func (s *Service) Store(ctx context.Context) (*store.Store, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.store == nil {
		opened, err := store.Open(ctx, s.stateDir)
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
	m := &cluster.Manager{Store: state, Links: &s.links, Agents: s.agents, Config: call.Config, Caller: call.Caller, Command: call.Command}
	env := provider.Env{Config: call.Config, Vars: call.Vars, StateDir: s.stateDir, Agents: s.agents}
	env.LoginSeed = loginSeed(state, s.stateDir, env.Team)
	for _, factory := range s.factories {
		m.Providers = append(m.Providers, factory(env))
	}
	return m, nil
}
