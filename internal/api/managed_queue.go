package api

import (
	"context"
	"reflect"
	"slices"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// checkPriority refuses a priority above what the caller's role may ask for.
func checkPriority(call Call, priority int) error {
	if call.Member == nil {
		return nil
	}
	role := string(call.Member.Role)
	if most, bounded := call.Config.Server.Queue.MaxPriority[role]; bounded && priority > most {
		return errcode.Errorf(errcode.Forbidden,
			"priority %d is above the %d that queue.max_priority allows the role %s; lower it, or ask an admin", priority, most, role)
	}
	return nil
}

// checkCouldFit refuses tasks that run together if they would be over their owner's limits even with nothing else running.
// What they would cost is known only from a plan.
func checkCouldFit(call Call, together ...*task.Task) error {
	var least auth.Usage
	for _, t := range together {
		gpus := convertAll(t.Resources, func(r task.Resources) float64 { return max(r.Accelerator.Count, r.AcceleratorByMemory.Count) })
		least.GPUs, least.Clusters = least.GPUs+slices.Min(gpus)*float64(t.NumNodes), least.Clusters+1
	}
	if err := (auth.Usage{}).Check(call.Config.Server.LimitsFor(call.Caller.Name), least); err != nil {
		return errcode.Errorf(errcode.Invalid, "the job could never start: %v", err)
	}
	return nil
}

// ownLimits is the limits of a call that sets others than its server does, as a project's config can on a user's own server.
// Any other job follows the server's config as that changes.
func (s *Service) ownLimits(call Call) *store.Limits {
	limits, hosting := call.Config.Server.LimitsFor(call.Caller.Name), s.Accounts.Hosting
	if hosting == nil || s.Accounts.IsTeam() || reflect.DeepEqual(limits, hosting.Config().Server.LimitsFor(call.Caller.Name)) {
		return nil
	}
	return new(store.Limits(limits))
}

// addPositions tells each waiting job where it stands, and why.
func addPositions(ctx context.Context, state *store.Store, jobs []ManagedJob) error {
	waiting := map[int]*ManagedJob{}
	for i := range jobs {
		if slices.ContainsFunc(jobs[i].Tasks, isWaiting) { // the line is written a moment after the records
			waiting[jobs[i].ID] = &jobs[i]
		}
	}
	if len(waiting) == 0 {
		return nil
	}
	lines, err := state.JobLines(ctx)
	for _, line := range lines {
		line.Each(func(id, position int, reason string) {
			if job := waiting[id]; job != nil && job.Position == 0 {
				job.Position, job.Reason = position, reason
			}
		})
	}
	return err
}

func isWaiting(t JobTask) bool {
	isUnplaced := func(a JobAttempt) bool { return a.Placement == nil && a.Ended.IsZero() }
	return (t.Status == store.JobPending || t.Status == store.JobRecovering) && slices.ContainsFunc(t.Attempts, isUnplaced)
}
