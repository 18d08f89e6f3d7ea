// Package server offers aloft's operations over HTTP, to a team or to one user.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/store"
)

// The variables that hold a server's own secrets, beside store.SecretKeyVar.
const (
	AdminTokenVar = "ALOFT_ADMIN_TOKEN"
	OIDCSecretVar = "ALOFT_OIDC_CLIENT_SECRET"
)

const (
	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
)

// Options describes a server.
type Options struct {
	Service *api.Service
	Vars    environ.Vars
	// LoadConfig reads the server's config. It is called again as the server runs.
	LoadConfig func() (*config.Config, error)
	// Owner runs the server, and is an admin of it. With SingleUser they are its only user.
	Owner      api.Caller
	SingleUser bool
	// Host is the address that it listens on.
	Host string
	// CertFile and KeyFile turn TLS on. They are read again when they change.
	CertFile, KeyFile string
	// Grace is how long running requests, and removals of jobs' machines, get to finish when the server is stopped.
	Grace time.Duration
	// ControllerOn names the provider of the cluster that runs it as a controller, if one does. Its services then listen on every interface.
	ControllerOn string
	// IdleExit, if set, stops a server that has had nothing to do for so long.
	IdleExit time.Duration
	// Pages, if set, serves every GET that no route claims, to those who have signed in.
	Pages http.Handler

	Version, Commit string
	Log             *slog.Logger
}

// Server is one process of an API server.
type Server struct {
	Options
	state    *store.Store
	settings atomic.Pointer[config.Config]
	owner    store.User
	loops    []loop
	runner   *runner
	metrics  *metrics
	identity identityProvider
	tls      *tls.Config

	// heavy paces what is slow, so that what is quick keeps answering.
	heavy, uploads *limiter
	open           openCalls
	draining       atomic.Bool
	// reclaiming keeps a private server up until it has freed what has expired.
	reclaiming atomic.Bool
	// failedSignIns counts those of the current minute.
	failedSignIns struct{ minute, count atomic.Int64 }
}

// New opens a server's state and checks its config.
func New(ctx context.Context, o Options) (*Server, error) {
	s := &Server{Options: o, heavy: newHeavyLimiter(), uploads: newUploadLimiter()}
	if err := s.loadConfig(); err != nil {
		return nil, err
	}
	hosting := auth.Hosting{Config: s.settings.Load, Vars: o.Vars.With(nil), Host: cmp.Or(o.Host, "127.0.0.1")}
	for _, secret := range []string{AdminTokenVar, OIDCSecretVar, store.SecretKeyVar, store.PreviousKeyVar, "SKYPILOT_DB_CONNECTION_URI"} {
		delete(hosting.Vars, secret) // providers pass the rest to the programs that they run
	}
	hosting.ControllerOn = o.ControllerOn
	if o.ControllerOn != "" {
		hosting.Host = "0.0.0.0"
	}
	if o.SingleUser {
		hosting.OwnerID = o.Owner.ID
	}
	o.Service.UseDatabase(s.settings.Load(), o.Vars)
	o.Service.Host(hosting)
	var err error
	if s.tls, err = tlsConfig(o.CertFile, o.KeyFile); err != nil {
		return nil, err
	}
	if s.state, err = o.Service.Store(ctx); err != nil {
		return nil, err
	}
	if err := s.state.CheckKey(ctx); err != nil {
		return nil, err
	}
	if s.owner, err = o.Service.Accounts.EnsureAdmin(ctx, o.Owner); err != nil {
		return nil, err
	}
	if o.SingleUser && s.owner.ID != o.Owner.ID {
		hosting.OwnerID = s.owner.ID
		o.Service.Host(hosting)
	}
	s.loops, s.metrics = s.newLoops(), newMetrics(s)
	s.runner = newRunner(s)
	return s, nil
}

// Serve answers on a listener until ctx ends, and then shuts down in good order.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	// The lease tells other servers that this one lives. Once it lapses, they take over its requests.
	lease := store.ServerLease(s.runner.id)
	return s.state.WithLease(context.WithoutCancel(ctx), lease, store.ServerPurpose, func(alive context.Context) error {
		calls, endCalls := context.WithCancelCause(alive)
		defer endCalls(nil)
		web := &http.Server{
			Handler: s.handler(), TLSConfig: s.tls, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout,
			BaseContext: func(net.Listener) context.Context { return calls }, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
		}
		working, stop := context.WithCancelCause(alive)
		defer context.AfterFunc(ctx, func() { stop(nil) })()
		var background sync.WaitGroup
		background.Go(func() {
			if s.tls == nil {
				stop(web.Serve(listener))
			} else {
				stop(web.ServeTLS(listener, "", ""))
			}
		})
		background.Go(func() { s.runner.supervise(working, calls) })
		background.Go(func() { s.watchConfig(working) })
		for _, loop := range s.loops {
			background.Go(func() { s.keepRunning(working, loop) })
		}
		if s.IdleExit > 0 {
			background.Go(func() { s.awaitIdleness(working); stop(nil) })
		}

		<-working.Done()
		s.Log.Info("stopping")
		s.draining.Store(true)
		_ = listener.Close()
		s.runner.drain(alive, s.Grace)
		endCalls(&errcode.Error{Code: errcode.Unavailable, Message: "the server is stopping"})
		closing, cancel := context.WithTimeout(context.WithoutCancel(alive), 5*time.Second)
		defer cancel()
		if web.Shutdown(closing) != nil {
			_ = web.Close()
		}
		background.Wait()
		switch cause := context.Cause(working); {
		case errors.Is(cause, store.ErrLeaseLost):
			return errors.New("the server lost touch with its database for so long that others may have taken over its work")
		case errors.Is(cause, context.Canceled):
			return nil
		default:
			return fmt.Errorf("serving: %w", cause)
		}
	})
}

func (s *Server) keepRunning(ctx context.Context, loop loop) {
	const pause = 2 * time.Second
	for ctx.Err() == nil {
		var err error
		if loop.Exclusive {
			err = s.state.WithLease(ctx, "daemon/"+s.runner.kind+loop.Name, loop.Name, loop.Run)
		} else {
			err = loop.Run(ctx)
		}
		if _, elsewhere := errors.AsType[*store.HeldError](err); err != nil && !elsewhere && ctx.Err() == nil {
			s.Log.Error("background work failed, and starts again", "name", loop.Name, "error", err)
		}
		_ = wake.After(ctx, pause)
	}
}

// idleLooks is how many looks in a row, spread over IdleExit, must find the server idle.
const idleLooks = 10

// awaitIdleness returns once nothing has needed the server for IdleExit. It counts
// looks, because by the clock a busy server that stalled would seem to have been idle.
func (s *Server) awaitIdleness(ctx context.Context) {
	for idle, calls := 0, int64(0); idle < idleLooks && wake.After(ctx, s.IdleExit/idleLooks) == nil; {
		open, ever := s.open.count()
		busy := open > 0 || ever != calls || s.runner.count() > 0
		for _, loop := range s.loops {
			busy = busy || loop.Busy != nil && loop.Busy(ctx)
		}
		calls = ever
		idle++
		if busy {
			idle = 0
		}
	}
}
