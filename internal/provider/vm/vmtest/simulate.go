package vmtest

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

// pipedHost is never looked up, as a World without a network dials nothing but pipes.
const pipedHost = "api.invalid"

// Simulate runs a test against the subject's fake in simulated time, with no network and no binary. Machines are only addresses.
func (s Subject) Simulate(t *testing.T, test func(*testing.T, *World, Fake)) {
	t.Helper()
	home := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		w := &World{t: t, seed: wire.NewKey(), piped: &pipeListener{make(chan net.Conn), make(chan struct{})}}
		w.User = testenv.UserAt(t, home, environ.Vars{"HOME": home, "ALOFT_CATALOG_DIR": home + "/prices"})
		w.User.Write("~/prices/"+s.Name+"/vms.csv", s.Prices)
		test(t, w, s.NewFake(t, w))
	})
}

// IsSimulated reports whether the world is one of Simulate.
func (w *World) IsSimulated() bool { return w.piped != nil }

// UntilLogin is Ensure, as far as a simulation can take it. It succeeds as soon as it would log in to a machine.
func UntilLogin(parent context.Context, p provider.Provider, spec provider.Spec) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	_, err := p.Ensure(context.WithValue(ctx, onLogin{}, cancel), spec, nil)
	if ctx.Err() != nil {
		return parent.Err()
	}
	return err
}

// CheckCrowd launches twenty clusters at once in a simulation, and then removes them at once.
// Each has a provider of its own, as it would in a server or in a process of its own.
func (s Subject) CheckCrowd(w *World, fake Fake) {
	const clusters = 20
	t, ctx := w.t, w.t.Context()
	req := provider.Request{Resources: task.Resources{Accelerator: s.GPUs}, NumNodes: 1}
	offers, refusals := s.New(w.Env(s.Loaded())).Offers(ctx, req)
	if len(offers) == 0 {
		t.Fatal(refusals)
	}
	var refs [clusters]provider.Ref
	each := func(do func(provider.Provider, *provider.Ref, string) error) {
		var crowd sync.WaitGroup
		for i := range refs {
			crowd.Go(func() {
				if err := do(s.New(w.Env(s.Loaded())), &refs[i], fmt.Sprint("dev", i)); err != nil {
					t.Errorf("dev%d: %v", i, err)
				}
			})
		}
		crowd.Wait()
	}
	each(func(p provider.Provider, ref *provider.Ref, name string) error {
		offer, err := p.(provider.PriceLister).ResolveOffer(ctx, offers[0])
		if err != nil {
			return err
		} else if err := p.(provider.StockChecker).CheckStock(ctx, offer, 1); err != nil {
			return err
		}
		*ref = provider.Ref{Place: offer.Place, Name: name, CloudName: name + "-me", OwnerID: "me", OwnerName: "tester"}
		spec := provider.Spec{Ref: *ref, Offer: offer, Request: req}
		spec.Ref.Launch = name
		return UntilLogin(ctx, p, spec)
	})
	if on := fake.Running(); on != clusters {
		t.Errorf("%d machines are on, want %d", on, clusters)
	}
	each(func(p provider.Provider, ref *provider.Ref, _ string) error { return p.Terminate(ctx, *ref, nil) })
	if left := fake.Leftovers(); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}

// pipeListener accepts connections from within the process.
type pipeListener struct {
	accepted chan net.Conn
	closed   chan struct{}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { close(l.closed); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: pipedHost} }

func (w *World) servePiped(handler http.Handler) string {
	server := &http.Server{Handler: handler} //nolint:gosec // its clients are the test's
	go server.Serve(w.piped)                 //nolint:errcheck // it ends when it is closed
	w.t.Cleanup(func() { _ = server.Close() })
	return "http://" + pipedHost
}

// onLogin finds, in a context, the function to call when a launch gets as far as logging in.
type onLogin struct{}

func (l *pipeListener) dial(ctx context.Context, _, address string) (net.Conn, error) {
	if !strings.HasPrefix(address, pipedHost+":") {
		if reached, ok := ctx.Value(onLogin{}).(context.CancelFunc); ok {
			reached()
		}
		return nil, net.ErrClosed
	}
	ours, theirs := net.Pipe()
	select {
	case l.accepted <- theirs:
		return ours, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// unsentAgents describes an agent to a container's start command, in a simulation that never gets as far as sending one.
type unsentAgents struct{ provider.Agents }

func (unsentAgents) Digest(context.Context) (string, error)        { return "simulated", nil }
func (unsentAgents) Linux(context.Context, string) ([]byte, error) { return make([]byte, 8), nil }
func (unsentAgents) SHA256(context.Context, string) (string, error) {
	return strings.Repeat("0", 64), nil
}
