package scheduler

import (
	"slices"
	"testing"
	"time"
)

var now = time.Unix(1e9, 0)

// needing is a job with nodes of some GPUs each, which can go to any of the first machines.
func needing(nodes int, gpus float64, machines int) Job {
	part := Part{Nodes: nodes}
	for machine := range machines {
		part.Slots = append(part.Slots, Slot{machine, Amount{GPUs: gpus}})
	}
	all := gpus * float64(nodes)
	return Job{Options: []*Option{{Parts: []Part{part}, Total: Amount{GPUs: all}, Accelerators: map[string]float64{"H100": all}}}}
}

func (j Job) with(change func(*Job)) Job {
	change(&j)
	return j
}

func (j Job) lasting(d time.Duration) Job { return j.with(func(j *Job) { j.Duration = d }) }

func holds(machine int, gpus float64, end time.Duration) Holding {
	h := Holding{Slots: []Slot{{machine, Amount{GPUs: gpus}}}, Accelerators: map[string]float64{"H100": gpus}}
	if end > 0 {
		h.End = now.Add(end)
	}
	return h
}

func gpus(counts ...float64) (machines []Amount) {
	for _, n := range counts {
		machines = append(machines, Amount{GPUs: n})
	}
	return machines
}

func started(d Decision) (jobs []int) {
	for _, v := range d.Verdicts {
		if v.Starts() {
			jobs = append(jobs, v.Job)
		}
	}
	return jobs
}

func TestWhoStarts(t *testing.T) {
	limited := func(j Job) Job { return j.with(func(j *Job) { j.Limits = []int{1} }) }
	reservedFor := func(d time.Duration) Job { return needing(1, 4, 2).with(func(j *Job) { j.Reserved = now.Add(-d) }) }
	underLimit := holds(0, 2, 0)
	underLimit.Slots = append(underLimit.Slots, Slot{1, Amount{GPUs: 2}})
	group := needing(1, 3, 2)
	group.Options[0].Parts = append(group.Options[0].Parts, group.Options[0].Parts[0])

	for name, test := range map[string]struct {
		state State
		want  []int
	}{
		"recoveries, priority, fair share and then age": {State{
			Resources: gpus(8), Users: map[string]Account{"heavy": {GPUHours: 100}},
			Waiting: []Job{
				needing(1, 1, 1).with(func(j *Job) { j.User = "heavy" }), needing(1, 1, 1), needing(1, 1, 1),
				needing(1, 1, 1).with(func(j *Job) { j.User, j.Priority = "heavy", 5 }),
				needing(1, 1, 1).with(func(j *Job) { j.Priority, j.Recovering = -5, true }),
			},
		}, []int{4, 3, 1, 2, 0}},
		"a small job does not take what a large one waits for": {State{
			Resources: gpus(4), Running: []Holding{holds(0, 3, 0)}, Waiting: []Job{needing(1, 3, 1), needing(1, 1, 1).lasting(time.Second)},
		}, nil},
		"one that ends in time does": {State{
			Resources: gpus(4), Running: []Holding{holds(0, 2, time.Hour)},
			Waiting: []Job{needing(1, 4, 1), needing(1, 1, 1), needing(1, 1, 1).lasting(2 * time.Hour), needing(1, 1, 1).lasting(time.Hour)},
		}, []int{3}},
		"and so does one that takes what is spare": {State{
			Resources: gpus(4), Running: []Holding{holds(0, 2, time.Hour)}, Waiting: []Job{needing(1, 3, 1), needing(1, 1, 1), needing(1, 1, 1)},
		}, []int{1}},
		"other machines are open": {State{
			Resources: gpus(4, 4), Running: []Holding{holds(0, 1, 0), holds(1, 3, 0)},
			Waiting: []Job{reservedFor(time.Minute), needing(1, 1, 2), needing(1, 1, 2)},
		}, []int{1}},
		"unless another job that is ahead waits for them": {State{
			Resources: gpus(4, 4), Running: []Holding{holds(0, 1, 0), holds(1, 3, 0)},
			Waiting: []Job{reservedFor(time.Minute), needing(1, 4, 2), needing(1, 1, 2)},
		}, nil},
		"or the reservation has waited long": {State{
			Resources: gpus(4, 4), Running: []Holding{holds(0, 1, 0), holds(1, 3, 0)}, Waiting: []Job{reservedFor(Patience), needing(1, 1, 2)},
		}, nil},
		"a job that cannot fit holds nothing up": {State{Resources: gpus(2), Waiting: []Job{needing(1, 3, 1), needing(1, 1, 1)}}, []int{1}},
		"nodes and groups start whole": {State{
			Resources: gpus(4, 4), Running: []Holding{holds(1, 2, 0)}, Waiting: []Job{needing(2, 3, 2), group},
		}, nil},
		"a limit is reserved, and its machines are not": {State{
			Resources: gpus(8, 4), Running: []Holding{underLimit},
			Waiting: []Job{limited(needing(1, 3, 1)), limited(needing(1, 1, 1)), needing(1, 6, 1)},
		}, []int{2}},
		"the next option is taken where the first has no room": {State{
			Resources: gpus(0), Waiting: []Job{needing(1, 1, 1).with(func(j *Job) { j.Options = append(j.Options, &Option{}) })},
		}, []int{0}},
		"a guarantee does not let a workspace's small jobs past its large one": {State{
			Resources: gpus(4), Workspaces: map[string]Account{"": {Guaranteed: map[string]float64{"H100": 4}}},
			Running: []Holding{holds(0, 3, 0)}, Waiting: []Job{needing(1, 1, 1), needing(1, 3, 1).with(func(j *Job) { j.Priority = 9 })},
		}, nil},
		"a guarantee comes before a borrower's priority": {State{
			Resources: gpus(2), Workspaces: map[string]Account{"own": {Guaranteed: map[string]float64{"H100": 1}}},
			Waiting: []Job{
				needing(1, 1, 1).with(func(j *Job) { j.Priority = 9 }), needing(1, 1, 1).with(func(j *Job) { j.Workspace = "own" }),
				needing(1, 1, 1).with(func(j *Job) { j.Workspace = "own" }),
			},
		}, []int{1, 0}},
	} {
		test.state.Now = now
		if got := started(Decide(test.state)); !slices.Equal(got, test.want) {
			t.Errorf("%s: %v start, want %v", name, got, test.want)
		}
	}
}

