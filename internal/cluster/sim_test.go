package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv/sim"
)

// Two users launch on, refresh and take down one cluster, with the production Manager and the real store.
func TestClusterSimulation(t *testing.T) {
	sim.Run(t, 4, simulateCluster, "kills", "sold out", "launches", "downs")
}

type clusterWorld struct {
	*sim.Cloud
	numNodes int
	// downs counts those that are under way.
	downs atomic.Int64
}

const simulated = "c"

func simulateCluster(s *sim.Schedule) {
	w := &clusterWorld{Cloud: sim.NewCloud(s), numNodes: 1 + s.Seed%2}
	w.OnRemove = func(m sim.Machine) {
		if len(m.Scripts) > 0 && w.downs.Load() == 0 {
			s.Breachf("%s was removed with its jobs, though nobody had asked", m.ID)
		}
	}
	var users sync.WaitGroup
	for user := range 2 {
		users.Go(func() {
			for n := range 5 {
				time.Sleep(s.UpTo(10 * time.Second))
				w.Disturb()
				launch := func(ctx context.Context, m *Manager) error { return w.launch(ctx, m, fmt.Sprint("job ", user, ".", n)) }
				patience := []time.Duration{time.Hour, time.Hour, time.Hour, s.UpTo(10 * time.Second)}[s.IntN(4)]
				_ = w.command(patience, []func(context.Context, *Manager) error{launch, launch, w.refresh, w.down}[s.IntN(4)])
			}
		})
	}
	users.Wait()

	// Whatever the faults have left, the cluster can be used and removed.
	w.CalmDown()
	time.Sleep(time.Minute)
	if err := w.command(time.Hour, func(ctx context.Context, m *Manager) error { return w.launch(ctx, m, "last job") }); err != nil {
		s.Breachf("a launch failed with no fault: %v", err)
	}
	if err := w.command(time.Hour, w.down); err != nil {
		s.Breachf("a down failed with no fault: %v", err)
	}
	var scripts []string
	for _, m := range w.Machines() {
		scripts = append(scripts, m.Scripts...)
	}
	slices.Sort(scripts)
	if len(slices.Compact(slices.Clone(scripts))) < len(scripts) {
		s.Breachf("a job ran twice: %q", scripts)
	}
	w.Close()
	time.Sleep(time.Minute) // lets the timers of the dead run out
}

// command runs until it ends, its process is killed, or its user loses patience and presses Ctrl-C.
func (w *clusterWorld) command(patience time.Duration, run func(context.Context, *Manager) error) error {
	p := w.Process()
	ctx, cancel := context.WithCancel(p.Life)
	defer cancel()
	defer time.AfterFunc(patience, cancel).Stop()
	m := &Manager{
		Store: p.Store, Connections: &Connections{}, Providers: []provider.Provider{p}, Agents: p.Env().Agents, Env: p.Env(),
		Config: &config.Config{}, Caller: auth.Caller{ID: "u"},
	}
	defer m.Connections.Close()
	err := run(ctx, m)
	w.Note("command", err == nil)
	time.Sleep(w.UpTo(time.Millisecond)) // a kill may be under way at this instant
	w.CheckRecords()
	return err
}

func (w *clusterWorld) launch(ctx context.Context, m *Manager, script string) error {
	t := &task.Task{NumNodes: w.numNodes, Resources: []task.Resources{{}}, Run: script}
	if _, err := m.Launch(ctx, Launch{Name: simulated, Task: t}, nil); err != nil {
		return err
	}
	w.Count("launches", 1)
	if !slices.ContainsFunc(w.Machines(), func(m sim.Machine) bool { return slices.Contains(m.Scripts, script) }) {
		w.Breachf("the launch of %s succeeded, and it never ran", script)
	}
	return nil
}

func (w *clusterWorld) refresh(ctx context.Context, m *Manager) error {
	c, err := m.Get(ctx, simulated)
	if err == nil {
		_, err = m.Refresh(ctx, c, nil)
	}
	return err
}

func (w *clusterWorld) down(ctx context.Context, m *Manager) error {
	w.downs.Add(1)
	defer w.downs.Add(-1)
	if err := m.Down(ctx, simulated, Down{}, nil); err != nil {
		return err
	}
	w.Count("downs", 1)
	for _, left := range w.Running() {
		w.Breachf("down succeeded, and %s is still billed", left.ID)
	}
	return nil
}
