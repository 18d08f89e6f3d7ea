// Package lifecycle is what a node does by itself: it watches for idleness and
// for the loss of its head, runs hooks, and removes itself.
package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/peers"
	"github.com/aloft-run/aloft/internal/agent/proc"
	"github.com/aloft-run/aloft/internal/agent/queue"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// relayTimeout bounds a call that the head passes on to its workers.
	relayTimeout = 10 * time.Second
	// replyGrace lets a client hear that its policy is set, even one that allows no idle time.
	replyGrace = 2 * time.Second
	// restartGrace keeps a machine that was just started from stopping again before its user gets to it.
	restartGrace = 5 * time.Minute
)

// Node is the parts of an agent that a Manager uses.
type Node struct {
	Dir      nodedir.Dir
	Identity nodedir.Identity
	Home     string
	Procs    *proc.Table
	Queue    *queue.Queue
	Workers  *peers.Pool
	// Flush returns once nothing that was written to a bucket would be lost with the node, or with the head's workers.
	Flush func(context.Context) error
	// GPUsIdleFor returns how long all the GPUs of the node, and of the head's workers, have been seen idle.
	GPUsIdleFor func(context.Context) time.Duration
	// Exit ends the node's processes, which frees what a pod holds.
	Exit func()
	// Answers reports whether there is a machine at an address.
	Answers func(ctx context.Context, ip string) bool
}

// Manager runs one node's idle timer, hooks and teardown.
type Manager struct {
	node Node
	// reported is when the job ended whose outcome the provider has. Only Run uses it.
	reported time.Time
	// warned is when the users were told that idle GPUs would end the cluster, if they have been idle since. Only Run uses it.
	warned time.Time
	// devices has a pointer to the path of each open terminal.
	devices sync.Map

	mu    sync.Mutex
	state state
	// active is when the node was last in use, as far as the queue does not know.
	active time.Time
	// staged is the same for the timer of the GPUs, to which a terminal means nothing.
	staged    time.Time
	terminals int
	busy      int
	holds     int
	headSeen  time.Time
	failure   string
	// downRequested is when a client last said that it is taking the cluster down.
	downRequested time.Time
	// drained means that the preemption hooks have had their turn.
	drained bool
	// lastHooks is closed when the down or stop hooks that are running have ended.
	lastHooks chan struct{}
	changed   wake.Signal
}

// state is what survives a restart of the agent.
type state struct {
	Policy wire.Policy  `json:"policy"`
	Ending *wire.Ending `json:"ending,omitempty"`
	// HooksDone means that the hooks have run for Ending.
	HooksDone bool `json:"hooks_done,omitempty"`
	// Unproven means that the policy is only Boot.FirstTimer, whose recipe may not work.
	Unproven bool `json:"unproven,omitempty"`
	// Primaries are the addresses of wire.WatchPrimaries.
	Primaries []string `json:"primaries,omitempty"`
}

// Open loads a node's policy and any teardown that is under way. The idle timer starts afresh.
func Open(node Node) *Manager {
	m := &Manager{node: node, active: time.Now(), headSeen: time.Now()}
	var err error
	if m.state, err = atomicfile.ReadJSON[state](m.stateFile()); errors.Is(err, fs.ErrNotExist) {
		m.state = state{Policy: wire.Policy{Autodown: node.Identity.FirstTimer}, Unproven: true}
	}
	if a := m.state.Policy.Autodown; a != nil && a.Stop {
		m.restartTimer(restartGrace)
	}
	return m
}

func (m *Manager) stateFile() string { return m.node.Dir.Path("lifecycle.json") }

func (m *Manager) update(change func()) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.changed.Broadcast()
	saved := m.state
	if saved.Ending != nil && saved.Ending.Stop { // or the machine would stop whenever it is started
		saved.Ending, saved.HooksDone = nil, false
	}
	return atomicfile.WriteJSON(m.stateFile(), saved)
}

// Register adds the lifecycle's calls to a mux.
func (m *Manager) Register(mux wire.Mux) {
	wire.SetPolicy.Handle(mux, m.setPolicy)
	wire.ProveRecipe.Handle(mux, m.proveForHead)
	wire.Hold.HandleStream(mux, m.hold)
	wire.WatchPrimaries.Handle(mux, m.setPrimaries)
	wire.RunHooks.Handle(mux, m.runHooksForClient)
	wire.HookLog.HandleStream(mux, m.hookLog)
	wire.Heartbeat.Handle(mux, m.heartbeat)
	wire.Announce.Handle(mux, func(_ context.Context, line string) (wire.None, error) {
		m.writeToTerminals(line)
		return wire.None{}, nil
	})
	wire.TearDown.Handle(mux, func(_ context.Context, ending wire.Ending) (wire.None, error) {
		_ = m.update(func() { m.state.Ending, m.state.HooksDone = &ending, true }) // a full disk must not keep a node alive
		return wire.None{}, nil
	})
}

// Describe fills in the lifecycle's part of a node's health.
func (m *Manager) Describe(health *wire.Health) {
	m.mu.Lock()
	defer m.mu.Unlock()
	health.Policy, health.TearingDown, health.TeardownError = m.state.Policy, m.state.Ending, m.failure
	health.Policy.Warnings = nil
	if a := health.Policy.Autodown; a != nil {
		health.Policy.Autodown = &wire.Autodown{Idle: a.Idle, WaitFor: a.WaitFor, Stop: a.Stop}
	}
}

