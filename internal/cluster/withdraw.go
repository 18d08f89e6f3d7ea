package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

// clearGrace is how long a launch that has done its work waits for the removal of things that cost nothing.
const clearGrace = 3 * time.Second

// withdrawals are tried again, or one failed call would leave a machine billed beside a cluster that is up.
var withdrawals = retry.Policy{Pause: time.Second, Growth: 2, MaxPause: 4 * time.Second, Attempts: 4, Limit: time.Minute}

// placeWork is what a search does in the background in one place: it withdraws from one that has failed, or prepares the next.
type placeWork struct {
	place provider.Place
	// isWhole marks a withdrawal that removes everything, as the provider has no quicker way.
	isWhole bool
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
}

func (w *placeWork) isDone() bool {
	select {
	case <-w.done:
		return true
	default:
		return false
	}
}

func (w *placeWork) stop() {
	w.cancel()
	<-w.done
}

// withdraw begins to remove what is billed in the cluster's present place.
func (s *search) withdraw(ctx context.Context) {
	ref := launchRef(s.c)
	s.m.Connections.drop(s.c.ID)
	_ = s.m.Store.EndUsage(ctx, s.c, time.Now()) // or else the next place is counted at this one's price
	p, _ := s.m.Provider(ref.Provider)           // it has just been asked for nodes
	withdrawer, isQuick := p.(provider.Withdrawer)
	s.inBackground(ctx, &placeWork{place: ref.Place, isWhole: !isQuick}, func(ctx context.Context) error {
		return withdrawals.Do(ctx, func(int) error {
			if isQuick {
				return retry.Again(withdrawer.Withdraw(ctx, ref))
			}
			return retry.Again(p.Terminate(ctx, ref, nil))
		})
	})
}

func (s *search) inBackground(ctx context.Context, w *placeWork, work func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, terminateTimeout)
	w.cancel, w.done = cancel, make(chan struct{})
	s.background = append(slices.DeleteFunc(s.background, func(old *placeWork) bool { return old.place == w.place }), w)
	go func() {
		defer close(w.done)
		defer cancel()
		w.err = work(ctx)
	}()
}

// awaitBackground waits until a place is prepared, and nothing that is being removed could be taken for the cluster's nodes there.
func (s *search) awaitBackground(place provider.Place) error {
	for _, w := range s.background {
		if !s.m.overlap(w.place, place) {
			continue
		}
		s.await(w)
		if w.err != nil {
			scope := provider.ThisProvider
			if w.place.Region == place.Region {
				scope = provider.ThisRegion
			}
			return provider.Errorf(scope, "what was made in %s could not be removed: %v", s.m.Describe(w.place), w.err)
		}
	}
	return nil
}

// await tells the user only of a wait that they would notice. The work ends with the launch's context, or by its own timeout.
func (s *search) await(w *placeWork) {
	select {
	case <-w.done:
	case <-time.After(time.Second):
		_ = s.events.Step("Waiting for "+s.m.Describe(w.place), func() error {
			<-w.done
			return w.err // the caller reports it
		})
	}
}

// cleared returns the places in which a withdrawal has left nothing.
func (s *search) cleared() (places []provider.Place) {
	for _, w := range s.background {
		if w.isWhole && w.isDone() && w.err == nil {
			places = append(places, w.place)
		}
	}
	return places
}

// clearInBackground clears the places that were tried, while the launch goes on. The function that it returns waits for all
// that is billed, and briefly for the rest. What is then left stays on record, for a refresh or the cluster's end.
func (s *search) clearInBackground(ctx context.Context) (finish func()) {
	if len(s.c.Tried) == 0 {
		return func() {}
	}
	refs := triedRefs(s.c, s.m.triedApart(s.c))
	clearing, stop := context.WithCancel(ctx)
	result := make(chan []provider.Place)
	go func() {
		for _, w := range s.background {
			<-w.done
		}
		already := s.cleared()
		cleared, _ := s.m.clear(clearing, slices.DeleteFunc(refs, func(ref provider.Ref) bool { return slices.Contains(already, ref.Place) }))
		result <- append(cleared, already...)
	}()
	return func() {
		defer stop()
		for _, w := range s.background {
			s.await(w)
		}
		defer time.AfterFunc(clearGrace, stop).Stop()
		s.c.Tried = without(s.c.Tried, <-result)
		for _, w := range s.background {
			if w.err != nil && slices.Contains(s.c.Tried, w.place) {
				s.events.Warnf("A machine may still be billed in %s, where %s was tried first: %v\n`aloft status -r` tries again to remove it.",
					s.m.Describe(w.place), s.c.Name, w.err)
			}
		}
		if !errors.Is(context.Cause(ctx), store.ErrLeaseLost) {
			_ = s.m.Store.UpdateCluster(context.WithoutCancel(ctx), s.c) // without it, the places are only cleared again
		}
	}
}
