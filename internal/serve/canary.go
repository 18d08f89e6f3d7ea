package serve

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/aloft-run/aloft/internal/balancer"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// A new version is suspect if its share of errors is errorMargin above the old version's. It is rolled back once chance would
	// explain that in fewer than maxChance of all cases. That is strict because the question is asked anew every second.
	errorMargin, maxChance = 0.02, 1e-4
	// lastChance takes the place of maxChance when the time is up, as the question is then asked only once.
	lastChance = 1e-3
	// A version is also rolled back once it has lost spareCrashes more replicas than the service wants.
	spareCrashes = 2
	// A version that is not suspect passes after enoughAnswers or canaryFor, or if nothing has gone wrong after quietFor without a request.
	enoughAnswers       = 200
	quietFor, canaryFor = time.Minute, 5 * time.Minute
	// suspectFor bounds the canary of a suspect version, as both versions' replicas are paid for meanwhile.
	suspectFor = 15 * time.Minute
)

type verdict int

const (
	undecided verdict = iota
	passed
	rejected
)

// side is the replicas of the new version, or of the old, since the last step.
type side struct {
	balancer.Answers
	live, routed bool
}

// isProven reports whether a version awaits no canary. The caller holds the lock.
func (rc *reconciler) isProven(v *Version) bool { return rc.service.Progress.IsProven(v.Number) }

// noteCrash counts a failed replica against its version's canary, unless the old version is out too. The caller holds the lock.
func (rc *reconciler) noteCrash(v *Version) {
	canary := &rc.service.Progress.Canary
	for _, r := range rc.replicas {
		if canary.Version == v.Number && r.version != v && r.record.Status == store.ReplicaReady {
			canary.Crashes++
			return
		}
	}
}

// judge takes the canary of the active version one step further.
func (rc *reconciler) judge(ctx context.Context) error {
	active, _ := rc.activeVersion()
	rc.mu.Lock()
	progress := &rc.service.Progress
	fresh, old := rc.takeSides(active)
	outcome := undecided
	switch {
	case active.Number <= progress.Proven || active.Failure != "":
		progress.Canary = store.Canary{}
	case progress.Proven > 0 && rc.versions[progress.Proven-1].replicaHash == active.replicaHash:
		progress.Proven, progress.Canary = active.Number, store.Canary{}
	case !old.live || rc.service.Pool || active.SkipCanary:
		progress.Canary = store.Canary{}
		if active.EverReady {
			progress.Proven = active.Number
		}
	default:
		if progress.Canary.Version != active.Number {
			progress.Canary, fresh, old = store.Canary{Version: active.Number, Shared: active.Mode != BlueGreen}, side{}, side{}
		}
		outcome = advance(&progress.Canary, fresh, old, time.Now(), rc.lastRequest)
		if progress.Canary.Crashes >= progress.Wanted+spareCrashes {
			outcome = rejected
		}
	}
	canary, record := progress.Canary, active.ServiceVersion
	if outcome == passed {
		progress.Proven, progress.Canary = active.Number, store.Canary{}
	}
	rc.mu.Unlock()

	switch outcome {
	case undecided:
	case passed:
		rc.log.printf(ctx, "Version %d takes over: %s.", active.Number, DescribeCanary(canary))
	case rejected:
		// The verdict is saved first, so that no later controller launches the version again.
		record.EverReady, record.Failure = true, DescribeCanary(canary)
		if err := rc.Store.SaveVersionOutcome(ctx, rc.name, record); err != nil {
			return err
		}
		rc.mu.Lock()
		active.EverReady, active.Failure, progress.Canary = true, record.Failure, store.Canary{}
		rc.mu.Unlock()
		rc.log.printf(ctx, "Version %d is rolled back: %s.", active.Number, record.Failure)
	}
	return nil
}

