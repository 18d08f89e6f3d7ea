package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"
)

// DirectLaunch is a launch that a command runs in its own process. A launch that a server runs is a Request instead.
type DirectLaunch struct {
	// ID is the name of the lease that the command holds.
	ID, Cluster, OwnerID string
}

const directLaunchPrefix = "launch/"

// WithDirectLaunch runs a launch, and lets other processes list and cancel it meanwhile.
func (s *Store) WithDirectLaunch(ctx context.Context, cluster, ownerID string, work func(ctx context.Context, id string) error) error {
	id := directLaunchPrefix + rand.Text() + "/" + ownerID
	return s.WithLease(ctx, id, cluster, func(ctx context.Context) error { return work(ctx, id) })
}

// DirectLaunches lists those that are under way, and forgets those whose command has died.
func (s *Store) DirectLaunches(ctx context.Context) ([]DirectLaunch, error) {
	// A command on another machine may only be suspended, and go on when its machine wakes.
	const longestSuspension = 7 * 24 * time.Hour
	var dead []string
	all, err := collect(ctx, s, "listing launches", func(rows *sql.Rows) (l DirectLaunch, err error) {
		var machine string
		var pid int
		var expires time.Time
		if err := rows.Scan(&l.ID, &l.Cluster, &machine, &pid, instant{&expires}); err != nil {
			return l, err
		}
		_, l.OwnerID, _ = strings.Cut(strings.TrimPrefix(l.ID, directLaunchPrefix), "/")
		if hasDied(machine, pid) || time.Since(expires) > longestSuspension {
			dead = append(dead, l.ID)
		}
		return l, nil
	}, `SELECT name, purpose, machine, pid, expires_at FROM leases WHERE name LIKE $1 AND NOT recalled`, directLaunchPrefix+"%")
	for _, id := range dead {
		_, _ = s.exec(ctx, "forgetting a launch", `DELETE FROM leases WHERE name = $1`, id) // the next listing tries again
	}
	return slices.DeleteFunc(all, func(l DirectLaunch) bool { return slices.Contains(dead, l.ID) }), err
}

// CancelDirectLaunch ends a launch with ErrLeaseRecalled.
func (s *Store) CancelDirectLaunch(ctx context.Context, l DirectLaunch) error {
	return s.RecallLease(ctx, l.ID, l.Cluster)
}

// CheckDirectLaunch returns ErrLeaseRecalled if the launch with that ID has been cancelled.
func (s *Store) CheckDirectLaunch(ctx context.Context, id string) error {
	recalled, err := one(ctx, s, "reading a lease", column[bool], `SELECT recalled FROM leases WHERE name = $1`, id)
	if recalled {
		return ErrLeaseRecalled
	} else if errors.Is(err, ErrNotFound) {
		return ErrLeaseLost
	}
	return err
}
