package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	endTimeout = 20 * time.Minute
	// refusedFor is how long a cloud may refuse to end a machine that is not booting.
	refusedFor = 3 * time.Minute
	// repeatAfter is when a request that had no visible effect is made again.
	repeatAfter = time.Minute
)

// goal is a state that all the machines of a cluster are driven to.
type goal struct {
	verb string
	// reached and underWay say whether a machine is there, or needs no further request.
	reached, underWay func(Machine) bool
	ask               func(context.Context, provider.Ref, Machine) error
}

// Terminate implements provider.Provider.
func (p *Provider) Terminate(ctx context.Context, ref provider.Ref, events event.Sink) error {
	err := p.driveToGoal(ctx, ref, events, goal{
		verb: "deleting", ask: p.cloud.Delete,
		reached:  func(m Machine) bool { return m.State == Gone || p.isRivals(ref, m) },
		underWay: func(m Machine) bool { return m.State == Deleting || m.Held },
	})
	if err != nil {
		return err
	}
	if remains, err := p.rivalRemains(ctx, ref); remains || err != nil {
		return err
	}
	if err := p.cloud.Sweep(ctx, ref); err != nil {
		return fmt.Errorf("its machines are gone, but not all that they used: %w", err)
	}
	return nil
}

// CanStop implements provider.Stopper.
func (p *Provider) CanStop(offer provider.Offer) error {
	if _, ok := p.cloud.(Stopper); !ok {
		return provider.ErrCannotStop
	} else if checker, ok := p.cloud.(StopChecker); ok {
		return checker.CanStop(offer)
	}
	return nil
}

// Stop implements provider.Stopper.
func (p *Provider) Stop(ctx context.Context, ref provider.Ref, events event.Sink) error {
	power, ok := p.cloud.(Stopper)
	if !ok {
		return provider.ErrCannotStop
	}
	return p.driveToGoal(ctx, ref, events, goal{
		verb: "stopping", ask: power.Stop,
		reached:  func(m Machine) bool { return m.State == Stopped && !m.Billed || m.State >= Dead },
		underWay: func(m Machine) bool { return m.State == Stopping },
	})
}

// driveToGoal returns once a list shows that every machine has reached the goal, and no other can turn up.
func (p *Provider) driveToGoal(ctx context.Context, ref provider.Ref, events event.Sink, g goal) error {
	ctx, cancel := context.WithTimeoutCause(ctx, endTimeout, fmt.Errorf("%s the machines took more than %s", g.verb, endTimeout))
	defer cancel()
	var pace pacer
	var asked sync.Map
	for lastGood := time.Now(); ; {
		machines, err := p.list(ctx, ref)
		if err != nil {
			return err
		}
		left := slices.DeleteFunc(machines, g.reached)
		switch {
		case len(left) > 0:
			events.Progressf("%s %d machine(s)", g.verb, len(left))
		case p.mayYetList(ref):
			events.Progressf("waiting for a machine that may yet be listed")
		default:
			return nil
		}
		err = each(left, func(_ int, m Machine) error {
			if at, ok := asked.Load(m.ID); g.underWay(m) || ok && time.Since(at.(time.Time)) < repeatAfter {
				return nil
			}
			if err := g.ask(ctx, ref, m); err != nil {
				return fmt.Errorf("%s %s: %w", g.verb, m.Name, err)
			}
			asked.Store(m.ID, time.Now())
			return nil
		})
		switch {
		case err == nil:
			lastGood = time.Now()
		case isRefusal(err) && provider.ScopeOf(err) >= provider.ThisProvider:
			return err
		case slices.ContainsFunc(left, func(m Machine) bool { return m.State == Pending }): // some clouds refuse until it has booted
			lastGood = time.Now()
			events.Progressf("%v; trying again while it boots", err)
		case time.Since(lastGood) > refusedFor:
			return err
		default:
			events.Progressf("%v; trying again", err)
		}
		if err := pace.wait(ctx, p.pollEvery()); err != nil {
			return err
		}
	}
}

// mayYetList reports whether a create has been sent whose machine no list has shown.
func (p *Provider) mayYetList(ref provider.Ref) bool {
	return p.pendingIn(ref.Place).hasAny(func(name string) bool {
		cloudName, _, _ := ParseName(name)
		return cloudName == ref.CloudName
	})
}

func each(machines []Machine, do func(int, Machine) error) error {
	errs := make([]error, len(machines))
	var calls errgroup.Group
	calls.SetLimit(maxParallel)
	for i, m := range machines {
		calls.Go(func() error {
			errs[i] = do(i, m)
			return nil
		})
	}
	return errors.Join(append(errs, calls.Wait())...)
}

// PrepareAutostop implements provider.AutostopPreparer.
func (p *Provider) PrepareAutostop(ctx context.Context, ref provider.Ref, autostop *task.Autostop) ([]wire.Recipe, error) {
	canceller, cancels := p.cloud.(AutostopCanceller)
	if autostop == nil && !cancels {
		return nil, nil
	} else if err := p.canEndItself(); err != nil {
		return nil, err
	}
	machines, err := p.list(ctx, ref)
	if err != nil {
		return nil, err
	}
	if machines = inUse(machines); len(machines) == 0 {
		return nil, errors.New("its machines are gone")
	}
	if autostop == nil {
		return nil, each(machines, func(_ int, m Machine) error { return canceller.CancelAutostop(ctx, ref, m) })
	}
	hosts := max(1, len(machines[0].Hosts))
	recipes := make([]wire.Recipe, (indexOf(machines[len(machines)-1])+1)*hosts)
	return recipes, each(machines, func(_ int, m Machine) error {
		recipe, err := p.cloud.(AutostopPreparer).Recipe(ctx, ref, m, !autostop.Down)
		for host := range hosts {
			recipes[indexOf(m)*hosts+host] = recipe
		}
		return err
	})
}
