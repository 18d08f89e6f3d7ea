package jobs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/deadline"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// Until a start has been timed, it is taken to last this long on a cloud, and on machines that are there already.
	cloudStartup, ownStartup = 10 * time.Minute, 30 * time.Second
	// keptStartups is how many of the latest starts are gone by. The slowest of them counts.
	keptStartups = 3
	// The margin has the time for marginStarts more starts, for a share of the work, and for saving before a move.
	// Each time that on-demand was sold out within soldOutMemory adds one more round of tries, up to maxSoldOuts.
	marginStarts, marginShare = 2, 0.02
	soldOutMemory             = 24 * time.Hour
	maxSoldOuts               = 24
)

// SightingRecords is the part of the store that a task with a deadline learns from.
type SightingRecords interface {
	AddSighting(ctx context.Context, ownerID string, seen store.Sighting) error
	Sightings(ctx context.Context, ownerID string, since time.Time) ([]store.Sighting, error)
}

// experience is what one owner's jobs have learnt, as far as it has been read from the store.
type experience struct {
	history deadline.History
	// startups has the latest start-up times by an option's key, and by its provider.
	startups map[string][]time.Duration
	// soldOuts is when on-demand was sold out, and shortSince has that for the options that have not been found since.
	soldOuts   []time.Time
	shortSince map[string]time.Time
	// latest has the sightings that were read last, which all have one time.
	latest []store.Sighting
}

// optionKey reads KIND PROVIDER REST, so that a sighting says of which kind and provider it is.
// Sightings and purchases are stored with only this key, so its form must not change.
func optionKey(kind deadline.Kind, provider, rest string) string {
	return fmt.Sprint(kind, " ", provider, " ", rest)
}

func providerOf(key string) string { return append(strings.Fields(key), "", "")[1] }

// catchUp reads the sightings that are new, whichever job they come from.
func (e *experience) catchUp(ctx context.Context, records SightingRecords, ownerID string) error {
	e.history.RetriesAtOnce = true
	since := time.Now().Add(-store.SightingsLife)
	if len(e.latest) > 0 {
		since = e.latest[0].At
	}
	sightings, err := records.Sightings(ctx, ownerID, since)
	for _, seen := range sightings {
		if slices.Contains(e.latest, seen) {
			continue
		} else if len(e.latest) > 0 && !seen.At.Equal(e.latest[0].At) {
			e.latest = nil
		}
		e.latest = append(e.latest, seen)
		e.add(seen)
	}
	return err
}

func (e *experience) add(seen store.Sighting) {
	if e.startups == nil {
		e.startups, e.shortSince = map[string][]time.Duration{}, map[string]time.Time{}
	}
	switch {
	case seen.Outcome == store.Started:
		for _, key := range []string{seen.Key, providerOf(seen.Key)} {
			e.startups[key] = latestOf(append(e.startups[key], seen.Startup), keptStartups)
		}
	case !strings.HasPrefix(seen.Key, string(deadline.OnDemand)):
		e.history.Add(seen.Sighting)
	case seen.Outcome == deadline.SoldOut:
		e.soldOuts, e.shortSince[seen.Key] = latestOf(append(e.soldOuts, seen.At), maxSoldOuts), seen.At
	default:
		delete(e.shortSince, seen.Key)
	}
}

func latestOf[T any](all []T, most int) []T { return all[max(0, len(all)-most):] }

// startup goes by the task's own starts if it has had any with that provider, since much of the time is its own setup.
func (e *experience) startup(o deadline.Option, state *store.JobTask) time.Duration {
	var own []time.Duration
	for _, a := range state.Attempts {
		if p := a.Placement; p != nil && p.Purchase.Startup > 0 && providerOf(p.Purchase.Key) == providerOf(o.Key) {
			own = append(own, p.Purchase.Startup)
		}
	}
	for _, known := range [][]time.Duration{latestOf(own, keptStartups), e.startups[o.Key], e.startups[providerOf(o.Key)]} {
		if len(known) > 0 {
			return slices.Max(known)
		}
	}
	if o.Kind == deadline.Owned {
		return ownStartup
	}
	return cloudStartup
}

func regionOf(p *store.Placement) string { return p.Place.Provider + "/" + p.Place.Region }

// lastRegion is where the task has last done any work, if it has.
func lastRegion(state *store.JobTask) string {
	for _, a := range slices.Backward(state.Attempts) {
		if a.Placement != nil && !a.Started.IsZero() {
			return regionOf(a.Placement)
		}
	}
	return ""
}

// situation describes a task to the policy.
func (e *experience) situation(state *store.JobTask, due time.Time, ways []Way, now time.Time) deadline.State {
	rules, course := state.Rules.DeadlineRules, state.Course
	s := deadline.State{Now: now, Deadline: due, Pinned: !rules.CanSave, Region: lastRegion(state), WorstCase: course.WorstCase}
	_, s.Spent = state.Totals(now)
	for _, way := range ways {
		way.Option.Restart = e.startup(way.Option, state)
		way.Option.WasSoldOut = now.Sub(e.shortSince[way.Option.Key]) < soldOutMemory
		s.Options = append(s.Options, way.Option)
	}
	if a := state.Latest(); a != nil && a.Placement != nil && a.Ended.IsZero() {
		p := a.Placement
		// A cluster that a queue gave an earlier controller has no purchase on record.
		held := deadline.Option{Key: p.Purchase.Key, Region: regionOf(p), Kind: cmp.Or(p.Purchase.Kind, deadline.Owned), Price: p.HourlyCost}
		held.Restart = e.startup(held, state)
		s.Held, s.Region = &deadline.Holding{Option: held}, held.Region
		if course.Progress.At.IsZero() {
			s.Held.Starting = max(time.Second, held.Restart-now.Sub(p.Since))
		}
	}
	course.Progress.Describe(&s, rules.Duration, rules.OutputGB)

	fallback, _ := s.Fallback()
	s.Margin = marginStarts*fallback.Restart + time.Duration(marginShare*float64(s.Work)) + min(moveGrace, rules.Duration/10)
	for _, at := range e.soldOuts {
		if now.Sub(at) < soldOutMemory {
			s.Margin += deadline.TryEvery
		}
	}
	if rules.Budget > 0 { // the node stops a job that much sooner
		s.Budget = max(rules.Budget-fallback.Price*wire.BudgetReserve.Hours(), rules.Budget/100)
	}
	return s
}
