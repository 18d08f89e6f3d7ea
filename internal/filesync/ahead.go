package filesync

import (
	"context"

	"github.com/aloft-run/aloft/internal/base/event"
)

// A walk runs at most batchesAhead batches of batchSize entries ahead of its reader.
const batchSize, batchesAhead = 256, 512

// WalkAhead starts on the source's first walk at once, so that it overlaps with
// the login that use begins with. That walk does not outlast the call.
func WalkAhead(ctx context.Context, source Source, events event.Sink, use func(Source) error) error {
	ctx, cancel := context.WithCancel(ctx)
	a := &ahead{Source: source, batches: make(chan []Entry, batchesAhead)}
	a.stop = func() {
		cancel()
		for range a.batches { // until the walk has ended
		}
	}
	defer a.stop()
	go a.run(ctx, events)
	return use(a)
}

type ahead struct {
	Source
	batches chan []Entry
	err     error // set before batches is closed
	stop    func()
	taken   bool
}

func (a *ahead) run(ctx context.Context, events event.Sink) {
	defer close(a.batches)
	var batch []Entry
	a.err = a.Source.Walk(ctx, events, func(e Entry) error {
		if batch = append(batch, e); len(batch) == batchSize {
			a.batches <- batch
			batch = make([]Entry, 0, batchSize)
			return context.Cause(ctx)
		}
		return nil
	})
	a.batches <- batch
}

func (a *ahead) Walk(ctx context.Context, events event.Sink, visit func(Entry) error) error {
	if a.taken { // a transfer that is tried again lists the files as they are by then
		return a.Source.Walk(ctx, events, visit)
	}
	a.taken = true
	for batch := range a.batches {
		for _, e := range batch {
			if err := visit(e); err != nil {
				a.stop() // only then: a source may open its files under the context of its walk
				return err
			}
		}
	}
	return a.err
}
