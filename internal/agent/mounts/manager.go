package mounts

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/tool/rclone"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	checkEvery   = 2 * time.Second
	longestPause = time.Minute
)

// Manager makes a node's mounts, and brings them back after a crash or a reboot.
type Manager struct {
	Dir    nodedir.Dir
	Rclone func(context.Context, event.Sink) (rclone.Program, error)
	// IsBusy reports whether a job is running, and so may be using a mount.
	IsBusy func() bool

	mu      sync.Mutex
	mounted wake.Signal
}

// Mount mounts a bucket at a path, or, if linked, in a temporary folder with a link at the path.
func (mgr *Manager) Mount(
	ctx context.Context, program rclone.Program, bucket wire.Bucket, path string, linked bool, events event.Sink,
) error {
	mgr.mu.Lock()
	defer mgr.mu.Unlock()
	defer mgr.mounted.Broadcast()
	m := mgr.at(path)
	switch {
	case m == nil:
	case m.Mode != bucket.Mode || m.ReadOnly != bucket.ReadOnly ||
		m.Remote.Path != bucket.Remote.Path || !maps.Equal(m.Remote.Settings, bucket.Remote.Settings):
		if err := mgr.release(ctx, m); err != nil {
			return err
		}
	case m.isUp() && reflect.DeepEqual(m.Bucket, bucket):
		return nil
	case m.isUp() && mgr.IsBusy():
		events.Warnf("A job is running, so the mount at %s keeps its old credentials and tuning. Launch again when none is.", m.Destination)
		return nil
	default: // the new rclone takes over the cache, with whatever the old key could not upload
		m.Bucket = bucket
		return m.start(ctx, program)
	}
	m = &mount{Bucket: bucket, Path: path, Linked: linked, node: mgr.Dir}
	if err := m.start(ctx, program); err != nil {
		return errors.Join(err, m.remove(context.WithoutCancel(ctx)))
	}
	return nil
}

func (mgr *Manager) at(path string) *mount {
	all := load(mgr.Dir)
	if i := slices.IndexFunc(all, func(m *mount) bool { return m.Path == path }); i >= 0 {
		return all[i]
	}
	return nil
}

// Has reports whether the node keeps a mount at a path.
func (mgr *Manager) Has(path string) bool {
	mgr.mu.Lock() // a mount that is being made has a record before it is up
	defer mgr.mu.Unlock()
	return mgr.at(path) != nil
}

// Buckets lists what the node keeps mounted, each after any that it is inside.
func (mgr *Manager) Buckets() (buckets []wire.Bucket) {
	for _, m := range load(mgr.Dir) {
		buckets = append(buckets, m.Bucket)
	}
	return buckets
}

// Release unmounts whatever is at a path, unless that would lose anything.
func (mgr *Manager) Release(ctx context.Context, path string) error {
	mgr.mu.Lock()
	defer mgr.mu.Unlock()
	if m := mgr.at(path); m != nil {
		return mgr.release(ctx, m)
	}
	return nil
}

func (mgr *Manager) release(ctx context.Context, m *mount) error {
	if mgr.IsBusy() {
		return fmt.Errorf("%s is mounted there in another way, and a job is running; wait for that, or cancel it", m.Remote.URI)
	}
	if unsent := m.unsent(time.Time{}); len(unsent) > 0 {
		return fmt.Errorf("%d file(s) written there have yet to reach %s; wait for that, or choose another path", len(unsent), m.Remote.URI)
	}
	return m.remove(ctx)
}

// Restore returns once every mount is up.
func (mgr *Manager) Restore(ctx context.Context) (failure error) {
	mgr.mu.Lock()
	defer mgr.mu.Unlock()
	for _, m := range load(mgr.Dir) {
		if m.isUp() {
			continue
		}
		program, err := mgr.Rclone(ctx, nil)
		if err == nil {
			err = m.start(ctx, program)
		}
		if err != nil {
			failure = errors.Join(failure, fmt.Errorf("mounting %s at %s again: %w", m.Remote.URI, m.Destination, err))
		}
	}
	return failure
}

// Watch restores mounts until ctx ends. A node that has none does no work.
func (mgr *Manager) Watch(ctx context.Context) {
	for pause := checkEvery; ; {
		mounted := mgr.mounted.Next()
		if err := mgr.Restore(ctx); err != nil {
			slog.Error("restoring mounts", "error", err)
			pause = min(2*pause, longestPause)
		} else {
			pause = checkEvery
		}
		var again <-chan time.Time
		if len(load(mgr.Dir)) > 0 {
			again = time.After(pause)
		}
		select {
		case <-mounted:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

// UnmountAll unmounts all of a node whose agent has ended. It must succeed before the node's files are deleted.
func UnmountAll(ctx context.Context, dir nodedir.Dir) (err error) {
	for _, m := range slices.Backward(load(dir)) {
		err = errors.Join(err, m.remove(ctx))
	}
	return err
}
