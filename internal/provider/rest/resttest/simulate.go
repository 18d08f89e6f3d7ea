package resttest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

// simulatedAPI is never looked up, as a simulation dials nothing but pipes.
const simulatedAPI = "api.invalid"

// Simulate runs a test in simulated time, with the Dialect's Limits in force. It needs no network, and its machines
// have no SSH server, so Session.Ensure succeeds as soon as it tries to log in to one.
func (s Subject) Simulate(t *testing.T, want task.Resources, test func(*Session)) {
	t.Helper()
	w := &vmtest.World{User: testenv.NewUser(t)}
	w.User.Write("~/prices/"+s.Name+"/vms.csv", s.Prices)
	w.User.Vars["ALOFT_CATALOG_DIR"] = w.User.Vars.ExpandHome("~/prices")
	w.User.Vars["ALOFT_CACHE_DIR"] = t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		session := &Session{Fleet: s.NewFake(t, w).(*Fleet), subject: s, pipes: &pipes{make(chan net.Conn), make(chan struct{})}}
		server := &http.Server{Handler: &session.mux} //nolint:gosec // its clients are the test's
		go server.Serve(session.pipes)                //nolint:errcheck // it ends when it is closed
		defer server.Close()
		session.choose(want)
		test(session)
	})
}

// pipes is a listener for connections within the process.
type pipes struct {
	accepted chan net.Conn
	closed   chan struct{}
}

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.accepted:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) Close() error   { close(p.closed); return nil }
func (p *pipes) Addr() net.Addr { return &net.UnixAddr{Name: simulatedAPI} }

// loginKey finds, in a context, the function that ends a simulated launch.
type loginKey struct{}

