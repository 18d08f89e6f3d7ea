package jobs

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/store"
)

const (
	// MaxLog is how much of the end of each attempt's log is kept.
	MaxLog = 256 << 20

	maxChunk = 256 << 10
	// Output is written after flushAfter, plus flushPerJob for each running job, which bounds the rate of writes.
	flushAfter  = 50 * time.Millisecond
	flushPerJob = time.Millisecond
)

// logWriter copies an attempt's log to the store as it arrives, so that losing the node loses none of it.
type logWriter struct {
	*Controller
	ctx context.Context //nolint:containedctx // Write has no other way to get one
	id  store.LogID

	// flushing is held across the call to the store.
	flushing chan struct{}
	mu       sync.Mutex
	pending  store.Chunk
	timer    *time.Timer
	err      error
}

func (t *taskRun) openLog(ctx context.Context) (_ *logWriter, err error) {
	id := store.LogID{Job: t.job.ID, Epoch: t.attemptSpec().Attempt.Epoch}
	l := &logWriter{Controller: t.Controller, ctx: ctx, id: id, flushing: make(chan struct{}, 1)}
	l.pending.Offset, err = t.Records.LogSize(ctx, l.id)
	return l, err
}

// offset is where in the node's log the next byte is.
func (l *logWriter) offset() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pending.End()
}

func (l *logWriter) Write(p []byte) (int, error) {
	l.mu.Lock()
	l.pending.Data = append(l.pending.Data, p...)
	full := len(l.pending.Data) >= maxChunk
	if l.timer == nil && !full {
		l.timer = time.AfterFunc(flushAfter+time.Duration(l.following.Load())*flushPerJob, func() { _ = l.flush() })
	}
	err := l.err
	l.mu.Unlock()
	if full {
		err = l.flush()
	}
	return len(p), err
}

// ReadFrom spares each of many quiet jobs the large buffer of io.Copy.
func (l *logWriter) ReadFrom(r io.Reader) (total int64, err error) {
	const small, large = 512, 64 << 10
	for buffer := make([]byte, small); ; {
		n, err := r.Read(buffer)
		total += int64(n)
		if n > 0 {
			if _, err := l.Write(buffer[:n]); err != nil {
				return total, err
			}
		}
		switch {
		case err == io.EOF:
			return total, nil
		case err != nil:
			return total, err
		case n == len(buffer) && n < large:
			buffer = make([]byte, large)
		case n < small && len(buffer) > small:
			buffer = make([]byte, small)
		}
	}
}

// writeAt adds the end of the log, which may leave a gap or repeat what is kept.
func (l *logWriter) writeAt(offset int64, data []byte) {
	if l.flush() == nil && offset+int64(len(data)) > l.offset() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.pending = store.Chunk{Offset: offset, Data: data}
	}
}

func (l *logWriter) flush() error {
	l.flushing <- struct{}{}
	defer func() { <-l.flushing }()
	l.mu.Lock()
	chunk, err := l.pending, l.err
	end := chunk.End()
	l.pending = store.Chunk{Offset: end}
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
	l.mu.Unlock()
	if len(chunk.Data) == 0 || err != nil {
		return err
	}
	if err = l.Records.AppendLog(l.ctx, l.id, chunk); err == nil && end > MaxLog {
		err = l.Records.TrimLog(l.ctx, l.id, end-MaxLog)
	}
	l.Signals.Changed(l.id.Job).Broadcast()
	if err == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = unsavedError{err} // the next run reads on from what the store has
	return l.err
}

func (l *logWriter) close() error { return l.flush() }
