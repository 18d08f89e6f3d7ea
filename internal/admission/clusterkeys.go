package admission

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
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

// RotateKeys replaces the keys of each cluster that someone has held and may no longer enter, and retries until its nodes have them.
func (a *Admitter) RotateKeys(ctx context.Context) error {
	state, err := a.Accounts.State.Open(ctx)
	if err != nil {
		return err
	}
	var attempts sync.WaitGroup
	defer attempts.Wait()
	var mu sync.Mutex
	rotations := map[string]keyRotation{}
	for {
		changed := a.Accounts.Changed.Next()
		due, err := a.dueRotations(ctx, state)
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
				err := a.rotateClusterKeys(ctx, state, name, replace, last.pause == 0)
				mu.Lock()
				defer mu.Unlock()
				delete(rotations, name)
				if err != nil && !isHeld(err) && !errors.Is(err, store.ErrNotFound) {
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
func (a *Admitter) dueRotations(ctx context.Context, state *store.Store) (map[string]bool, error) {
	due := map[string]bool{}
	if !a.Accounts.IsTeam() {
		return due, nil
	}
	pending, pendingErr := state.ClustersWithPendingKeys(ctx)
	for _, name := range pending {
		due[name] = false
	}
	holders, err := state.KeyHolders(ctx)
	for _, h := range holders {
		call := auth.Call{Caller: auth.Caller{ID: h.User.ID}, Member: auth.MemberOf(h.User, a.Accounts.Hosting.Config())}
		if h.Revoked || h.User.Disabled || call.Needs(auth.User, "") != nil || !call.Owns(h.OwnerID) || !call.Sees(h.Workspace) {
			due[h.Cluster] = true
		}
	}
	return due, errors.Join(pendingErr, err)
}

func (a *Admitter) rotateClusterKeys(ctx context.Context, state *store.Store, name string, replace, firstTry bool) error {
	c, err := state.Cluster(ctx, name)
	if err != nil {
		return err
	}
	m, err := a.Manager(ctx, a.SystemCall(auth.Caller{ID: c.OwnerID, Name: c.OwnerName}, c.Workspace))
	if err == nil {
		err = m.RotateKeys(ctx, name, replace)
	}
	if err != nil && firstTry && !isHeld(err) && ctx.Err() == nil {
		text := "Replacing its keys failed, and is being retried: " + err.Error()
		_ = state.AddEvent(ctx, c, event.Event{Time: time.Now(), Kind: event.Warning, Text: text}) // history is not worth failing for
	}
	return err
}

func isHeld(err error) bool {
	_, held := errors.AsType[*store.HeldError](err)
	return held
}
