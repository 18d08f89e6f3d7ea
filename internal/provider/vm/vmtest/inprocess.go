package vmtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

// pipedHost is never looked up, as a World without a network dials nothing but pipes.
const pipedHost = "api.invalid"

// InProcess is a World in simulated time, with no network and no binary. Its machines are only addresses.
type InProcess struct {
	*World
	Fake Fake
	// T is the test within the simulated time.
	T *testing.T

	descriptor provider.Descriptor
}

// RunInProcess runs a test against the subject's fake in an InProcess.
func (s Subject) RunInProcess(t *testing.T, descriptor provider.Descriptor, test func(*InProcess)) {
	t.Helper()
	home := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		w := &World{t: t, seed: wire.NewKey(), piped: &pipeListener{make(chan net.Conn), make(chan struct{})}}
		w.User = testenv.UserAt(t, home, environ.Vars{"HOME": home, "ALOFT_CATALOG_DIR": home + "/prices"})
		w.User.Write("~/prices/"+s.Name+"/vms.csv", s.Prices)
		test(&InProcess{World: w, Fake: s.NewFake(t, w), T: t, descriptor: descriptor})
	})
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

// Command is one run of aloft, with a provider of its own.
type Command struct {
	provider.Provider
	in       *InProcess
	settings *config.Config
}

// Command takes the values of --config.
func (in *InProcess) Command(flags ...string) Command {
	in.T.Helper()
	settings, err := config.Load(config.Sources{
		Providers: config.Providers{in.descriptor.Provider}, Vars: in.User.Vars, Flags: flags,
		ReadFile: func(string) ([]byte, error) { return nil, os.ErrNotExist },
	})
	if err != nil {
		in.T.Fatal(err)
	}
	return Command{in: in, settings: settings, Provider: in.descriptor.New(provider.Env{
		Config: settings, Vars: in.User.Vars, Dialer: in.piped.dial, LoginSeed: func(context.Context) ([]byte, error) { return in.seed, nil },
	})}
}

// Plan returns the ways to launch a task as a new cluster, best first, and why the other places are ruled out.
func (c Command) Plan(cluster, taskYAML string) (specs []provider.Spec, refused string) {
	t := c.in.T
	t.Helper()
	file, err := task.Parse("task.yaml", []byte(taskYAML), task.Options{Providers: config.Providers{c.in.descriptor.Provider}})
	if err != nil {
		t.Fatal(err)
	}
	wanted := file.Tasks[0]
	req := provider.Request{Resources: wanted.Resources[0], NumNodes: wanted.NumNodes, Autostop: wanted.Autostop}
	offers, refusals := c.Offers(t.Context(), req)
	for _, offer := range offers {
		if offer, err = c.Provider.(provider.PriceLister).ResolveOffer(t.Context(), offer); err != nil {
			t.Fatal(err)
		}
		ref := provider.Ref{Place: offer.Place, Name: cluster, CloudName: cluster + "-me", OwnerID: "me", OwnerName: "tester", Launch: cluster}
		specs = append(specs, provider.Spec{Ref: ref, Offer: offer, Request: req})
	}
	return specs, fmt.Sprint(refusals)
}

// First is the best of Plan, which must have one.
func (c Command) First(cluster, taskYAML string) provider.Spec {
	c.in.T.Helper()
	specs, refused := c.Plan(cluster, taskYAML)
	if len(specs) == 0 {
		c.in.T.Fatalf("nothing can run %s: %s", taskYAML, refused)
	}
	return specs[0]
}

// Launch asks about stock and then for the machines, as failover does. It succeeds as soon as it would log in to them.
func (c Command) Launch(parent context.Context, spec provider.Spec) error {
	if err := c.Provider.(provider.StockChecker).CheckStock(parent, spec.Offer, spec.Request.NumNodes); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	_, err := c.Ensure(context.WithValue(ctx, onLogin{}, cancel), spec, nil)
	if ctx.Err() != nil {
		return parent.Err()
	}
	return err
}

// MustLaunch launches a task in its best place.
func (c Command) MustLaunch(cluster, taskYAML string) provider.Spec {
	c.in.T.Helper()
	spec := c.First(cluster, taskYAML)
	if err := c.Launch(c.in.T.Context(), spec); err != nil {
		c.in.T.Fatalf("launching %s: %v", taskYAML, err)
	}
	spec.Ref.Launch = ""
	return spec
}

// MustRemove removes a cluster from each place, after which the account must hold nothing.
func (c Command) MustRemove(specs ...provider.Spec) {
	t := c.in.T
	t.Helper()
	var errs []error
	for _, spec := range specs {
		errs = append(errs, c.Terminate(t.Context(), spec.Ref, nil))
	}
	if err, left := errors.Join(errs...), c.in.Fake.Leftovers(); err != nil || len(left) > 0 {
		t.Fatalf("left behind: %q: %v", left, err)
	}
}

// CheckCrowd launches twenty clusters at once, each by a command of its own, and then removes them at once.
func (in *InProcess) CheckCrowd() {
	const clusters = 20
	commands, specs := make([]Command, clusters), make([]provider.Spec, clusters)
	for i := range clusters {
		commands[i] = in.Command()
		specs[i] = commands[i].First(fmt.Sprint("dev", i), "{}")
	}
	all := func(do func(Command, provider.Spec) error) {
		var crowd sync.WaitGroup
		for i := range clusters {
			crowd.Go(func() {
				if err := do(commands[i], specs[i]); err != nil {
					in.T.Errorf("%s: %v", specs[i].Ref.Name, err)
				}
			})
		}
		crowd.Wait()
	}
	all(func(c Command, spec provider.Spec) error { return c.Launch(in.T.Context(), spec) })
	if on := in.Fake.Running(); on != clusters {
		in.T.Errorf("%d machines are on, want %d", on, clusters)
	}
	all(func(c Command, spec provider.Spec) error { return c.Terminate(in.T.Context(), spec.Ref, nil) })
	commands[0].MustRemove()
}
