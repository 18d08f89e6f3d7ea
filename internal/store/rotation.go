package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
)

// A rotation of the secret key has four steps, and can be repeated from any of them:
//
//  1. Every live server says in server_keys that it has the new key.
//  2. One transaction seals keyCheck with the new key, and lists the previous key in retiring_keys.
//  3. Every live server says that it seals with the new key.
//  4. All that is sealed is sealed again, until a pass finds nothing left. Then retiring_keys is emptied.
//
// A server that starts in between must open keyCheck and have each retiring key, so it can read everything.

const (
	// keyPoll is how soon a server learns of a rotation.
	keyPoll   = time.Second
	maxPasses = 10
)

// FollowKey keeps a server sealing with the key that the others seal with, and tells them which keys it has, until ctx ends.
func (s *Store) FollowKey(ctx context.Context, server string) error {
	for told := ""; ; {
		keys, err := s.refreshKeyring(ctx)
		if err == nil && keys.sealing.name != told {
			told = keys.sealing.name
			err = s.execAll(ctx, "recording the server's keys",
				statement(`DELETE FROM server_keys WHERE lease = $1 OR lease NOT IN (SELECT name FROM leases)`, ServerLease(server)),
				statement(`INSERT INTO server_keys (lease, offered, sealing) VALUES ($1, $2, $3)`, ServerLease(server), keys.offered(), told))
		}
		if err == nil {
			err = wake.After(ctx, keyPoll)
		}
		if err != nil {
			return err
		}
	}
}

// Rotation is what RotateKey did.
type Rotation struct {
	// Resealed counts the values and chunks that now have the new key, and Unreadable those that no key opens.
	Resealed, Unreadable int
	// KeyFile is the file that has the new key. It is empty if the key was given.
	KeyFile string
}

// RotateKey seals everything with the newest key, beside any number of servers. If the key is kept in a file, it first makes a new one.
// It waits for patience for each server to follow.
func (s *Store) RotateKey(ctx context.Context, patience time.Duration, events event.Sink) (Rotation, error) {
	if err := errors.Join(s.CheckRoom(), s.CheckKey(ctx)); err != nil {
		return Rotation{}, err
	}
	keys, err := s.refreshKeyring(ctx)
	if err != nil {
		return Rotation{}, err
	} else if !keys.inFile && len(keys.all) == 1 {
		return Rotation{}, errcode.Errorf(errcode.Invalid,
			"there is no new key; restart each server with a new key in %s and the present one in %s", SecretKeyVar, PreviousKeyVar)
	}
	if err := s.awaitServers(ctx, patience, events, "offered", keys.offered(), "does not have the new key"); err != nil {
		return Rotation{}, err
	}
	if keys, err = s.switchKey(ctx, keys); err != nil {
		return Rotation{}, err
	}
	r := &resealer{Store: s, keys: keys}
	if keys.inFile {
		r.KeyFile = s.keySource.path()
	}
	// A later pass finds what was sealed just before the switch, and written after the pass before had gone by.
	for passes, before := 0, -1; passes < 2 || r.Resealed > before; passes++ {
		if passes == maxPasses {
			return r.Rotation, errors.New("another process keeps encrypting with the previous key; let it end, and run this again")
		}
		if err := s.awaitServers(ctx, patience, events, "sealing", keys.sealing.name, "still uses the previous key"); err != nil {
			return r.Rotation, err
		}
		before, r.Unreadable = r.Resealed, 0
		if err := r.pass(ctx, events); err != nil {
			return r.Rotation, err
		}
		events = nil
	}
	_, err = s.exec(ctx, "finishing the rotation", `DELETE FROM retiring_keys WHERE name <> $1`, keys.sealing.name)
	return r.Rotation, err
}

// switchKey makes the newest key the one with which all servers seal, and returns the keys as they then are.
func (s *Store) switchKey(ctx context.Context, keys *keyring) (*keyring, error) {
	retiring, err := s.retiringKeys(ctx)
	if err == nil && keys.inFile && (len(retiring) == 0 || len(keys.all) == 1) {
		if _, err = s.keySource.addToFile(true); err == nil {
			keys, err = s.reloadKeyring()
		}
	}
	if err != nil {
		return nil, err
	}
	newest, previous := keys.all[0], keys.all[1]
	err = s.execAll(ctx, "switching to the new key",
		statement(`INSERT INTO retiring_keys (name) VALUES ($1) ON CONFLICT DO NOTHING`, previous.name),
		statement(`UPDATE secrets SET value = $2 WHERE name = $1`, keyCheck, encodeSealed(newest.seal("secret/"+keyCheck, nil))))
	if err != nil {
		return nil, err
	}
	return s.refreshKeyring(ctx)
}

func (s *Store) retiringKeys(ctx context.Context) ([]string, error) {
	return collect(ctx, s, "looking for an unfinished rotation", column[string], `SELECT name FROM retiring_keys`)
}

// awaitServers waits until a column of server_keys has a value for every live server.
func (s *Store) awaitServers(ctx context.Context, patience time.Duration, events event.Sink, field, want, otherwise string) error {
	for began := time.Now(); ; {
		behind, err := collect(ctx, s, "listing servers", func(rows *sql.Rows) (string, error) {
			var machine string
			var pid int
			if err := rows.Scan(&machine, &pid); err != nil || hasDied(machine, pid) {
				return "", err
			}
			host, _, _ := strings.Cut(machine, " ")
			return fmt.Sprintf("process %d on %s", pid, host), nil
		}, `SELECT machine, pid FROM leases LEFT JOIN server_keys ON lease = name
			WHERE name LIKE $1 AND expires_at >= $2 AND COALESCE(`+field+`, '') <> $3`, ServerLease("%"), time.Now().UnixMilli(), want)
		if behind = slices.DeleteFunc(behind, func(server string) bool { return server == "" }); len(behind) == 0 || err != nil {
			return err
		} else if time.Since(began) > patience {
			return errcode.Errorf(errcode.Invalid, "a server (%s) %s; restart it with the same keys as the others, and run this again",
				behind[0], otherwise)
		} else if time.Since(began) > 3*keyPoll {
			events.Notef("A server (%s) %s. Waiting for up to %s, in case it is stopping.", behind[0], otherwise, patience)
			events = nil
		}
		if err := wake.After(ctx, keyPoll/10); err != nil {
			return err
		}
	}
}
