package filesync

import (
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
)

const reportEvery = 100 * time.Millisecond

// progress counts the bytes of the files that are wanted, before compression.
type progress struct {
	events      event.Sink
	done, total int64
	reported    time.Time
}

func (p *progress) add(n int) {
	p.done += int64(n)
	if p.events != nil && time.Since(p.reported) >= reportEvery {
		p.reported = time.Now()
		p.events.Transferred(min(p.done, p.total), p.total)
	}
}

func (p *progress) finish() {
	if p.total > 0 {
		p.events.Transferred(p.total, p.total)
	}
}
