package proc

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/aloft-run/aloft/internal/base/wake"
)

// watcher listens to one shim's bell on behalf of everyone who waits for it.
type watcher struct {
	news  wake.Signal
	ended atomic.Bool
}

func (t *Table) watch(files folder) *watcher {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.watchLocked(files)
}

// watchLocked returns a watcher that has ended already if no shim holds the bell.
func (t *Table) watchLocked(files folder) *watcher {
	if w, ok := t.running[files]; ok {
		return w
	}
	w := &watcher{}
	// Plain system calls, as the runtime cannot poll a FIFO on macOS.
	bell, err := syscall.Open(files.bell(), syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		w.ended.Store(true)
		return w
	}
	rings := make([]byte, 4096)
	if n, err := syscall.Read(bell, rings); n == 0 && err == nil {
		_ = syscall.Close(bell)
		w.ended.Store(true)
		return w
	}
	_ = syscall.SetNonblock(bell, false)
	t.running[files] = w
	go func() {
		for {
			if n, err := syscall.Read(bell, rings); n <= 0 && !errors.Is(err, syscall.EINTR) {
				break
			}
			w.news.Broadcast()
		}
		_ = syscall.Close(bell)
		t.mu.Lock()
		delete(t.running, files)
		w.ended.Store(true)
		t.mu.Unlock()
		w.news.Broadcast()
	}()
	return w
}

func (w *watcher) hasEnded() bool { return w.ended.Load() }

// awaitStart fails with fs.ErrNotExist if the script was never started.
func (w *watcher) awaitStart(ctx context.Context, files folder) (started, error) {
	for {
		news, ended := w.news.Next(), w.hasEnded()
		if s, err := files.started(); err == nil || ended {
			return s, err
		}
		select {
		case <-news:
		case <-ctx.Done():
			return started{}, context.Cause(ctx)
		}
	}
}

func (w *watcher) awaitEnd(ctx context.Context) {
	for ctx.Err() == nil {
		news := w.news.Next()
		if w.hasEnded() {
			return
		}
		select {
		case <-news:
		case <-ctx.Done():
		}
	}
}
