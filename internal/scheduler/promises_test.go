package scheduler_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/scheduler"
	"github.com/aloft-run/aloft/internal/testenv/simqueue"
)

var worlds = flag.Int("worlds", 100, "how many worlds to generate")

// generate makes a few machines, users and rules, and more jobs than they can run at once. Each job could run.
func generate(seed uint64) (simqueue.World, []*simqueue.Job) {
	random := rand.New(rand.NewPCG(seed, 0))
	w := simqueue.World{Grace: time.Minute, Limits: map[string]float64{}, Workspaces: map[string]scheduler.Account{}}
	for range 2 + random.IntN(4) {
		w.Machines = append(w.Machines, float64(4+4*random.IntN(2)))
	}
	if seed%3 == 0 {
		w.Limits["user0"] = 8
	}
	if seed%2 == 0 {
		w.Workspaces["team0"] = scheduler.Account{Guaranteed: map[string]float64{simqueue.Accelerator: float64(1 + random.IntN(8))}}
		w.Workspaces["team1"] = scheduler.Account{Guaranteed: map[string]float64{simqueue.Accelerator: float64(random.IntN(4))}}
	}
	boundOdds := []float64{0, 0.7, 1, 1}[random.IntN(4)]
	jobs := make([]*simqueue.Job, 60)
	for i := range jobs {
		user := random.IntN(4)
		job := &simqueue.Job{
			User: fmt.Sprint("user", user), Workspace: fmt.Sprint("team", user%3), Priority: random.IntN(8) / 6,
			Nodes: 1 + random.IntN(6)/5, GPUs: float64(1 + random.IntN(4)), Preemptible: random.IntN(2) == 0,
			Arrives: time.Duration(random.Int64N(int64(3 * time.Hour))), Lasts: time.Minute + time.Duration(random.Int64N(int64(time.Hour))),
		}
		if random.Float64() < boundOdds {
			job.Bound = job.Lasts + time.Duration(random.Int64N(int64(job.Lasts)))
		}
		jobs[i] = job
	}
	return w, jobs
}

func TestPromisesHoldInGeneratedWorlds(t *testing.T) {
	var total simqueue.Result
	for seed := range uint64(*worlds) {
		w, jobs := generate(seed)
		result := w.Run(jobs, 1000*time.Hour, scheduler.Decide)
		if len(result.Broken) > 0 {
			t.Fatalf("seed %d: %s", seed, result.Broken[0])
		}
		if i := slices.IndexFunc(jobs, func(job *simqueue.Job) bool { return !job.Done }); i >= 0 {
			t.Fatalf("seed %d: %+v never finished", seed, jobs[i])
		}
		total.Reservations += result.Reservations
		total.Backfills += result.Backfills
		total.Preemptions += result.Preemptions
	}
	if min(total.Reservations, total.Backfills, total.Preemptions) == 0 {
		t.Errorf("the worlds did not reach every case: %+v", total)
	}
}

func TestTheChecksNoticeAReservationThatIsIgnored(t *testing.T) {
	// It backfills as though every job were over at once.
	hasty := func(s scheduler.State) scheduler.Decision {
		for i := range s.Waiting {
			s.Waiting[i].Duration = time.Nanosecond
		}
		return scheduler.Decide(s)
	}
	for seed := range uint64(20) {
		if w, jobs := generate(seed); len(w.Run(jobs, 1000*time.Hour, hasty).Broken) > 0 {
			return
		}
	}
	t.Error("no promise was seen to be broken")
}

func TestBusyUsersAndWorkspacesGetTheirShares(t *testing.T) {
	// The workspaces split the GPUs 3 to 1, and ann and bob split theirs 2 to 1.
	want := map[string]float64{"ann": 0.5, "bob": 0.25, "cat": 0.25}
	workspaces := map[string]string{"ann": "big", "bob": "big", "cat": "small"}
	random := rand.New(rand.NewPCG(1, 0))
	next := func(user string, now time.Duration) *simqueue.Job {
		lasts := 10*time.Minute + time.Duration(random.Int64N(int64(2*time.Hour)))
		gpus := map[string]float64{"ann": 1, "bob": 4, "cat": float64(1 + random.IntN(4))}[user]
		return &simqueue.Job{User: user, Workspace: workspaces[user], Nodes: 1, GPUs: gpus, Arrives: now, Lasts: lasts}
	}
	w := simqueue.World{
		Machines: []float64{8, 8}, Users: map[string]scheduler.Account{"ann": {Weight: 2}},
		Workspaces: map[string]scheduler.Account{"big": {Weight: 3}},
		Submit:     func(ended *simqueue.Job) []*simqueue.Job { return []*simqueue.Job{next(ended.User, ended.Ended)} },
	}
	var jobs []*simqueue.Job
	for i := range 60 {
		jobs = append(jobs, next([]string{"ann", "bob", "cat"}[i%3], 0))
	}
	got := w.Run(jobs, 7*24*time.Hour, scheduler.Decide).GPUHours
	for user, share := range want {
		if part := got[user] / (got["ann"] + got["bob"] + got["cat"]); math.Abs(part/share-1) > 0.05 {
			t.Errorf("%s got %.3f of the GPU-hours, and is due %.3f", user, part, share)
		}
	}
}
