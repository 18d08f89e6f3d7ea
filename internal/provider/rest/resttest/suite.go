package resttest

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/task"
)

// Subject is a cloud whose fake is a *Fleet.
type Subject struct {
	vmtest.Subject
	// KeyVar is the variable that takes an API key.
	KeyVar string
	// States maps the API's words for a machine that is not running to one of waiting, stopped, dead and gone.
	States map[string]string
}

// Session is a provider in this process, with the account behind it and a cluster that it could make.
type Session struct {
	*Fleet
	Provider provider.Provider
	Spec     provider.Spec

	subject Subject
}

// futureState is one that a vendor's spec cannot have yet.
const futureState = "A_STATE_ADDED_NEXT_YEAR"

// Open takes the cheapest offer for a request.
func (s Subject) Open(t *testing.T, want task.Resources) *Session {
	t.Helper()
	_, fake := s.Setup(t)
	session := &Session{Fleet: fake.(*Fleet), subject: s}
	session.choose(want)
	return session
}

func (s *Session) choose(want task.Resources) {
	t := s.T
	t.Helper()
	s.Provider = s.withVars(nil)
	if want.Accelerator.Count == 0 {
		want.Accelerator = s.subject.GPUs
	}
	req := provider.Request{Resources: want, NumNodes: 1}
	offers, refusals := s.Provider.Offers(t.Context(), req)
	if len(offers) == 0 {
		t.Fatal(refusals)
	}
	offer, err := s.Provider.(provider.PriceLister).ResolveOffer(t.Context(), offers[0])
	if err != nil {
		t.Fatal(err)
	}
	s.Spec = provider.Spec{
		Ref: provider.Ref{Place: offer.Place, Name: "dev", CloudName: "dev-1", OwnerID: "1", OwnerName: "me"}, Offer: offer, Request: req,
	}
}

func (s *Session) withVars(vars map[string]string) provider.Provider {
	env := s.Env(s.subject.Loaded())
	env.Vars = env.Vars.With(vars)
	return s.subject.New(env)
}

// Reconfigure replaces the provider with one that has other settings.
func (s *Session) Reconfigure(settings config.Settings) {
	s.subject.Settings = settings
	s.Provider = s.withVars(nil)
}

// WantError fails the test unless an error has a scope and says something.
func WantError(t *testing.T, err error, scope provider.FailureScope, says string) {
	t.Helper()
	if err == nil || provider.ScopeOf(err) != scope || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, of the scope %d; want %q, of the scope %d", err, provider.ScopeOf(err), says, scope)
	}
}

// Ensure makes or checks the cluster.
func (s *Session) Ensure() error {
	if s.IsSimulated() {
		return vmtest.UntilLogin(s.T.Context(), s.Provider, s.Spec)
	}
	_, err := s.Provider.Ensure(s.T.Context(), s.Spec, nil)
	return err
}

// Launch makes the cluster, and returns the request that made its last machine.
func (s *Session) Launch() (asked Fields) {
	s.T.Helper()
	if err := s.Ensure(); err != nil {
		s.T.Fatal(err)
	}
	s.Look(func() { asked = s.Machines[len(s.Machines)-1].Asked })
	return asked
}

// WantRefusal fails the test unless a request has no offer, for a reason that says something.
func (s *Session) WantRefusal(want task.Resources, says string) {
	s.T.Helper()
	offers, refusals := s.Provider.Offers(s.T.Context(), provider.Request{Resources: want, NumNodes: 1})
	if len(offers) > 0 || !slices.ContainsFunc(refusals, func(r provider.Refusal) bool { return strings.Contains(r.Reason, says) }) {
		s.T.Errorf("got %v and %v; want a refusal that says %q", offers, refusals, says)
	}
}

// Run runs vmtest's suite, and then holds the cloud to never mistaking what it pays for.
func Run(t *testing.T, s Subject) {
	vmtest.Run(t, s.Subject)
	t.Run("Bookkeeping", func(t *testing.T) {
		t.Parallel()
		session := s.Open(t, task.Resources{})
		session.checkStates()
		session.checkKeys()
		session.checkPaging()
		session.checkTeardown()
	})
}

