package api

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// checkPriority refuses a priority above what the caller's role may ask for.
func checkPriority(call Call, priority int) error {
	role := string(auth.Admin) // of their own server
	if call.Member != nil {
		role = string(call.Member.Role)
	}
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

// checkQueueRules refuses rules for the queue that a call has and its server has not. One queue cannot follow each job's own.
func (s *Service) checkQueueRules(ctx context.Context, call Call) error {
	if s.Accounts.Hosting == nil || s.Accounts.IsTeam() {
		return nil
	}
	asked, workspace := call.Config.Server, call.Config.ActiveWorkspace()
	isSet := func(key string) bool {
		return slices.ContainsFunc(call.Config.Keys, func(set string) bool { return config.Under(set, key) })
	}
	own := asked.Workspaces[workspace]
	// The server may have yet to read a file that has just been saved.
	return retry.Policy{Pause: 200 * time.Millisecond, Limit: 3 * time.Second}.Do(ctx, func(int) error {
		has := s.Accounts.Hosting.Config().Server
		var key string
		switch there := has.Workspaces[workspace]; {
		case isSet("queue.preemption_grace") && asked.Queue.PreemptionGrace != has.Queue.PreemptionGrace:
			key = "queue.preemption_grace"
		case own.Weight != 0 && own.Weight != there.Weight:
			key = "workspaces." + workspace + ".weight"
		case own.GuaranteedGPUs != nil && !maps.Equal(own.GuaranteedGPUs, there.GuaranteedGPUs):
			key = "workspaces." + workspace + ".guaranteed_gpus"
		default:
			return nil
		}
		return retry.Again(errcode.Errorf(errcode.Invalid,
			"cannot honour %s, which the server that runs the jobs takes only from its own ~/.aloft/config.yaml; move it there, or remove it", key))
	})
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
func addPositions(ctx context.Context, state *store.Store, call Call, listed []ManagedJob) error {
	waiting := map[int]*ManagedJob{}
	for i := range listed {
		if slices.ContainsFunc(listed[i].Tasks, isWaiting) { // the line is written a moment after the records
			waiting[listed[i].ID] = &listed[i]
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
				if !call.Owns(job.OwnerID) {
					job.Reason = jobs.ReasonForOthers(reason)
				}
			}
		})
	}
	return err
}

func isWaiting(t JobTask) bool {
	isUnplaced := func(a JobAttempt) bool { return a.Placement == nil && a.Ended.IsZero() }
	return (t.Status == store.JobPending || t.Status == store.JobRecovering) && slices.ContainsFunc(t.Attempts, isUnplaced)
}
