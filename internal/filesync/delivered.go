package filesync

import (
	"context"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
)

// delivered opens files at the destination, but lists only what was sent, under the sender's versions.
type delivered struct {
	root    local
	entries []Entry
	copies  []stamp
	gone    map[string]bool
	indexes func() map[string]int
}

func (r *receiver) delivered() Source {
	d := delivered{root: local{path: r.destination}, entries: r.in.entries, copies: r.copies, gone: r.gone}
	d.indexes = sync.OnceValue(func() map[string]int {
		indexes := make(map[string]int, len(d.copies))
		for i := range d.copies {
			indexes[d.entries[i].Path] = i
		}
		return indexes
	})
	return d
}

func (d delivered) Walk(_ context.Context, _ event.Sink, visit func(Entry) error) error {
	for _, e := range d.entries {
		if d.gone[e.Path] && e.Path != "." {
			continue
		}
		if err := visit(e); err != nil {
			return err
		}
	}
	return nil
}

// Open gives a file the sender's version only for as long as nothing has written to it.
func (d delivered) Open(path string) (File, error) {
	file, err := d.root.open(path)
	if err != nil {
		return nil, err
	}
	return localFile{file, func(s stamp, _ time.Time) uint64 {
		if i, ok := d.indexes()[path]; ok && d.copies[i] == s {
			return d.entries[i].Version
		}
		return 0
	}}, nil
}
