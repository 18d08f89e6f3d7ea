package jobs

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// launchAllowance is what launching and removing a cluster are taken to add to a task's max_duration.
	launchAllowance = 2 * time.Minute
	// arrivalPatience is how long the jobs behind one wait for it to look at the offers, and join the line.
	arrivalPatience = 5 * time.Second
	// heldBackAtMost bounds the sum of such waits.
	heldBackAtMost = 30 * time.Second

	maxWaitersWrites, maxLookups = 2, maxLaunching
)

// queue is a controller's account of who waits and who holds what. It is rebuilt from the records, so it may be lost at any time.
//
// A task looks up its Ways to get machines, and joins the line with a ticket. In each pass, dispatch shows the scheduler the tickets,
// the holdings, and a listing of each Site. A ticket that may start becomes a holding, whose grant tells the launch where to go.
type queue struct {
	changed wake.Signal
	// waitersWrites holds a token for each write of a job that only waits, and lookups for each task that looks at the offers.
	waitersWrites, lookups chan struct{}

	mu sync.Mutex
	// tickets may still have some that have left.
	tickets  []*ticket
	holdings map[taskKey]*holding
	// expected are the jobs that are about to join the line. Those behind them wait, or a sweep would start in any order.
	expected map[int]*arrival
	sites    map[string]*listing
	// avoided keeps jobs off some workers of pools, by their cluster's ID, until a time.
	avoided map[string]time.Time
	// badNodes is the store's, as of badNodesRead. That is zero if this controller has added one since.
	badNodes     store.BadNodes
	badNodesRead time.Time
	throttle     throttle
}

type taskKey struct {
	job, task         int
	isQueued, isSpare bool
}

func (t *taskRun) key() taskKey { return taskKey{job: t.job.ID, task: t.index, isSpare: t.isSpare} }

// rank is as much of the scheduler's order as can be told from one job.
type rank struct {
	recovering, reserved bool
	priority, job        int
}

func (r rank) isAhead(of rank) bool {
	count := func(flag bool) int {
		if flag {
			return 1
		}
		return 0
	}
	return cmp.Or(count(of.recovering)-count(r.recovering), of.priority-r.priority, count(of.reserved)-count(r.reserved), r.job-of.job) < 0
}

// arrival is a job that is expected until a deadline.
type arrival struct {
	rank
	deadline time.Time
}

// ticket is a task's place in the line.
type ticket struct {
	run        *taskRun
	ways       []Way
	recovering bool
	// lasts is the longest that it can hold its machines, or 0.
	lasts time.Duration

	arrived  time.Time
	reserved time.Time
	// limited is when it last waited for a limit, and not for machines.
	limited time.Time
	// heldBack is since when it could have started, but for a job that is expected.
	heldBack time.Time
	reason   string
	hasLeft  bool
	// answer gets nil once the task has a holding, or why it never will. news says that reserved has changed.
	answer chan error
	news   chan struct{}
}

func (t *ticket) rank() rank {
	return rank{t.recovering, !t.reserved.IsZero(), t.run.job.Priority, t.run.job.ID}
}

func newQueue() *queue {
	return &queue{
		holdings: map[taskKey]*holding{}, expected: map[int]*arrival{}, sites: map[string]*listing{}, avoided: map[string]time.Time{},
		throttle:      throttle{shortages: map[string]*shortage{}},
		waitersWrites: make(chan struct{}, maxWaitersWrites), lookups: make(chan struct{}, maxLookups),
	}
}

// change runs work under the lock, and has the scheduler look again.
func (q *queue) change(work func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	work()
	q.changed.Broadcast()
}

// isRecovery reports whether a task's open attempt follows one that it did not give up for another job.
func isRecovery(state store.JobTask) bool {
	before := slices.DeleteFunc(slices.Clone(state.Attempts), func(a store.JobAttempt) bool { return a.Ended.IsZero() })
	return len(before) > 0 && before[len(before)-1].Preemption == nil
}

// takeUp makes the account of a job agree with its record, which has just been claimed.
func (q *queue) takeUp(r *jobRun) {
	q.change(func() {
		var next *arrival
		isPlaced := false
		for _, t := range r.tasks {
			state := t.state()
			for _, key := range []taskKey{t.key(), t.spareKey()} {
				q.relistLocked(key)
				q.dropLocked(key)
			}
			if a := state.Latest(); a != nil && a.Placement != nil && a.Released.IsZero() {
				q.trackLocked(t, state)
				isPlaced = true
			} else if next == nil && !state.Status.Ended() && t.stopped.Err() == nil {
				next = &arrival{rankOf(r.job, state), time.Now().Add(heldBackAtMost)}
			}
		}
		r.onlyWaits.Store(placeOf(r.states()) == nil)
		if next != nil && !isPlaced && !r.job.Held {
			q.expected[r.job.ID] = next
		}
	})
}

// expectAgain keeps a task's place while it goes back into the line.
func (q *queue) expectAgain(t *taskRun) { q.change(func() { q.expectLocked(t, t.state()) }) }

func (q *queue) expectLocked(t *taskRun, state store.JobTask) {
	q.expected[t.job.ID] = &arrival{rankOf(t.job, state), time.Now().Add(arrivalPatience)}
}

func rankOf(job *store.ManagedJob, state store.JobTask) rank {
	return rank{isRecovery(state), !state.Reserved.IsZero(), job.Priority, job.ID}
}

// expectWithin bounds how much longer others wait for a job to join the line.
func (q *queue) expectWithin(job int, patience time.Duration) {
	q.change(func() {
		if a := q.expected[job]; a != nil {
			a.deadline = time.Now().Add(patience)
		}
	})
}

func (q *queue) join(t *ticket) {
	q.change(func() {
		delete(q.expected, t.run.job.ID)
		t.arrived, q.tickets = time.Now(), append(q.tickets, t)
	})
}
