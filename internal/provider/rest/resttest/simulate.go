package resttest

import (
	"cmp"
	"context"
	"slices"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/task"
)

// Simulate is vmtest's, with the Dialect's Limits in force. Session.Ensure succeeds as soon as it would log in to a machine.
func (s Subject) Simulate(t *testing.T, want task.Resources, test func(*Session)) {
	t.Helper()
	s.Subject.Simulate(t, func(_ *testing.T, _ *vmtest.World, fake vmtest.Fake) {
		session := &Session{Fleet: fake.(*Fleet), subject: s}
		session.choose(want)
		test(session)
	})
}

// CheckRates holds a crowd of launches to the cloud's rate limits.
func (s Subject) CheckRates(t *testing.T) {
	s.Subject.Simulate(t, func(_ *testing.T, w *vmtest.World, fake vmtest.Fake) {
		fake.(*Fleet).Unchecked = true // the other tests check the same calls, in far fewer and shorter replies
		s.CheckCrowd(w, fake)
	})
}

// CheckInterruptedBoot removes a cluster whose machine is not listed yet, and then cannot be deleted for a long time.
func (s Subject) CheckInterruptedBoot(t *testing.T) {
	s.Simulate(t, task.Resources{}, func(session *Session) {
		session.Look(func() { session.limits.ListedAfter, session.limits.Boot = 80*time.Second, 4*time.Minute })
		ctx, cancel := context.WithTimeout(session.T.Context(), 30*time.Second)
		defer cancel()
		if err := vmtest.UntilLogin(ctx, session.Provider, session.Spec); err == nil || len(session.Leftovers()) == 0 {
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
			err := vmtest.UntilLogin(ctx, p, spec)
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