func (m *Manager) setPolicy(ctx context.Context, policy wire.Policy) (result wire.PolicyResult, _ error) {
	if err := m.proveCluster(ctx, policy); err != nil {
		return result, err
	}
	// A report that never succeeds would keep the machines up, so the policy is stored without it.
	if result.ReportProblem = m.reportProblem(ctx, policy); result.ReportProblem != "" {
		policy.Autodown.Report = nil
	}
	if ctx.Err() != nil {
		return result, context.Cause(ctx)
	}
	var refusal error
	err := m.update(func() {
		if m.state.Ending != nil {
			refusal = errRemoving
			return
		}
		policy.Warnings = cmp.Or(policy.Warnings, m.state.Policy.Warnings)
		m.state.Policy, m.state.Unproven = policy, false
		m.restartTimer(relayTimeout + replyGrace)
	})
	if err = errors.Join(refusal, err); err != nil {
		return result, err
	}
	policy.Warnings = nil // only the head makes them
	err = tellWorkers(ctx, m.node.Workers, wire.SetPolicy, policy)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.restartTimer(replyGrace)
	m.changed.Broadcast()
	return result, err
}

// restartTimer counts idleness from now, and ends the node no sooner than after the grace. It needs the lock.
func (m *Manager) restartTimer(grace time.Duration) {
	m.active, m.staged = time.Now(), time.Now()
	if a := m.state.Policy.Autodown; a != nil {
		m.active = m.active.Add(max(0, grace-a.Idle))
	}
}

// OpenTerminal counts a terminal as open until the returned function is called. Warnings are written to its device, if it has one.
func (m *Manager) OpenTerminal(device string) (closed func()) {
	m.devices.Store(&device, nil)
	done := m.use(&m.terminals, wire.WaitForJobsAndSSH)
	return func() {
		m.devices.Delete(&device)
		done()
	}
}

// MarkBusy makes the idle timer count the node as running a job, until the returned function is called.
func (m *Manager) MarkBusy() (done func()) {
	return m.use(&m.busy, wire.WaitForJobsAndSSH, wire.WaitForJobs)
}

// hold stops the idle timer, whatever the policy waits for, until the caller leaves or its connection goes silent.
func (m *Manager) hold(ctx context.Context, _ wire.None, stream io.ReadWriter) (wire.None, error) {
	m.mu.Lock()
	ending := m.state.Ending
	m.mu.Unlock()
	if ending != nil {
		return wire.None{}, errRemoving
	}
	defer m.use(&m.holds, wire.WaitForJobsAndSSH, wire.WaitForJobs, wire.WaitForNone)()
	if _, err := stream.Write([]byte{0}); err != nil {
		return wire.None{}, err
	}
	<-ctx.Done()
	return wire.None{}, nil
}

// use raises a counter for a time, which restarts the idle timer under the given settings.
func (m *Manager) use(counter *int, countedBy ...wire.WaitFor) (done func()) {
	count := func(delta int) {
		m.mu.Lock()
		defer m.mu.Unlock()
		*counter += delta
		if a := m.state.Policy.Autodown; a != nil && slices.Contains(countedBy, a.WaitFor) {
			m.active = time.Now()
		}
		if counter != &m.terminals {
			m.staged = time.Now()
		}
		m.changed.Broadcast()
	}
	count(1)
	return sync.OnceFunc(func() { count(-1) })
}

// heartbeat notes that the head is alive, and returns how many terminals are open here.
func (m *Manager) heartbeat(context.Context, wire.None) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.headSeen = time.Now()
	m.changed.Broadcast()
	return m.terminals, nil
}

// Drain handles SIGTERM. It passes the signal on to the jobs, runs the preemption hooks,
// and returns when both have ended. Whoever sent the signal sets the deadline.
func (m *Manager) Drain(ctx context.Context) {
	const longestGrace = 10 * time.Minute
	ctx, cancel := context.WithTimeout(ctx, longestGrace)
	defer cancel()
	m.node.Queue.Close(errors.New("the cluster's head is shutting down"), false)
	m.mu.Lock()
	expected := m.state.Ending != nil || time.Since(m.downRequested) < time.Minute || m.drained
	m.drained = true
	m.mu.Unlock()

	var hooks sync.WaitGroup
	if !expected {
		hooks.Go(func() { m.runHooks(ctx, wire.HookPreemption) })
	}
	m.node.Procs.StopJobs(ctx, longestGrace, "the node is shutting down")
	m.node.Queue.AwaitIdle(ctx)
	m.leaveSuccesses()
	hooks.Wait()
	// Time for the last output and exit codes to reach whoever follows them.
	_ = wake.After(ctx, 200*time.Millisecond)
}

func tellWorkers[Req, Res any](ctx context.Context, workers *peers.Pool, method wire.Method[Req, Res], req Req) error {
	ctx, cancel := context.WithTimeout(ctx, relayTimeout)
	defer cancel()
	return errors.Join(workers.Each(ctx, func(_ int, conn *wire.Conn) error {
		_, err := method.Call(ctx, conn, req)
		return err
	})...)
}