func (p *pipes) dial(ctx context.Context, _, address string) (net.Conn, error) {
	if !strings.HasPrefix(address, simulatedAPI) {
		if reached, ok := ctx.Value(loginKey{}).(func()); ok {
			reached()
		}
		return nil, net.ErrClosed
	}
	ours, theirs := net.Pipe()
	select {
	case p.accepted <- theirs:
		return ours, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// untilLogin is Ensure, as far as a simulation can take it.
func untilLogin(parent context.Context, p provider.Provider, spec provider.Spec) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	_, err := p.Ensure(context.WithValue(ctx, loginKey{}, func() { cancel() }), spec, nil)
	if ctx.Err() != nil {
		return parent.Err()
	}
	return err
}

// CheckCrowd launches and then removes twenty clusters at once, within the cloud's rate limits. Each has
// a provider of its own, as it would in a server or in a process of its own.
func (s Subject) CheckCrowd(t *testing.T) {
	const clusters = 20
	s.Simulate(t, task.Resources{}, func(session *Session) {
		session.Look(func() { session.Dialect.Spec = nil }) // the other tests check the same calls, in far fewer and shorter replies
		each := func(what string, do func(provider.Provider, provider.Spec) error) {
			var crowd sync.WaitGroup
			began := time.Now()
			for i := range clusters {
				p, spec := session.withVars(nil), session.Spec
				spec.Ref.Name, spec.Ref.CloudName = fmt.Sprint("dev", i), fmt.Sprintf("dev%d-1", i)
				crowd.Go(func() {
					if err := do(p, spec); err != nil {
						session.T.Errorf("%s of %s: %v", what, spec.Ref.Name, err)
					}
				})
			}
			crowd.Wait()
			session.Look(func() {
				session.T.Logf("the %s took %s; %d requests have been throttled", what, time.Since(began), session.Throttled)
			})
		}
		ctx := session.T.Context()
		each("launch", func(p provider.Provider, spec provider.Spec) (err error) {
			spec.Ref.Launch = spec.Ref.Name
			if spec.Offer, err = p.(provider.PriceLister).ResolveOffer(ctx, spec.Offer); err != nil {
				return err
			} else if err := p.(provider.StockChecker).CheckStock(ctx, spec.Offer, 1); err != nil {
				return err
			}
			return untilLogin(ctx, p, spec)
		})
		if on := session.Running(); on != clusters {
			session.T.Errorf("%d machines are on, want %d", on, clusters)
		}
		each("removal", func(p provider.Provider, spec provider.Spec) error { return p.Terminate(ctx, spec.Ref, nil) })
		if left := session.Leftovers(); len(left) > 0 {
			session.T.Errorf("left behind: %q", left)
		}
	})
}

// CheckInterruptedBoot removes a cluster whose machine is not listed yet, and then cannot be deleted for a long time.
func (s Subject) CheckInterruptedBoot(t *testing.T) {
	s.Simulate(t, task.Resources{}, func(session *Session) {
		session.Look(func() { session.limits.ListedAfter, session.limits.Boot = 80*time.Second, 4*time.Minute })
		ctx, cancel := context.WithTimeout(session.T.Context(), 30*time.Second)
		defer cancel()
		if err := untilLogin(ctx, session.Provider, session.Spec); err == nil || len(session.Leftovers()) == 0 {
			session.T.Fatalf("the launch was not interrupted as its machine booted: %v", err)
		}
		err := session.Provider.Terminate(session.T.Context(), session.Spec.Ref, nil)
		if left := session.Leftovers(); err != nil || len(left) > 0 {
			session.T.Errorf("Terminate left %q: %v", left, err)
		}
	})
}

// CheckStock holds a cloud to telling its stock and its current price with one question, and to refusing nothing when it cannot tell.
func (s Subject) CheckStock(t *testing.T, price float64) {
	s.Simulate(t, task.Resources{}, func(session *Session) {
		t, ctx := session.T, session.T.Context()
		check := func(p provider.Provider, region string) error {
			offer := session.Spec.Offer
			offer.Region = region
			return p.(provider.StockChecker).CheckStock(ctx, offer, 1)
		}
		current := session.withVars(map[string]string{"ALOFT_CATALOG_DIR": "", "ALOFT_CATALOG_URL": "none"})
		session.User.Write("~/.sky/catalogs/v8/"+s.Name+"/vms.csv", s.Prices)
		if offers, refusals := current.Offers(ctx, session.Spec.Request); len(offers) == 0 || offers[0].HourlyCost != price {
			t.Errorf("got %+v and %v, want the price %v", offers, refusals, price)
		}

		session.SellOut(s.Cheap)
		time.Sleep(time.Minute)
		p, replies := session.withVars(nil), 0
		session.Look(func() { session.AfterReply = func(string) { replies++ } })
		if err := check(p, s.Cheap); provider.ScopeOf(err) != provider.ThisOffer {
			t.Errorf("where it is sold out, got %v", err)
		}
		session.Look(func() { replies = 0 })
		if err := check(p, s.Dear); err != nil || replies > 0 {
			t.Errorf("where it is in stock, got %v after %d more requests", err, replies)
		}

		session.Look(func() {
			session.limits.Rates = []Rate{{Count: 1, Per: time.Hour}}
			session.served[session.limits.Rates[0]] = []time.Time{time.Now()}
		})
		if err := check(session.withVars(nil), s.Cheap); err != nil {
			t.Errorf("while it throttles, got %v", err)
		}
	})
}

// CheckFailover is refused in every place but the last, and sweeps only when the cluster goes, as a launch does.
func (s Subject) CheckFailover(t *testing.T) {
	s.Simulate(t, task.Resources{}, func(session *Session) {
		t, ctx, p := session.T, session.T.Context(), session.Provider
		offers, _ := p.Offers(ctx, session.Spec.Request)
		for _, offer := range offers[:len(offers)-1] {
			session.SellOut(cmp.Or(offer.Zone, offer.Region))
		}
		time.Sleep(time.Minute) // for what has been said of the stock to be forgotten
		var tried []provider.Ref
		for i, offer := range offers {
			spec := session.Spec
			spec.Offer, _ = p.(provider.PriceLister).ResolveOffer(ctx, offer)
			spec.Ref.Place, spec.Ref.Launch = spec.Offer.Place, "one"
			tried = append(tried, spec.Ref)
			err := untilLogin(ctx, p, spec)
			if (err == nil) != (i == len(offers)-1) {
				t.Fatalf("in %v, got %v", offer.Place, err)
			} else if err != nil {
				session.Lose(vm.MachineName(spec.Ref, 0))
			}
		}
		if !p.(interface{ Cloud() vm.Cloud }).Cloud().Facts().SharesByRegion {
			tried = tried[len(tried)-1:]
		}
		for _, ref := range slices.Backward(tried) {
			if err := p.Terminate(ctx, ref, nil); err != nil {
				t.Error(err)
			}
		}
		if left := session.Leftovers(); len(left) > 0 {
			t.Errorf("left behind: %q", left)
		}
	})
}
