package kubeapi

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/aloft-run/aloft/internal/wake"
)

const (
	// watchSeconds bounds one watch, so that a connection that died in silence is noticed.
	watchSeconds = "60"
	watchTimeout = 70 * time.Second
	relistPause  = 200 * time.Millisecond
)

// Mirror is a copy of some objects that a watch keeps current. A nil Mirror is empty.
type Mirror[T Object] struct {
	changed *wake.Signal

	mu      sync.Mutex
	objects map[string]T
	err     error
}

// Mirror lists the objects that pass a filter, and then follows them until ctx
// ends. It broadcasts each change.
func (r Resource[T]) Mirror(ctx context.Context, filter Filter, changed *wake.Signal) (*Mirror[T], error) {
	m := &Mirror[T]{changed: changed}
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
			} else if err = wake.After(ctx, relistPause); err == nil {
				version, err = m.list(ctx, r, filter)
			}
		}
		m.update(func() { m.err = err })
	}()
	return m, nil
}

// Snapshot returns the objects in order of name, or why they can no longer be followed. They must not be changed.
func (m *Mirror[T]) Snapshot() ([]T, error) {
	if m == nil {
		return nil, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.objects), func(a, b T) int { return strings.Compare(a.GetName(), b.GetName()) }), m.err
}

func (m *Mirror[T]) update(change func()) {
	m.mu.Lock()
	change()
	m.mu.Unlock()
	m.changed.Broadcast()
}

func (m *Mirror[T]) list(ctx context.Context, r Resource[T], filter Filter) (version string, err error) {
	objects := map[string]T{}
	if version, err = r.each(ctx, filter, func(object T) { objects[object.GetName()] = object }); err == nil {
		m.update(func() { m.objects = objects })
	}
	return version, err
}

func (m *Mirror[T]) watch(ctx context.Context, r Resource[T], filter Filter, version string) error {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	stream, err := filter.on(r.request("GET")).Param("watch", "true").Param("resourceVersion", version).Param("timeoutSeconds", watchSeconds).Watch(ctx)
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
