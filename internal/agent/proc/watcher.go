package proc

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/aloft-run/aloft/internal/base/wake"
)

// watcher listens to one shim's fifo on behalf of everyone who waits for it.
type watcher struct {
	changed wake.Signal
	ended   atomic.Bool
}

func (t *Table) watch(files folder) *watcher {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.watchLocked(files)
}

// watchLocked returns a watcher that has ended already if no shim holds the fifo.
func (t *Table) watchLocked(files folder) *watcher {
	if w, ok := t.running[files]; ok {
		return w
	}
	w := &watcher{}
	// Plain system calls, as the runtime cannot poll a FIFO on macOS.
	fifo, err := syscall.Open(files.fifo(), syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		w.ended.Store(true)
		return w
	}
	buffer := make([]byte, 4096)
	if n, err := syscall.Read(fifo, buffer); n == 0 && err == nil {
		_ = syscall.Close(fifo)
		w.ended.Store(true)
		return w
	}
	_ = syscall.SetNonblock(fifo, false)
	t.running[files] = w
	go func() {
		for {
			if n, err := syscall.Read(fifo, buffer); n <= 0 && !errors.Is(err, syscall.EINTR) {
				break
			}
			w.changed.Broadcast()
		}
		_ = syscall.Close(fifo)
		t.mu.Lock()
		delete(t.running, files)
		w.ended.Store(true)
		t.mu.Unlock()
		w.changed.Broadcast()
	}()
	return w
}

func (w *watcher) hasEnded() bool { return w.ended.Load() }

// awaitStart fails with fs.ErrNotExist if the script was never started.
func (w *watcher) awaitStart(ctx context.Context, files folder) (started, error) {
	for {
		changed, ended := w.changed.Next(), w.hasEnded()
		if s, err := files.started(); err == nil || ended {
			return s, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return started{}, context.Cause(ctx)
		}
	}
}

func (w *watcher) awaitEnd(ctx context.Context) {
	for ctx.Err() == nil {
		changed := w.changed.Next()
		if w.hasEnded() {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
