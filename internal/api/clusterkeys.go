package api

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// keyCheckEvery is how soon a change made on another server, or in the config, is acted on.
	keyCheckEvery = 5 * time.Second
	// The pause after a failed rotation doubles from keyCheckEvery up to this.
	longestKeyRetry = time.Minute
)

// keyRotation is the daemon's latest attempt on one cluster.
type keyRotation struct {
	running bool
	pause   time.Duration
	next    time.Time
}

// rotateKeys replaces the keys of each cluster that someone has held and may no longer enter, and retries until its nodes have them.
func (s *Service) rotateKeys(ctx context.Context) error {
	state, err := s.Store(ctx)
	if err != nil {
		return err
	}
	var attempts sync.WaitGroup
	defer attempts.Wait()
	var mu sync.Mutex
	rotations := map[string]keyRotation{}
	for {
		changed := s.accessChanged.Next()
		due, err := s.dueRotations(ctx, state)
		if err != nil {
			return err
		}
		mu.Lock()
		for name, replace := range due {
			last := rotations[name]
			if last.running || time.Now().Before(last.next) {
				continue
			}
			rotations[name] = keyRotation{running: true}
			attempts.Go(func() {
				err := s.rotateClusterKeys(ctx, state, name, replace, last.pause == 0)
				mu.Lock()
				defer mu.Unlock()
				if delete(rotations, name); err != nil && !is[*store.HeldError](err) && !errors.Is(err, store.ErrNotFound) {
					pause := min(max(2*last.pause, keyCheckEvery), longestKeyRetry)
					rotations[name] = keyRotation{pause: pause, next: time.Now().Add(pause)}
				}
			})
		}
		mu.Unlock()
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-time.After(keyCheckEvery):
		}
	}
}

// dueRotations maps the name of each cluster that needs a rotation to whether its keys have yet to be replaced on record.
func (s *Service) dueRotations(ctx context.Context, state *store.Store) (map[string]bool, error) {
	due := map[string]bool{}
	if !s.isTeam() {
		return due, nil
	}
	pending, pendingErr := state.ClustersWithPendingKeys(ctx)
	for _, name := range pending {
		due[name] = false
	}
	holders, err := state.KeyHolders(ctx)
	for _, h := range holders {
		member := &Member{Role: Role(h.User.Role), Workspaces: workspacesOf(h.User, s.hosting.Config())}
		call := Call{Caller: Caller{ID: h.User.ID}, Member: member}
		if h.Revoked || h.User.Disabled || call.Needs(User, "") != nil || !call.Owns(h.OwnerID) || !call.Sees(h.Workspace) {
			due[h.Cluster] = true
		}
	}
	return due, errors.Join(pendingErr, err)
}

func (s *Service) rotateClusterKeys(ctx context.Context, state *store.Store, name string, replace, firstTry bool) error {
	c, err := state.Cluster(ctx, name)
	if err != nil {
		return err
	}
	owner := Call{Caller: Caller{ID: c.OwnerID, Name: c.OwnerName}, Config: s.hosting.Config(), Vars: s.hosting.Vars}
	m, err := s.manager(ctx, owner.in(c.Workspace))
	if err == nil {
		err = m.RotateKeys(ctx, name, replace)
	}
	if err != nil && firstTry && !is[*store.HeldError](err) && ctx.Err() == nil {
		text := "Replacing its keys failed, and is being retried: " + err.Error()
		_ = state.AddEvent(ctx, c, event.Event{Time: time.Now(), Kind: event.Warning, Text: text}) // history is not worth failing for
	}
	return err
}

// keyID differs between two clusters, and between two sets of one cluster's keys, so that clients know when to fetch a key again.
func keyID(c *store.Cluster, versions map[string]int) string {
	if versions[c.ID] == 0 {
		return c.ID
	}
	return hash(fmt.Sprint(c.ID, "/", versions[c.ID]))[:26]
}
