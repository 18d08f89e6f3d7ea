package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/testenv/seeded"
)

// slowCloud has no tokens against repeats, lists each machine late, and loses replies.
type slowCloud struct {
	mu       sync.Mutex
	machines []Machine
	// outcomes says how each create in turn ends. Those after them succeed.
	outcomes []outcome
	lag      time.Duration
	made     int
}

type outcome int

const (
	works outcome = iota
	worksSilently
	failsSilently
	isRefused
)

func (c *slowCloud) Facts() Facts                              { return Facts{Name: "slow"} }
func (c *slowCloud) Configured() bool                          { return true }
func (c *slowCloud) Account(context.Context) (Account, error)  { return Account{}, nil }
func (c *slowCloud) Sweep(context.Context, provider.Ref) error { return nil }

func (c *slowCloud) List(context.Context, provider.Place, string) ([]Machine, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.machines), func(m Machine) bool { return time.Since(m.Created) < c.lag }), nil
}

func (c *slowCloud) Delete(_ context.Context, _ provider.Ref, gone Machine) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.machines = slices.DeleteFunc(c.machines, func(m Machine) bool { return m.ID == gone.ID })
	return nil
}

func (c *slowCloud) Prepare(context.Context, Order) (Create, error) {
	return func(_ context.Context, name string) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		next := works
		if len(c.outcomes) > 0 {
			next, c.outcomes = c.outcomes[0], c.outcomes[1:]
		}
		if next <= worksSilently {
			c.made++
			c.machines = append(c.machines, Machine{
				ID: fmt.Sprint(c.made), Name: name, State: Running, Created: time.Now(), Hosts: []Host{{PublicIP: "192.0.2.1"}},
			})
		}
		return map[outcome]error{worksSilently: errLost, failsSilently: errLost, isRefused: provider.Errorf(provider.ThisZone, "sold out")}[next]
	}, nil
}

var errLost = errors.New("the reply was lost")

func raise(ctx context.Context, p *Provider, ref provider.Ref, count int) ([]provider.Node, error) {
	order := Order{Spec: provider.Spec{Ref: ref, Request: provider.Request{NumNodes: count}}}
	return (&machineStarter{p: p, order: order, slots: make([]slot, count)}).run(ctx)
}

func TestNoMachineIsMadeTwiceOrLeftBehind(t *testing.T) {
	seeded.Check(t, func(r *rapid.T) {
		cloud := &slowCloud{
			outcomes: rapid.SliceOfN(rapid.SampledFrom([]outcome{works, worksSilently, failsSilently, isRefused}), 0, 8).Draw(r, "outcomes"),
			lag:      time.Duration(rapid.IntRange(0, 25).Draw(r, "lag")) * time.Second,
		}
		count, patience := rapid.IntRange(1, 4).Draw(r, "nodes"), time.Duration(rapid.IntRange(0, 200).Draw(r, "patience"))*time.Second
		var complaint string
		synctest.Test(t, func(t *testing.T) {
			// Its name begins as the other's machines do.
			stranger := Machine{ID: "x", Name: "aloft-dev-me-0-me-0", State: Running}
			cloud.machines = []Machine{stranger}
			p, ref := New(provider.Env{Config: &config.Config{}}, cloud), provider.Ref{CloudName: "dev-me"}
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			nodes, err := raise(ctx, p, ref, count)
			if cloud.made > count || err == nil && len(nodes) != count {
				complaint = fmt.Sprintf("%d machines were made for %d nodes, of which %d were returned", cloud.made, count, len(nodes))
			}
			if err := p.Terminate(t.Context(), ref, nil); err != nil || len(cloud.machines) != 1 || cloud.machines[0].ID != stranger.ID {
				complaint = fmt.Sprintf("Terminate gave %v, and left %+v", err, cloud.machines)
			}
			time.Sleep(createGrace)
		})
		if complaint != "" {
			r.Fatal(complaint)
		}
	})
}

func TestATwinThatIsListedVeryLateIsDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := &slowCloud{outcomes: []outcome{worksSilently}, lag: listingLag + 10*time.Second}
		p, ref := New(provider.Env{Config: &config.Config{}}, cloud), provider.Ref{CloudName: "dev-me"}
		nodes, err := raise(t.Context(), p, ref, 1)
		if err != nil || cloud.made != 2 {
			t.Fatalf("got %v after %d creates; the test needs two", err, cloud.made)
		}
		if len(cloud.machines) != 1 || cloud.machines[0].ID != nodes[0].ID {
			t.Fatalf("the node is %+v, and the machines are %+v", nodes, cloud.machines)
		}
	})
}

