package sim

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"path/filepath"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

var (
	errFault       = errors.New("an injected fault")
	errDead        = errors.New("the process is dead")
	errUnreachable = errors.New("no route to the machine")
)

// Process is one run of aloft, and its provider.Provider. Each call to the cloud or to an agent may fail, or be the
// last of the process, before or after it has had its effect. A process that is killed can write and call no more.
type Process struct {
	// Life ends when the process is killed.
	Life  context.Context //nolint:containedctx // it stands for the process
	Store *store.Store

	cloud *Cloud
	die   context.CancelFunc
	kill  func()
}

// Process returns the process that is alive. A new one follows each that is killed.
func (c *Cloud) Process() (p *Process) {
	c.do(func() { p = c.process })
	return p
}

func (c *Cloud) startProcess() {
	p := &Process{Store: c.OpenStore(), cloud: c}
	p.Life, p.die = context.WithCancel(context.Background())
	p.kill = sync.OnceFunc(func() {
		c.Note("kill")
		c.Count("kills", 1)
		p.end()
		if c.IntN(2) == 0 {
			c.dropLeases()
		}
		c.startProcess()
		c.CheckRecords()
	})
	c.do(func() { c.process = p })
}

func (p *Process) end() {
	_ = p.Store.Close() // first, so that nothing is cleaned up
	p.die()
	p.cloud.do(func() {
		for _, m := range p.cloud.machines {
			m.hangUp()
		}
	})
}

// dropLeases does what the store does for a holder that has died on its own machine. The process ID is still alive here.
func (c *Cloud) dropLeases() {
	db, err := sql.Open("sqlite", filepath.Join(c.dir, "state.db"))
	if err == nil {
		_, err = db.ExecContext(context.Background(), `PRAGMA synchronous = off; DELETE FROM leases`)
		err = errors.Join(err, db.Close())
	}
	if err != nil {
		c.Breachf("dropping leases: %v", err)
	}
}

// hazard is one way of a call over the network.
func (p *Process) hazard(ctx context.Context) error {
	err := wake.After(ctx, p.cloud.UpTo(200*time.Millisecond))
	if err == nil && p.Life.Err() == nil && p.cloud.strikes(60) {
		p.kill()
	}
	if p.Life.Err() != nil {
		return errDead
	} else if err == nil && p.cloud.strikes(30) {
		return errFault
	}
	return err
}

// call has its effect under the cloud's lock.
func call[T any](ctx context.Context, p *Process, name string, about any, effect func() (T, error)) (none T, err error) {
	var result T
	if err := p.hazard(ctx); err != nil {
		return none, err
	}
	p.cloud.do(func() { result, err = effect() })
	p.cloud.Note(name, about, result, err)
	if err := p.hazard(ctx); err != nil {
		return none, err
	}
	return result, err
}

type agentsAtHand struct{ provider.Agents }

func (agentsAtHand) MustCompile() bool { return false }

// Env keeps a cluster.Manager off the real network.
func (*Process) Env() provider.Env {
	refuse := func(context.Context, string, string) (net.Conn, error) { return nil, errUnreachable }
	return provider.Env{Agents: agentsAtHand{}, Dialer: refuse}
}

// Traits implements provider.Provider.
func (*Process) Traits() provider.Traits {
	return provider.Traits{Name: "sim", Title: "Sim", ListingLag: listingLag}
}

// Configured implements provider.Provider.
func (*Process) Configured() bool { return true }

// Check implements provider.Provider.
func (*Process) Check(context.Context) []provider.RegionCheck { return nil }

// AgentDigest implements provider.Provider.
func (*Process) AgentDigest(context.Context) (string, error) { return agentDigest, nil }

// Offers implements provider.Provider.
func (*Process) Offers(context.Context, provider.Request) (offers []provider.Offer, _ []provider.Refusal) {
	for i, region := range []string{"a", "b", "c"} {
		offers = append(offers, provider.Offer{Place: provider.Place{Provider: "sim", Region: region}, HourlyCost: float64(1 + i)})
	}
	return offers, nil
}

