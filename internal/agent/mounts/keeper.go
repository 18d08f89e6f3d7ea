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

// Keeper makes a node's mounts, and brings them back after a crash or a reboot.
type Keeper struct {
	Dir    nodedir.Dir
	Rclone func(context.Context, event.Sink) (rclone.Program, error)
	// IsBusy reports whether a job is running, and so may be using a mount.
	IsBusy func() bool

	mu      sync.Mutex
	mounted wake.Signal
}

// Mount mounts a bucket at a path, or if aside elsewhere, with a link at the path.
func (k *Keeper) Mount(ctx context.Context, program rclone.Program, bucket wire.Bucket, path string, aside bool, events event.Sink) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.mounted.Broadcast()
	m := k.at(path)
	switch {
	case m == nil:
	case m.Mode != bucket.Mode || m.Remote.Path != bucket.Remote.Path || !maps.Equal(m.Remote.Settings, bucket.Remote.Settings) || m.ReadOnly != bucket.ReadOnly:
		if err := k.release(ctx, m); err != nil {
			return err
		}
	case m.isUp() && reflect.DeepEqual(m.Bucket, bucket):
		return nil
	case m.isUp() && k.IsBusy():
		events.Warnf("A job is running, so the mount at %s keeps its old credentials and tuning. Launch again when none is.", m.Destination)
		return nil
	default: // the new rclone takes over the cache, with whatever the old key could not upload
		m.Bucket = bucket
		return m.start(ctx, program)
	}
	m = &mount{Bucket: bucket, Path: path, Aside: aside, node: k.Dir}
	if err := m.start(ctx, program); err != nil {
		return errors.Join(err, m.remove(context.WithoutCancel(ctx)))
	}
	return nil
}

func (k *Keeper) at(path string) *mount {
	all := load(k.Dir)
	if i := slices.IndexFunc(all, func(m *mount) bool { return m.Path == path }); i >= 0 {
		return all[i]
	}
	return nil
}

// Has reports whether the node keeps a mount at a path.
func (k *Keeper) Has(path string) bool {
	k.mu.Lock() // a mount that is being made has a record before it is up
	defer k.mu.Unlock()
	return k.at(path) != nil
}

// Buckets lists what the node keeps mounted, each after any that it is inside.
func (k *Keeper) Buckets() (buckets []wire.Bucket) {
	for _, m := range load(k.Dir) {
		buckets = append(buckets, m.Bucket)
	}
	return buckets
}

// Release unmounts whatever is at a path, unless that would lose anything.
func (k *Keeper) Release(ctx context.Context, path string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if m := k.at(path); m != nil {
		return k.release(ctx, m)
	}
	return nil
}

func (k *Keeper) release(ctx context.Context, m *mount) error {
	if k.IsBusy() {
		return fmt.Errorf("%s is mounted there in another way, and a job is running; wait for that, or cancel it", m.Remote.URI)
	}
	if unsent := m.unsent(time.Time{}); len(unsent) > 0 {
		return fmt.Errorf("%d file(s) written there have yet to reach %s; wait for that, or choose another path", len(unsent), m.Remote.URI)
	}
	return m.remove(ctx)
}

// Restore returns once every mount is up.
func (k *Keeper) Restore(ctx context.Context) (failure error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, m := range load(k.Dir) {
		if m.isUp() {
			continue
		}
		program, err := k.Rclone(ctx, nil)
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
func (k *Keeper) Watch(ctx context.Context) {
	for pause := checkEvery; ; {
		mounted := k.mounted.Next()
		if err := k.Restore(ctx); err != nil {
			slog.Error("restoring mounts", "error", err)
			pause = min(2*pause, longestPause)
		} else {
			pause = checkEvery
		}
		var again <-chan time.Time
		if len(load(k.Dir)) > 0 {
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

// Abandon unmounts all of a node whose agent has ended. It must succeed before the node's files are deleted.
func Abandon(ctx context.Context, dir nodedir.Dir) (err error) {
	for _, m := range slices.Backward(load(dir)) {
		err = errors.Join(err, m.remove(ctx))
	}
	return err
}
