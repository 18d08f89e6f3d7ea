package sim

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// listingLag is how long the cloud may take to list a new machine. It is what the real clouds are allowed.
const listingLag = 30 * time.Second

// Cloud is the truth of a schedule about clusters: the machines of three regions, and the one process that uses them.
// No machine ends itself, so one that aloft loses track of stays, and is seen.
type Cloud struct {
	*Schedule
	// OnRemove, if set, is shown each machine that aloft removes. It must not call the cloud.
	OnRemove func(Machine)

	mu       sync.Mutex
	isCalm   bool
	machines []*machine
	process  *Process
}

// Machine is what a test can know of one.
type Machine struct {
	provider.Ref
	ID    string
	Index int
	Made  time.Time
	// Scripts are the run scripts that were started there.
	Scripts []string
	IsGone  bool
}

type machine struct {
	Machine
	// Until it is listed, only its maker knows of it.
	maker  *Process
	listed time.Time
	agent
}

func (m *machine) node() provider.Node {
	return provider.Node{Index: m.Index, ID: m.ID, Instance: m.ID, IP: m.ID, Login: provider.Login{Host: m.ID}}
}

// NewCloud returns a cloud with no machines, whose faults have begun.
func NewCloud(s *Schedule) *Cloud {
	c := &Cloud{Schedule: s}
	c.startProcess()
	return c
}

// Close ends the process and its connections. The test must then wait for its own goroutines.
func (c *Cloud) Close() { c.Process().end() }

func (c *Cloud) do(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// CalmDown ends the faults.
func (c *Cloud) CalmDown() { c.do(func() { c.isCalm = true }) }

func (c *Cloud) strikes(odds int) (strikes bool) {
	c.do(func() { strikes = !c.isCalm && c.IntN(odds) == 0 })
	return strikes
}

// Machines lists all that have ever been made.
func (c *Cloud) Machines() (all []Machine) {
	c.do(func() {
		for _, m := range c.machines {
			all = append(all, m.Machine)
		}
	})
	return all
}

// Running lists the machines that are billed.
func (c *Cloud) Running() []Machine {
	return slices.DeleteFunc(c.Machines(), func(m Machine) bool { return m.IsGone })
}

// Disturb may preempt a machine, or cut one off for a while.
func (c *Cloud) Disturb() {
	c.do(func() {
		running := slices.DeleteFunc(slices.Clone(c.machines), func(m *machine) bool { return m.IsGone })
		if len(running) == 0 {
			return
		}
		switch m := running[c.IntN(len(running))]; c.IntN(6) {
		case 0:
			c.Note("preempt", m.ID)
			c.Count("preemptions", 1)
			m.IsGone = true
			m.hangUp()
		case 1:
			c.Note("cut", m.ID)
			m.cutUntil = time.Now().Add(c.UpTo(20 * time.Second))
			m.hangUp()
		}
	})
}

// CheckRecords reports each machine that no record leads to, as nothing would ever remove it. That must hold at every instant.
func (c *Cloud) CheckRecords() {
	records, err := c.Process().Store.Clusters(context.Background())
	if err != nil {
		c.Breachf("listing clusters: %v", err)
	}
	c.Note("records", records)
	for _, m := range c.Running() {
		leadsThere := func(r *store.Cluster) bool {
			return r.CloudName == m.CloudName && (r.Offer.Place == m.Place || slices.Contains(r.Tried, m.Place))
		}
		if !slices.ContainsFunc(records, leadsThere) {
			c.Breachf("%s of %s in %s is leaked: it is on no record", m.ID, m.Name, m.Region)
		}
	}
}

// seenBy lists the machines of a cluster that a process can find. The caller holds the lock.
func (c *Cloud) seenBy(p *Process, ref provider.Ref) []*machine {
	seen := slices.DeleteFunc(slices.Clone(c.machines), func(m *machine) bool {
		return m.IsGone || m.Place != ref.Place || m.CloudName != ref.CloudName || m.maker != p && time.Now().Before(m.listed)
	})
	slices.SortStableFunc(seen, func(a, b *machine) int { return a.Index - b.Index })
	return seen
}

// ensureNode makes a node unless the process can see one. The caller holds the lock.
func (c *Cloud) ensureNode(p *Process, ref provider.Ref, index int) (*machine, error) {
	for _, m := range c.seenBy(p, ref) {
		if ref.IsOtherLaunch(m.Launch) {
			return nil, provider.ErrNameTaken
		} else if m.Index == index {
			return m, nil
		}
	}
	m := &machine{maker: p, listed: time.Now().Add(c.UpTo(listingLag >> c.IntN(5)))}
	m.Machine = Machine{Ref: ref, ID: fmt.Sprint("machine-", len(c.machines)), Index: index, Made: time.Now()}
	m.tokens = map[string]wire.Job{}
	c.machines = append(c.machines, m)
	return m, nil
}

// find returns nil for a node that is gone or cut off. The caller holds the lock.
func (c *Cloud) find(instance string) *machine {
	for _, m := range c.machines {
		if m.ID == instance && !m.IsGone && !time.Now().Before(m.cutUntil) {
			return m
		}
	}
	return nil
}
