// Package api is aloft's operations. Each takes its caller, configuration and
// environment as arguments, and its request and result are plain data.
package api

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/aloft-run/aloft/internal/admission"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/upload"
)

// The arguments that operations have beside their request.
type (
	// Call says who calls an operation, and with what config and environment.
	Call = auth.Call
	// Caller is the user in a Call.
	Caller = auth.Caller
	// Files resolves the local paths and the repository that a task names.
	Files = cluster.Files
)

// Service runs operations in this process. It opens its state on first use.
type Service struct {
	Accounts *auth.Accounts
	Uploads  *upload.Store
	Admitter *admission.Admitter

	// These signals tell the server and the controllers in this process at once that an operation has changed a record.
	Cancellations, ServicesChanged wake.Signal
	JobSignals                     jobs.Signals

	state store.Lazy
	// runningHere maps the ID of a request to the *wake.Signal of its changes.
	runningHere sync.Map
}

// New returns a service that keeps its state in stateDir. Among equally cheap
// places, the order of the providers decides.
func New(stateDir string, agents provider.Agents, providers ...provider.Descriptor) *Service {
	if absolute, err := filepath.Abs(stateDir); err == nil {
		stateDir = absolute
	}
	s := &Service{}
	s.state.Configure(func(o *store.Options) { o.Dir = stateDir })
	s.Accounts = &auth.Accounts{State: &s.state, Providers: provider.ConfigRules(providers)}
	s.Uploads = &upload.Store{Accounts: s.Accounts}
	s.Admitter = &admission.Admitter{Accounts: s.Accounts, Uploads: s.Uploads, StateDir: stateDir, Providers: providers, Agents: agents}
	return s
}

// Host makes this process a server. It must come before any operation.
func (s *Service) Host(hosting auth.Hosting) {
	s.Accounts.Hosting = &hosting
	s.state.Configure(func(o *store.Options) { o.Concurrent = true })
}

// UseDatabase picks the state that a configuration names, unless some is already open.
func (s *Service) UseDatabase(settings *config.Config, vars environ.Vars) {
	s.state.Configure(func(o *store.Options) {
		o.URL, o.SecretKey, o.PreviousKey = settings.Server.Database, vars[store.SecretKeyVar], vars[store.PreviousKeyVar]
	})
}

// Providers returns what the service's providers add to config files and task files.
func (s *Service) Providers() config.Providers { return s.Accounts.Providers }

// Store returns the service's state.
func (s *Service) Store(ctx context.Context) (*store.Store, error) { return s.state.Open(ctx) }

// Close ends the service's connections and closes its state.
func (s *Service) Close() error {
	s.Admitter.Connections.Close()
	s.Admitter.Interpreters.Close()
	return s.state.Close()
}

func hash(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// convertAll turns records into replies.
func convertAll[Record, Reply any](records []Record, convert func(Record) Reply) (replies []Reply) {
	for _, record := range records {
		replies = append(replies, convert(record))
	}
	return replies
}