func (s *Session) checkStates() {
	states := map[string]string{futureState: "waiting"}
	for status, want := range s.subject.States {
		states[status] = want
	}
	for status, want := range states {
		var m *Machine
		s.Look(func() { m = s.Plant(vm.MachineName(s.Spec.Ref, 0), s.Spec.Ref.Region, status) })
		inventory, err := s.Provider.Inspect(s.T.Context(), s.Spec.Ref)
		got := "gone"
		for _, n := range inventory.Nodes {
			got = map[[3]bool]string{{true}: "waiting", {true, true}: "stopped",
				{true, false, true}: "dead"}[[3]bool{n.Problem != "", n.Stopped, n.Dead}]
		}
		if got != want || err != nil {
			s.T.Errorf("a machine that is %s counts as %q, want %s: %v", status, got, want, err)
		}
		s.Lose(m.Name)
	}
}

func (s *Session) checkKeys() {
	ctx, withKey := s.T.Context(), func(key string) provider.Provider { return s.withVars(map[string]string{s.subject.KeyVar: key}) }
	wrong := withKey("hunter2-wrong")
	if problem := wrong.Check(ctx)[0].Problem; !strings.Contains(problem, "the API key was refused") || strings.Contains(problem, "hunter2") {
		s.T.Errorf("with a wrong key, the check says %q", problem)
	}
	if _, err := wrong.Inspect(ctx, s.Spec.Ref); provider.ScopeOf(err) != provider.ThisProvider {
		s.T.Errorf("with a wrong key, Inspect says %v", err)
	}
	keyless := s.withVars(map[string]string{"HOME": s.T.TempDir(), "XDG_CONFIG_HOME": ""})
	if problem := keyless.Check(ctx)[0].Problem; !strings.Contains(problem, "there is no API key; ") {
		s.T.Errorf("with no key, the check says %q", problem)
	}
	if _, err := withKey(StrangersKey).Inspect(ctx, s.Spec.Ref); err == nil {
		s.T.Error("with another account's key, the cluster counts as gone")
	}
}

// checkPaging deletes another machine between two pages, which moves the cluster's own onto a page that has been read.
func (s *Session) checkPaging() {
	for _, readsBefore := range []int{1, 2} { // some APIs are asked for their first page twice
		var before []*Machine
		s.Look(func() {
			before, s.Machines = s.Machines, nil
			for _, name := range []string{"leaving", "staying", vm.MachineName(s.Spec.Ref, 0)} {
				s.Plant(name, s.Spec.Ref.Region, s.Dialect.On)
			}
			s.AfterReply = func(reply string) {
				if strings.Contains(reply, "leaving") {
					if readsBefore--; readsBefore == 0 {
						s.Machines = s.Machines[1:]
					}
				}
			}
		})
		if inventory, err := s.Provider.Inspect(s.T.Context(), s.Spec.Ref); err != nil || len(inventory.Nodes) != 1 {
			s.T.Errorf("while another machine was deleted, Inspect found %d nodes, want 1: %v", len(inventory.Nodes), err)
		}
		s.Look(func() { s.Machines, s.AfterReply = before, nil })
	}
}

func (s *Session) checkTeardown() {
	name, label := vm.MachineName(s.Spec.Ref, 0), vm.Label(s.Spec.Ref)
	namesakes := []string{label + "0-0", label + "-1-0", name + "x", label}
	s.Look(func() {
		for _, other := range append(namesakes, name) {
			s.Plant(other, s.Spec.Ref.Region, s.Dialect.On)
		}
		s.Frozen = true
	})
	briefly, cancel := context.WithTimeout(s.T.Context(), 300*time.Millisecond)
	defer cancel()
	if err := s.Provider.Terminate(briefly, s.Spec.Ref, nil); err == nil {
		s.T.Error("Terminate succeeded, though the machine could not be deleted")
	}
	s.Look(func() { s.Frozen = false })
	err := s.Provider.Terminate(s.T.Context(), s.Spec.Ref, nil)
	if left := s.Leftovers(); err != nil || len(left) != len(namesakes) || slices.Contains(left, "machine "+name) {
		s.T.Errorf("Terminate left %q, want only the machines with similar names: %v", left, err)
	}
}

// WantTeardownWithANewKey removes the cluster after its owner has replaced their API key.
func (s *Session) WantTeardownWithANewKey() {
	s.T.Helper()
	err := s.withVars(map[string]string{s.subject.KeyVar: RotatedKey}).Terminate(s.T.Context(), s.Spec.Ref, nil)
	if left := s.Leftovers(); err != nil || len(left) > 0 {
		s.T.Errorf("Terminate left %q: %v", left, err)
	}
}
