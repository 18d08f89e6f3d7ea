package kubeapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/base/wake"
)

const (
	// watchSeconds bounds one watch, so that a connection that died in silence is noticed.
	watchSeconds = "60"
	watchTimeout = 70 * time.Second
	relistPause  = 200 * time.Millisecond
	// outageAllowed keeps a restart of the server from costing a launch its place in a queue.
	outageAllowed = 2 * time.Minute
)

// Cache is a copy of some objects that a watch keeps current. A nil Cache is empty.
type Cache[T Object] struct {
	changed *wake.Signal

	mu      sync.Mutex
	objects map[string]T
	err     error
}

// WatchCache lists the objects that pass a filter, and then follows them until ctx
// ends. It broadcasts each change.
func (r Resource[T]) WatchCache(ctx context.Context, filter Filter, changed *wake.Signal) (*Cache[T], error) {
	m := &Cache[T]{changed: changed}
	version, err := m.list(ctx, r, filter)
	if err != nil {
		return nil, err
	}
	go func() {
		var err error
		for err == nil {
			// Whatever ended a watch, an expired version or a lost server, a fresh list mends it.
			if err = m.watch(ctx, r, filter, version); apierrors.IsForbidden(err) {
				err = r.client.explain("watching "+r.plural, err)
			} else {
				version, err = m.relist(ctx, r, filter)
			}
		}
		m.update(func() { m.err = err })
	}()
	return m, nil
}

// ErrMissing means that an object that was waited for does not exist.
var ErrMissing = errors.New("it does not exist")

// Await returns an object once it passes a test.
func (r Resource[T]) Await(ctx context.Context, name string, test func(T) bool) (object T, err error) {
	ctx, cancel := context.WithCancel(ctx) // ends the watch
	defer cancel()
	var signal wake.Signal
	cache, err := r.WatchCache(ctx, Filter{Fields: "metadata.name=" + name}, &signal)
	for err == nil {
		changed := signal.Next()
		var found []T
		if found, err = cache.Snapshot(); err != nil || len(found) == 0 {
			err = cmp.Or(err, ErrMissing)
			break
		} else if test(found[0]) {
			return found[0], nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return object, fmt.Errorf("waiting for %s/%s: %w", r.plural, name, err)
}

// Snapshot returns the objects in order of name, or why they can no longer be followed. They must not be changed.
func (m *Cache[T]) Snapshot() ([]T, error) {
	if m == nil {
		return nil, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.objects), func(a, b T) int { return strings.Compare(a.GetName(), b.GetName()) }), m.err
}

func (m *Cache[T]) update(change func()) {
	m.mu.Lock()
	change()
	m.mu.Unlock()
	m.changed.Broadcast()
}

func (m *Cache[T]) list(ctx context.Context, r Resource[T], filter Filter) (version string, err error) {
	objects := map[string]T{}
	if version, err = r.each(ctx, filter, func(object T) { objects[object.GetName()] = object }); err == nil {
		m.update(func() { m.objects = objects })
	}
	return version, err
}

func (m *Cache[T]) relist(ctx context.Context, r Resource[T], filter Filter) (version string, err error) {
	if err := wake.After(ctx, relistPause); err != nil {
		return "", err
	}
	err = retry.Policy{Pause: relistPause, Limit: outageAllowed}.Do(ctx, func(int) (err error) {
		version, err = m.list(ctx, r, filter)
		return retry.If(!apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err), err)
	})
	return version, err
}

func (m *Cache[T]) watch(ctx context.Context, r Resource[T], filter Filter, version string) error {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	stream, err := filter.on(r.request("GET")).Param("watch", "true").Param("resourceVersion", version).
		Param("timeoutSeconds", watchSeconds).Watch(ctx)
	if err != nil {
		return err
	}
	defer stream.Stop()
	for change := range stream.ResultChan() {
		object, ok := change.Object.(T)
		switch {
		case !ok:
			return apierrors.FromObject(change.Object)
		case change.Type == watch.Deleted:
			m.update(func() { delete(m.objects, object.GetName()) })
		default:
			m.update(func() { m.objects[object.GetName()] = object })
		}
	}
	return nil
}