func TestTheTightestMachineIsPicked(t *testing.T) {
	s := State{Now: now, Resources: gpus(8, 8, 8), Running: []Holding{holds(1, 6, 0), holds(2, 7, 0)}, Waiting: []Job{needing(1, 2, 3)}}
	if machine := Decide(s).Verdicts[0].Plan.Nodes[0][0].Resource; machine != 1 {
		t.Errorf("it goes to machine %d, want 1", machine)
	}
}

func TestOnlyWhatIsNeededIsPreempted(t *testing.T) {
	borrower := func(machine int, gpus float64, age time.Duration, preemptible bool) Holding {
		h := holds(machine, gpus, 0)
		h.Workspace, h.Began, h.Preemptible = "other", now.Add(-age), preemptible
		return h
	}
	own := func(gpus float64) Job { return needing(1, gpus, 2).with(func(j *Job) { j.Workspace = "own" }) }
	running := []Holding{
		borrower(0, 3, time.Hour, false), borrower(0, 1, time.Second, true), borrower(1, 2, time.Hour, true), borrower(1, 2, time.Minute, true),
	}
	for name, test := range map[string]struct {
		waiting []Job
		others  float64
		want    []int
	}{
		"the youngest that makes room":    {waiting: []Job{own(2)}, want: []int{3}},
		"for several jobs at once":        {waiting: []Job{own(2), own(1), own(1), own(1)}, want: []int{3, 1, 2}},
		"nothing beyond the guarantee":    {waiting: []Job{own(4), own(1)}, want: []int{3, 2}},
		"nothing if it would not suffice": {waiting: []Job{own(4)}, others: 6},
	} {
		s := State{Now: now, Resources: gpus(4, 4), Running: running, Waiting: test.waiting, Workspaces: map[string]Account{
			"own": {Guaranteed: map[string]float64{"H100": 4}}, "other": {Guaranteed: map[string]float64{"H100": test.others}},
		}}
		var got []int
		s.Running = slices.Clone(running)
		for _, p := range Decide(s).Preempt {
			got, s.Running[p.Holding].Leaving = append(got, p.Holding), true
		}
		if again := Decide(s).Preempt; !slices.Equal(got, test.want) || len(again) > 0 {
			t.Errorf("%s: %v are preempted and then %v, want %v", name, got, again, test.want)
		}
	}
}
