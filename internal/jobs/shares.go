package jobs

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/aloft-run/aloft/internal/scheduler"
	"github.com/aloft-run/aloft/internal/store"
)

// useRemembered is how far back a controller that starts reads the use of GPUs. By then it has all but faded.
const useRemembered = 5 * scheduler.HalfLife

// shares is what users and workspaces have beside the managed jobs that they run now. Only the queue's loop touches it.
type shares struct {
	// byUser and byWorkspace are GPU-hours, faded to the time counted.
	byUser, byWorkspace map[string]float64
	counted             time.Time
	// unqueued is what each user's other clusters count for against their limits.
	unqueued map[string]scheduler.Amount
	due      time.Time
}

// refresh reads the records again, if that is due. If they cannot be read, the last reading stands.
func (s *shares) refresh(ctx context.Context, records Records) {
	now := time.Now()
	if now.Before(s.due) {
		return
	}
	if s.byUser == nil {
		s.byUser, s.byWorkspace, s.counted = map[string]float64{}, map[string]float64{}, now.Add(-useRemembered)
	}
	if usages, err := records.RecentUsages(ctx, s.counted); err == nil {
		s.count(usages, now)
	}
	if clusters, err := records.Clusters(ctx); err == nil {
		s.unqueued = map[string]scheduler.Amount{}
		for _, c := range clusters {
			if !c.IsForJob() {
				one := scheduler.Amount{scheduler.GPUs: c.GPUs(), scheduler.Clusters: 1, scheduler.HourlyCost: c.HourlyCost()}
				s.unqueued[c.OwnerID] = s.unqueued[c.OwnerID].Plus(one)
			}
		}
	}
	s.due = time.Now().Add(max(time.Second, 20*time.Since(now)))
}

// count adds the use since the last count.
func (s *shares) count(usages []store.Usage, now time.Time) {
	fade := scheduler.Fade(now.Sub(s.counted))
	for _, hours := range []map[string]float64{s.byUser, s.byWorkspace} {
		for name := range hours {
			hours[name] *= fade
		}
	}
	for _, u := range usages {
		from, to := min(now.Sub(u.Started), now.Sub(s.counted)), max(0, now.Sub(cmp.Or(u.Ended, now)))
		// This is the integral of the fading from one age to the other.
		hours := u.GPUs() * max(0, scheduler.Fade(to)-scheduler.Fade(from)) * scheduler.HalfLife.Hours() / math.Ln2
		s.byUser[u.OwnerID] += hours
		s.byWorkspace[u.Workspace] += hours
	}
	s.counted = now
}