// Ensure implements provider.Provider. A region may sell out between two nodes.
func (p *Process) Ensure(ctx context.Context, spec provider.Spec, _ event.Sink) (nodes []provider.Node, _ error) {
	for index := range spec.Request.NumNodes {
		isSoldOut := p.cloud.strikes(5)
		n, err := call(ctx, p, "ensure", spec.Ref, func() (provider.Node, error) {
			if isSoldOut {
				p.cloud.Count("sold out", 1)
				return provider.Node{}, errors.New("sold out")
			}
			m, err := p.cloud.ensureNode(p, spec.Ref, index)
			if err != nil {
				return provider.Node{}, err
			}
			return m.node(), nil
		})
		if err != nil {
			return nil, provider.WithDefaultScope(provider.ThisRegion, err)
		}
		nodes = append(nodes, n)
	}
	// Booting takes longer than listing, so by its end all that the launch has asked for is listed, in any region.
	var listed time.Time
	p.cloud.do(func() {
		for _, m := range p.cloud.machines {
			if m.CloudName == spec.Ref.CloudName && m.listed.After(listed) {
				listed = m.listed
			}
		}
	})
	return nodes, wake.After(ctx, time.Until(listed))
}

// Inspect implements provider.Provider.
func (p *Process) Inspect(ctx context.Context, ref provider.Ref) (provider.Inventory, error) {
	return call(ctx, p, "inspect", ref, func() (found provider.Inventory, _ error) {
		for _, m := range p.cloud.seenBy(p, ref) {
			found.Nodes = append(found.Nodes, m.node())
		}
		return found, nil
	})
}

// Terminate implements provider.Provider.
func (p *Process) Terminate(ctx context.Context, ref provider.Ref, _ event.Sink) error {
	_, err := call(ctx, p, "terminate", ref, func() (removed int, _ error) {
		for _, m := range p.cloud.seenBy(p, ref) {
			if ref.IsOtherLaunch(m.Launch) {
				continue
			} else if p.cloud.OnRemove != nil {
				p.cloud.OnRemove(m.Machine)
			}
			m.IsGone, removed = true, removed+1
			m.hangUp()
		}
		return removed, nil
	})
	return err
}

// Withdraw implements provider.Withdrawer, so that failover goes on while the place before is cleared.
func (p *Process) Withdraw(ctx context.Context, ref provider.Ref) error {
	return p.Terminate(ctx, ref, nil)
}

// Overlap implements provider.Withdrawer.
func (*Process) Overlap(a, b provider.Place) bool { return a == b }

// PrepareAhead implements provider.Withdrawer.
func (*Process) PrepareAhead(context.Context, provider.Spec) {}

// StartAgent implements provider.Provider.
func (p *Process) StartAgent(ctx context.Context, _ provider.Ref, n provider.Node, boot wire.Boot) (wire.Booted, error) {
	booted, err := call(ctx, p, "start agent", n.ID, func() (wire.Booted, error) {
		m := p.cloud.find(n.Instance)
		if m == nil {
			return wire.Booted{}, errUnreachable
		}
		m.hostKey = boot.Keys.Host
		return wire.Booted{Port: 1}, nil
	})
	return booted, provider.WithDefaultScope(provider.ThisRegion, err)
}

// Dial implements provider.Provider.
func (p *Process) Dial(ctx context.Context, _ provider.Ref, n provider.Node) (net.Conn, error) {
	near, far := pipe()
	_, err := call(ctx, p, "dial", n.ID, func() (bool, error) {
		m := p.cloud.find(n.Instance)
		if m == nil || m.hostKey == nil {
			return false, errUnreachable
		}
		m.conns = append(m.conns, far)
		go p.serveAgent(m, m.hostKey, far)
		return true, nil
	})
	if err != nil {
		return nil, errors.Join(err, near.Close())
	}
	return near, nil
}
