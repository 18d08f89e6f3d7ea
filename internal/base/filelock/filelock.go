// Package filelock serialises processes on one machine. The kernel drops a lock
// when its holder dies, so none is ever stale.
package filelock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// retryEvery paces a contended Acquire: flock itself cannot be interrupted.
const retryEvery = 5 * time.Millisecond

// ErrHeld means that another process has the lock.
var ErrHeld = errors.New("held by another process")

// Try takes the lock at path or returns ErrHeld. Closing the file releases it.
func Try(path string) (*os.File, error) {
	file, err := open(path)
	if err != nil {
		return nil, fmt.Errorf("opening a lock: %w", err)
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = ErrHeld
		}
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return file, nil
}

// Acquire waits for the lock at path. Closing the file releases it.
func Acquire(ctx context.Context, path string) (*os.File, error) {
	for {
		file, err := Try(path)
		if !errors.Is(err, ErrHeld) {
			return file, err
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", err, context.Cause(ctx))
		case <-time.After(retryEvery):
		}
	}
}

// open accepts a folder too, which is a lock that every login can take.
func open(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return os.Open(path)
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
}