// takeSides leaves out the replicas of a version whose own canary was cut short by a later update. The caller holds the lock.
func (rc *reconciler) takeSides(active *Version) (fresh, old side) {
	for _, r := range rc.replicas {
		if r.version.RolledBack() {
			continue
		}
		s := &side{}
		if r.version.replicaHash == active.replicaHash {
			s = &fresh
		} else if rc.isProven(r.version) {
			s = &old
		}
		if r.backend != nil {
			s.Add(r.backend.TakeAnswers())
		}
		s.live, s.routed = s.live || !r.record.Status.Ended(), s.routed || r.routed
	}
	return fresh, old
}

// advance counts in one step's answers. Only answers from times in which both versions served can reject a version, so an outage
// or a bad client weighs on both alike. A blue-green update therefore shares its traffic, but only once the new version is suspect.
func advance(t *store.Canary, fresh, old side, now, lastRequest time.Time) verdict {
	if !t.Shared || fresh.routed && old.routed {
		t.New.Add(fresh.Answers)
		t.Old.Add(old.Answers)
	}
	if t.Began.IsZero() {
		if !fresh.routed {
			return undecided
		}
		t.Began = now
	}
	suspect := t.New.Errors > 1 && t.New.ErrorRate() >= t.Old.ErrorRate()+errorMargin
	onlyFailed := t.New.Errors == t.New.Count && t.Old.Errors == 0
	uncleared, neverSucceeded := onlyFailed && t.Alone.Errors > 0, onlyFailed && t.Alone.Errors == t.Alone.Count
	switch lasted := now.Sub(t.Began); {
	case suspect && !t.Shared:
		*t = store.Canary{Version: t.Version, Began: now, Shared: true, Alone: t.New, Crashes: t.Crashes}
	case suspect && chanceOf(t.New, t.Old) < maxChance:
		return rejected
	case lasted >= suspectFor && old.routed && (suspect && chanceOf(t.New, t.Old) < lastChance || (suspect || uncleared) && neverSucceeded):
		return rejected
	case !fresh.routed: // the old replicas must not go while the new ones are out
	case lasted >= suspectFor, !suspect && !uncleared && hasSeenEnough(t, lasted, now.Sub(lastRequest)):
		return passed
	}
	return undecided
}

// hasSeenEnough reports whether a canary that gives no cause for suspicion may end.
func hasSeenEnough(t *store.Canary, lasted, sinceRequest time.Duration) bool {
	isQuiet := sinceRequest >= quietFor && t.New.Errors == 0 && t.Crashes == 0
	return isQuiet || t.New.Count >= enoughAnswers || lasted >= canaryFor
}

// chanceOf is how likely the first of two equally good versions is to get at least so many of the errors. It is Fisher's exact test.
func chanceOf(first, second balancer.Answers) (chance float64) {
	failures := first.Errors + second.Errors
	all := logChoose(first.Count+second.Count, failures)
	for got := first.Errors; got <= min(failures, first.Count); got++ {
		term := math.Exp(logChoose(first.Count, got) + logChoose(second.Count, failures-got) - all)
		if chance += term; term <= chance*1e-9 { // the terms only shrink, as the first has more than its share
			break
		}
	}
	return chance
}

func logChoose(n, k int64) float64 {
	logFactorial := func(n int64) float64 {
		value, _ := math.Lgamma(float64(n + 1))
		return value
	}
	return logFactorial(n) - logFactorial(k) - logFactorial(n-k)
}

// DescribeCanary gives a canary's counts, as a clause about the new version.
func DescribeCanary(t store.Canary) string {
	text := "it has had no requests to judge it by"
	if t.New.Count > 0 {
		text = fmt.Sprintf("it failed %d of %d requests, and the old version %d of %d", t.New.Errors, t.New.Count, t.Old.Errors, t.Old.Count)
	} else if t.Alone.Count > 0 {
		text = fmt.Sprintf("it failed %d of %d requests", t.Alone.Errors, t.Alone.Count)
	}
	if t.Crashes > 0 {
		text = fmt.Sprintf("%d of its replicas failed; %s", t.Crashes, text)
	}
	return text
}
