package filesync

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/aloft-run/aloft/internal/base/event"
)

// numbered lists entries named 0, 1, 2 and so on, and then fails with err.
type numbered struct {
	Source
	count   int
	err     error
	started chan struct{}
	walking atomic.Int32
	ended   func() error
}

func newNumbered(count int, err error) *numbered {
	return &numbered{count: count, err: err, started: make(chan struct{}, 2)}
}

func (n *numbered) Walk(ctx context.Context, _ event.Sink, visit func(Entry) error) error {
	n.ended = ctx.Err
	n.walking.Add(1)
	defer n.walking.Add(-1)
	n.started <- struct{}{}
	for i := range n.count {
		if err := visit(Entry{Path: strconv.Itoa(i)}); err != nil {
			return err
		}
	}
	return n.err
}

func wantNumbered(t *testing.T, source Source, count int, want error) {
	t.Helper()
	seen := 0
	err := source.Walk(t.Context(), nil, func(e Entry) error {
		if e.Path != strconv.Itoa(seen) {
			t.Fatalf("entry %d is %q", seen, e.Path)
		}
		seen++
		return nil
	})
	if seen != count || !errors.Is(err, want) {
		t.Fatalf("got %d entries and %v, want %d and %v", seen, err, count, want)
	}
}

func TestWalkAheadStartsEarlyAndListsTheSame(t *testing.T) {
	for _, count := range []int{0, 1, batchSize, batchSize + 1, batchSize*batchesAhead + 300} {
		for _, failure := range []error{nil, errors.New("unreadable")} {
			source := newNumbered(count, failure)
			must(t, WalkAhead(t.Context(), source, nil, func(early Source) error {
				<-source.started
				wantNumbered(t, early, count, failure)
				return source.ended() // a snapshot's files are still to be read under that context
			}))
		}
	}
}

func TestWalkAheadListsAfreshForASecondTry(t *testing.T) {
	source, cut := newNumbered(3*batchSize*batchesAhead, nil), errors.New("cut")
	must(t, WalkAhead(t.Context(), source, nil, func(early Source) error {
		if err := early.Walk(t.Context(), nil, func(Entry) error { return cut }); !errors.Is(err, cut) {
			t.Fatalf("the first walk ended with %v", err)
		}
		source.count = 7
		wantNumbered(t, early, 7, nil)
		return nil
	}))
}

func TestWalkAheadEndsAWalkThatNobodyRead(t *testing.T) {
	source, refused := newNumbered(3*batchSize*batchesAhead, nil), errors.New("login refused")
	err := WalkAhead(t.Context(), source, nil, func(Source) error {
		<-source.started
		return refused
	})
	if !errors.Is(err, refused) || source.walking.Load() != 0 {
		t.Fatalf("got %v, with %d walks still going", err, source.walking.Load())
	}
}
