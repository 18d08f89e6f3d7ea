// Package lifecycle is what a node does by itself: it watches for idleness and
// for the loss of its head, runs hooks, and removes itself.
package lifecycle

import (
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

// Node is the parts of an agent that its life depends on.
type Node struct {
	Dir      nodedir.Dir
	Identity nodedir.Identity
	Home     string
	Procs    *proc.Table
	Queue    *queue.Queue
	Workers  *peers.Pool
	// Flush returns once nothing that was written to a bucket would be lost with the node, or with the head's workers.
	Flush func(context.Context) error
	// Exit ends the node's processes, which frees what a pod holds.
	Exit func()
	// Answers reports whether there is a machine at an address.
	Answers func(ctx context.Context, ip string) bool
}

// Life is one node's lifecycle.
type Life struct {
	node Node
	// reported is when the job ended whose outcome the provider has. Only Run uses it.
	reported time.Time

	mu    sync.Mutex
	state state
	// active is when the node was last in use, as far as the queue does not know.
	active    time.Time
	terminals int
	preparing int
	holds     int
	headSeen  time.Time
	failure   string
	// dismissed is when a client last said that it is taking the cluster down.
	dismissed time.Time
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

// Open resumes a node's life. The idle timer starts afresh.
func Open(node Node) *Life {
	l := &Life{node: node, active: time.Now(), headSeen: time.Now()}
	var err error
	if l.state, err = atomicfile.ReadJSON[state](l.stateFile()); errors.Is(err, fs.ErrNotExist) {
		l.state = state{Policy: wire.Policy{Autodown: node.Identity.FirstTimer}, Unproven: true}
	}
	if a := l.state.Policy.Autodown; a != nil && a.Stop {
		l.restartTimer(restartGrace)
	}
	return l
}

func (l *Life) stateFile() string { return l.node.Dir.Path("lifecycle.json") }

func (l *Life) update(change func()) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.changed.Broadcast()
	saved := l.state
	if saved.Ending != nil && saved.Ending.Stop { // or the machine would stop whenever it is started
		saved.Ending, saved.HooksDone = nil, false
	}
	return atomicfile.WriteJSON(l.stateFile(), saved)
}

// Register adds the lifecycle's calls to a mux.
func (l *Life) Register(mux wire.Mux) {
	wire.SetPolicy.Handle(mux, l.setPolicy)
	wire.ProveRecipe.Handle(mux, l.proveForHead)
	wire.Hold.HandleStream(mux, l.hold)
	wire.WatchPrimaries.Handle(mux, l.setPrimaries)
	wire.RunHooks.Handle(mux, l.runHooksForClient)
	wire.HookLog.HandleStream(mux, l.hookLog)
	wire.Heartbeat.Handle(mux, l.heartbeat)
	wire.TearDown.Handle(mux, func(_ context.Context, ending wire.Ending) (wire.None, error) {
		_ = l.update(func() { l.state.Ending, l.state.HooksDone = &ending, true }) // a full disk must not keep a node alive
		return wire.None{}, nil
	})
}

// Describe fills in the lifecycle's part of a node's health.
func (l *Life) Describe(health *wire.Health) {
	l.mu.Lock()
	defer l.mu.Unlock()
	health.Policy, health.TearingDown, health.TeardownError = l.state.Policy, l.state.Ending, l.failure
	if a := health.Policy.Autodown; a != nil {
		health.Policy.Autodown = &wire.Autodown{Idle: a.Idle, WaitFor: a.WaitFor, Stop: a.Stop}
	}
}

func (l *Life) setPolicy(ctx context.Context, policy wire.Policy) (result wire.PolicyResult, _ error) {
	if err := l.proveCluster(ctx, policy); err != nil {
		return result, err
	}
	// A report that never succeeds would keep the machines up, so the policy is stored without it.
	if result.ReportProblem = l.reportProblem(ctx, policy); result.ReportProblem != "" {
		policy.Autodown.Report = nil
	}
	if ctx.Err() != nil {
		return result, context.Cause(ctx)
	}
	var refusal error
	err := l.update(func() {
		if l.state.Ending != nil {
			refusal = errRemoving
			return
		}
		l.state.Policy, l.state.Unproven = policy, false
		l.restartTimer(relayTimeout + replyGrace)
	})
	if err = errors.Join(refusal, err); err != nil {
		return result, err
	}
	err = tellWorkers(ctx, l.node.Workers, wire.SetPolicy, policy)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.restartTimer(replyGrace)
	l.changed.Broadcast()
	return result, err
}

// restartTimer counts idleness from now, and ends the node no sooner than after the grace. It needs the lock.
func (l *Life) restartTimer(grace time.Duration) {
	l.active = time.Now()
	if a := l.state.Policy.Autodown; a != nil {
		l.active = l.active.Add(max(0, grace-a.Idle))
	}
}

// OpenTerminal counts a terminal as open until the returned function is called.
func (l *Life) OpenTerminal() (closed func()) { return l.use(&l.terminals, wire.WaitForJobsAndSSH) }

// PrepareJob counts as a job until the returned function is called.
func (l *Life) PrepareJob() (done func()) {
	return l.use(&l.preparing, wire.WaitForJobsAndSSH, wire.WaitForJobs)
}

// hold stops the idle timer, whatever the policy waits for, until the caller leaves or its connection goes silent.
func (l *Life) hold(ctx context.Context, _ wire.None, stream io.ReadWriter) (wire.None, error) {
	l.mu.Lock()
	ending := l.state.Ending
	l.mu.Unlock()
	if ending != nil {
		return wire.None{}, errRemoving
	}
	defer l.use(&l.holds, wire.WaitForJobsAndSSH, wire.WaitForJobs, wire.WaitForNone)()
	if _, err := stream.Write([]byte{0}); err != nil {
		return wire.None{}, err
	}
	<-ctx.Done()
	return wire.None{}, nil
}

// use raises a counter for a time, which restarts the idle timer under the given settings.
func (l *Life) use(counter *int, heededBy ...wire.WaitFor) (done func()) {
	count := func(delta int) {
		l.mu.Lock()
		defer l.mu.Unlock()
		*counter += delta
		if a := l.state.Policy.Autodown; a != nil && slices.Contains(heededBy, a.WaitFor) {
			l.active = time.Now()
		}
		l.changed.Broadcast()
	}
	count(1)
	return sync.OnceFunc(func() { count(-1) })
}

// heartbeat notes that the head is alive, and returns how many terminals are open here.
func (l *Life) heartbeat(context.Context, wire.None) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.headSeen = time.Now()
	l.changed.Broadcast()
	return l.terminals, nil
}

// Drain is the answer to SIGTERM: jobs get the signal, preemption hooks run,
// and it returns when both are done. Whoever sent the signal sets the deadline.
func (l *Life) Drain(ctx context.Context) {
	const longestGrace = 10 * time.Minute
	ctx, cancel := context.WithTimeout(ctx, longestGrace)
	defer cancel()
	l.node.Queue.Close(errors.New("the cluster's head is shutting down"), false)
	l.mu.Lock()
	expected := l.state.Ending != nil || time.Since(l.dismissed) < time.Minute || l.drained
	l.drained = true
	l.mu.Unlock()

	var hooks sync.WaitGroup
	if !expected {
		hooks.Go(func() { l.runHooks(ctx, wire.HookPreemption) })
	}
	l.node.Procs.StopJobs(ctx, longestGrace, "the node is shutting down")
	l.node.Queue.Settle(ctx)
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
