package wire

import (
	"io"
	"sync"
	"time"
)

const (
	// bulky is the size of the SSH library's buffer. It writes a larger packet in two parts, the first of this size.
	bulky    = 4 << 10
	maxBatch = 512 << 10
	// batchWait is how long a bulky write waits for the next.
	batchWait = time.Millisecond
)

// batcher joins the packets of bulk data into few writes, as each write wakes every process on the way.
// A small write is never held back, so a call or a keystroke does not wait.
type batcher struct {
	out io.Writer

	mu    sync.Mutex
	held  *[]byte
	timer *time.Timer
	err   error
}

// batches shares the buffers, so that the thousands of idle connections of a server hold none.
var batches = sync.Pool{New: func() any { return new([]byte) }}

func (b *batcher) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.err != nil:
		return 0, b.err
	case b.held == nil && len(p) < bulky:
		return b.out.Write(p)
	case b.held == nil:
		b.held, b.timer = batches.Get().(*[]byte), time.AfterFunc(batchWait, b.flush)
	}
	if *b.held = append(*b.held, p...); len(p) < bulky || len(*b.held) >= maxBatch {
		b.send()
	}
	if b.err != nil {
		return 0, b.err
	}
	return len(p), nil
}

func (b *batcher) flush() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held != nil {
		b.send()
	}
}

func (b *batcher) send() {
	b.timer.Stop()
	_, b.err = b.out.Write(*b.held)
	*b.held = (*b.held)[:0]
	batches.Put(b.held)
	b.held = nil
}
