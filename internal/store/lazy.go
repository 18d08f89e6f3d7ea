package store

import (
	"context"
	"fmt"
	"sync"
)

// Lazy opens a store when it is first needed, since many commands need none.
type Lazy struct {
	mu      sync.Mutex
	options Options
	store   *Store
}

// Configure changes the options with which the store will be opened. It has no effect on one that is open.
func (l *Lazy) Configure(change func(*Options)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.options)
}

// Open returns the store.
func (l *Lazy) Open(ctx context.Context) (*Store, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.store == nil {
		opened, err := Connect(ctx, l.options)
		if err != nil {
			return nil, fmt.Errorf("reading aloft's state: %w", err)
		}
		l.store = opened
	}
	return l.store, nil
}

// Close closes the store, if it was opened.
func (l *Lazy) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.store == nil {
		return nil
	}
	return l.store.Close()
}
