package vmtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// InProcess is a simulated World in which commands are given flags and task files, as a user gives them.
type InProcess struct {
	*World
	Fake Fake
	// T is the test within the simulated time.
	T *testing.T

	subject    Subject
	descriptor provider.Descriptor
}

// RunInProcess runs a test against the subject's fake in an InProcess.
func (s Subject) RunInProcess(t *testing.T, descriptor provider.Descriptor, test func(*InProcess)) {
	t.Helper()
	s.Simulate(t, func(t *testing.T, w *World, fake Fake) {
		test(&InProcess{World: w, Fake: fake, T: t, subject: s, descriptor: descriptor})
	})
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
	return Command{in: in, settings: settings, Provider: in.descriptor.New(in.Env(settings))}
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
func (c Command) Launch(ctx context.Context, spec provider.Spec) error {
	if err := c.Provider.(provider.StockChecker).CheckStock(ctx, spec.Offer, spec.Request.NumNodes); err != nil {
		return err
	}
	return UntilLogin(ctx, c.Provider, spec)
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

// CheckCrowd is the Subject's, here.
func (in *InProcess) CheckCrowd() { in.subject.CheckCrowd(in.World, in.Fake) }
