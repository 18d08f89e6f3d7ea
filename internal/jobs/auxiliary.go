package jobs

import (
	"context"
	"slices"
	"sync"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// holdAuxiliary lets an auxiliary task, which may never end by itself, notice that its primaries and its
// controller are gone. It keeps the task's head told where the primaries are, and holds it meanwhile.
func (t *taskRun) holdAuxiliary(ctx context.Context) {
	if rules := t.state().Rules; !rules.Auxiliary || rules.Linger >= wire.OrphanedAfter {
		return
	}
	for failures := 0; ctx.Err() == nil; failures++ {
		ips := primaryAddresses(t.states())
		current, moved := context.WithCancel(ctx)
		var watching sync.WaitGroup
		watching.Go(func() {
			_ = t.await(current, func(tasks []store.JobTask) bool { return !slices.Equal(primaryAddresses(tasks), ips) })
			moved()
		})
		_ = t.onHead(current, func(head Head) error { // the watch on the attempt reports a head that does not answer
			if err := head.WatchPrimaries(current, ips); err != nil {
				return err
			}
			return head.Hold(current, func() { failures = 0 })
		})
		_ = wake.After(current, backoff(redialPause).Delay(failures+1))
		moved()
		watching.Wait()
	}
}

// primaryAddresses lists the addresses of the heads of the group's primary tasks.
func primaryAddresses(tasks []store.JobTask) (ips []string) {
	for _, task := range tasks {
		if a := task.Latest(); !task.Rules.Auxiliary && a != nil && a.Placement != nil && a.Ended.IsZero() {
			ips = append(ips, a.Placement.IPs[0])
		}
	}
	return ips
}
