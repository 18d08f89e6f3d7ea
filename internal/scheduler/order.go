package scheduler

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// chargeHours is how long a job is taken to run, before it has. So a user who has just been given many GPUs, or
// who has many jobs further up the line, does not take the next turn as well.
const chargeHours = 1

// entry is a job's place in the line. It is small, since lines are long.
type entry struct {
	// rank is higher for a higher priority, and within one priority for the job that has a reservation.
	rank int
	// turn is the GPU-hours, over the weight, that its account will have used before the job.
	turn         float64
	job, earlier int32
}

// order returns the waiting jobs by priority, then by the fair share of workspaces, then by that of users, and then by age.
// A job keeps its reservation when shares shift, and loses it only to a higher priority.
func order(s State) []int {
	line := make([]entry, len(s.Waiting))
	for i := range s.Waiting {
		line[i] = entry{rank: 2 * s.Waiting[i].Priority, job: int32(i)} //nolint:gosec // no line is that long
		if !s.Waiting[i].Reserved.IsZero() {
			line[i].rank++
		}
	}
	sortLine(line)

	byUser, byWorkspace := map[string]float64{}, map[string]float64{}
	for _, h := range s.Running {
		for _, count := range h.Accelerators {
			byUser[h.User] += count * chargeHours
			byWorkspace[h.Workspace] += count * chargeHours
		}
	}
	takeTurns(s, line, s.Users, byUser, func(j *Job) string { return j.User })
	takeTurns(s, line, s.Workspaces, byWorkspace, func(j *Job) string { return j.Workspace })

	jobs := make([]int, len(line))
	for i, e := range line {
		jobs[i] = int(e.job)
	}
	return jobs
}

// takeTurns interleaves the jobs of different accounts, and keeps the order of each account's own.
func takeTurns(s State, line []entry, accounts map[string]Account, charged map[string]float64, accountOf func(*Job) string) {
	for i := range line {
		job := &s.Waiting[line[i].job]
		name := accountOf(job)
		account := accounts[name]
		line[i].turn = (account.GPUHours + charged[name]) / cmp.Or(account.Weight, 1)
		if !job.Reserved.IsZero() { // of two reservations, the older stands
			line[i].turn = job.Reserved.Sub(s.Now).Hours()
		}
		if len(job.Options) > 0 {
			charged[name] += job.Options[0].Total[GPUs] * chargeHours
		}
	}
	sortLine(line)
}

// sortLine is a stable sort that is as quick as an unstable one.
func sortLine(line []entry) {
	for i := range line {
		line[i].earlier = int32(i) //nolint:gosec // no line is that long
	}
	slices.SortFunc(line, func(a, b entry) int {
		switch {
		case a.rank != b.rank:
			return cmp.Compare(b.rank, a.rank)
		case a.turn != b.turn:
			return cmp.Compare(a.turn, b.turn)
		}
		return cmp.Compare(a.earlier, b.earlier)
	})
}

// HalfLife is the time after which a GPU-hour counts half in Account.GPUHours.
const HalfLife = 7 * 24 * time.Hour

// Fade is how much a GPU-hour of that age counts.
func Fade(age time.Duration) float64 { return math.Exp2(-age.Hours() / HalfLife.Hours()) }