func TestAnInterruptedLaunchLeavesNoLateMachine(t *testing.T) {
	for name, first := range map[string]outcome{"the twin of a repeated create": worksSilently, "an accepted machine": works} {
		for patience := 5 * time.Second; patience < 3*listingLag; patience += 10 * time.Second {
			synctest.Test(t, func(t *testing.T) {
				cloud := &slowCloud{outcomes: []outcome{first}, lag: listingLag + 20*time.Second}
				p, ref := New(provider.Env{Config: &config.Config{}}, cloud), provider.Ref{CloudName: "dev-me"}
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				_, _ = raise(ctx, p, ref, 1) // either outcome will do
				if err := p.Terminate(t.Context(), ref, nil); err != nil || len(cloud.machines) > 0 {
					t.Errorf("%s, interrupted after %s: Terminate gave %v, and left %d machine(s)", name, patience, err, len(cloud.machines))
				}
				time.Sleep(createGrace)
			})
		}
	}
}

// labelledCloud refuses a second machine of a name, and labels each with the launch that made it.
type labelledCloud struct {
	slowCloud
	// beforeCreates runs once the launch has found no machines.
	beforeCreates func()
	// keyIsHeld stands for an SSH key that an earlier cluster has left.
	keyIsHeld bool
}

func (c *labelledCloud) Facts() Facts {
	return Facts{Name: "labelled", Idempotent: true, ListsLabels: true}
}

func (c *labelledCloud) add(name, launch string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.ContainsFunc(c.machines, func(m Machine) bool { return m.Name == name }) {
		c.made++
		hosts := []Host{{PublicIP: "192.0.2.1"}}
		c.machines = append(c.machines, Machine{ID: fmt.Sprint(c.made), Name: name, Launch: launch, State: Running, Hosts: hosts})
	}
}

func (c *labelledCloud) Prepare(_ context.Context, order Order) (Create, error) {
	if c.keyIsHeld && order.SpareKeys {
		return nil, ErrKeyNameHeld
	}
	c.beforeCreates()
	return func(_ context.Context, name string) error {
		c.add(name, order.Ref.Launch)
		return nil
	}, nil
}

func TestTheLaunchThatHasTheHeadWins(t *testing.T) {
	for rivalsIndex, want := range []struct {
		err  error
		left []string
	}{{provider.ErrNameTaken, []string{"rival"}}, {nil, []string{"own", "own"}}} {
		synctest.Test(t, func(t *testing.T) {
			cloud, ref := &labelledCloud{}, provider.Ref{CloudName: "dev-me", Launch: "own"}
			cloud.beforeCreates = func() { cloud.add(MachineName(ref, rivalsIndex), "rival") }
			p := New(provider.Env{Config: &config.Config{}}, cloud)
			_, err := raise(t.Context(), p, ref, 2)
			if err != nil {
				err = errors.Join(err, p.Terminate(t.Context(), ref, nil))
			}
			var left []string
			for _, m := range cloud.machines {
				left = append(left, m.Launch)
			}
			if !errors.Is(err, want.err) || !slices.Equal(left, want.left) {
				t.Errorf("with a rival at index %d the launch gave %v, and the machines are those of %q", rivalsIndex, err, left)
			}
		})
	}
}

func TestAKeyThatNoMachineFollowsDoesNotHoldAName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(provider.Env{Config: &config.Config{}}, &labelledCloud{keyIsHeld: true, beforeCreates: func() {}})
		order := Order{Spec: provider.Spec{Ref: provider.Ref{CloudName: "dev-me", Launch: "own"}, Request: provider.Request{NumNodes: 1}}}
		order.SpareKeys = true
		if nodes, err := (&machineStarter{p: p, order: order, slots: make([]slot, 1)}).run(t.Context()); err != nil || len(nodes) != 1 {
			t.Errorf("got %+v, %v", nodes, err)
		}
	})
}

// bootingCloud refuses to delete a machine until a time.
type bootingCloud struct {
	slowCloud
	booted time.Time
}

func (c *bootingCloud) Delete(ctx context.Context, ref provider.Ref, m Machine) error {
	if time.Now().Before(c.booted) {
		return provider.Errorf(provider.ThisOffer, "it has a pending event")
	}
	return c.slowCloud.Delete(ctx, ref, m)
}

func TestAMachineThatBootsSlowlyIsStillDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, ref := &bootingCloud{booted: time.Now().Add(15 * time.Minute)}, provider.Ref{CloudName: "dev-me"}
		cloud.machines = []Machine{{ID: "1", Name: MachineName(ref, 0), State: Pending}}
		if err := New(provider.Env{Config: &config.Config{}}, cloud).Terminate(t.Context(), ref, nil); err != nil || len(cloud.machines) > 0 {
			t.Errorf("Terminate gave %v, and left %+v", err, cloud.machines)
		}
	})
}
