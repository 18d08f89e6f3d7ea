package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
)

// leaseTerm is how long a lease outlives a holder on another machine. One on
// this machine is taken over as soon as its process is gone.
const leaseTerm = 30 * time.Second

// renewEvery is also how soon a holder hears of a recall.
const renewEvery = time.Second

const deleteLease = `DELETE FROM leases WHERE name = $1 AND holder = $2`

// HeldError means that another operation has the lease.
type HeldError struct {
	Purpose string
	PID     int
}

func (e *HeldError) Error() string { return fmt.Sprintf("%s (process %d)", e.Purpose, e.PID) }

// ErrLeaseLost ends the work of a holder that was suspended for longer than its lease.
var ErrLeaseLost = errors.New("another operation took over the cluster while this one was suspended")

// ErrLeaseRecalled ends the work of a holder that was asked to stop.
var ErrLeaseRecalled = errors.New("it was stopped, because the cluster is being taken down or stopped")

// RecallLease asks the holder of a lease to stop, if it holds it for that purpose.
func (s *Store) RecallLease(ctx context.Context, name, purpose string) error {
	_, err := s.exec(ctx, "recalling a lease", `UPDATE leases SET recalled = TRUE WHERE name = $1 AND purpose = $2 AND NOT recalled`,
		name, purpose)
	return err
}

// WithLease runs work while holding the named lease, or returns a *HeldError.
func (s *Store) WithLease(ctx context.Context, name, purpose string, work func(context.Context) error) error {
	holder := rand.Text()
	if err := s.takeLease(ctx, name, holder, purpose); skips(ctx, err) {
		return work(ctx)
	} else if err != nil {
		return err
	}
	// Work that is interrupted may still clean up, so the lease is kept until it returns.
	keeping, stopKeeping := context.WithCancel(context.WithoutCancel(ctx))
	working, stopWorking := context.WithCancelCause(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.keepLease(keeping, name, holder, stopWorking)
	}()
	defer func() {
		stopWorking(nil)
		stopKeeping()
		<-stopped
		// If this fails the lease lapses by itself.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseTerm)
		defer cancel()
		_, _ = s.exec(ctx, "releasing a lease", deleteLease, name, holder)
	}()
	err := work(context.WithValue(working, leaseKey{}, heldLease{name, holder}))
	// A call that the lease has interrupted says only that it was cancelled.
	if cause := context.Cause(working); cause != nil && ctx.Err() == nil && errors.Is(err, context.Canceled) && !errors.Is(err, cause) {
		return fmt.Errorf("%w (%w)", cause, err)
	}
	return err
}

type (
	leaseKey  struct{}
	heldLease struct{ name, holder string }
)

// LeaseFence returns a check that fails with ErrLeaseLost once another holder has the innermost lease that ctx came from.
// A holder that was suspended learns that from its context only a moment after it wakes, and may act first.
func (s *Store) LeaseFence(ctx context.Context) func(context.Context) error {
	lease, held := ctx.Value(leaseKey{}).(heldLease)
	if !held {
		return nil
	}
	return func(ctx context.Context) error {
		var holder string
		err := s.db.QueryRowContext(ctx, `SELECT holder FROM leases WHERE name = $1`, lease.name).Scan(&holder)
		if errors.Is(err, sql.ErrNoRows) || err == nil && holder != lease.holder {
			return ErrLeaseLost
		}
		return err
	}
}

// keepLease renews a lease until ctx ends. A holder that cannot reach the database for a whole term must assume that it has lost it.
func (s *Store) keepLease(ctx context.Context, name, holder string, stopWorking func(error)) {
	for renewed := time.Now(); wake.After(ctx, renewEvery) == nil; {
		var recalled bool
		now := time.Now()
		bounded, cancel := context.WithTimeout(ctx, leaseTerm/3)
		err := s.writeNow(bounded, func() error {
			return s.db.QueryRowContext(bounded, `UPDATE leases SET expires_at = $3 WHERE name = $1 AND holder = $2 RETURNING recalled`,
				name, holder, now.Add(leaseTerm).UnixMilli()).Scan(&recalled)
		})
		cancel()
		switch {
		case IsFull(err):
			renewed = now // the row is still this holder's, and nobody can write another
		case errors.Is(err, sql.ErrNoRows), err != nil && time.Since(renewed) > leaseTerm:
			stopWorking(ErrLeaseLost)
			return
		case err == nil:
			renewed = now
			if recalled {
				stopWorking(ErrLeaseRecalled)
			}
		}
	}
}

func (s *Store) takeLease(ctx context.Context, name, holder, purpose string) error {
	for machine := thisMachine(); ; {
		now := time.Now()
		rows, err := s.execStrictly(ctx, "taking a lease", `INSERT INTO leases (name, holder, machine, pid, purpose, expires_at)
			VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (name) DO UPDATE
			SET holder = $2, machine = $3, pid = $4, purpose = $5, recalled = FALSE, expires_at = $6 WHERE leases.expires_at < $7`,
			name, holder, machine, os.Getpid(), purpose, now.Add(leaseTerm).UnixMilli(), now.UnixMilli())
		if err != nil || rows > 0 {
			return err
		}

		var held HeldError
		var other, otherMachine string
		err = s.db.QueryRowContext(ctx, `SELECT holder, machine, pid, purpose FROM leases WHERE name = $1`, name).
			Scan(&other, &otherMachine, &held.PID, &held.Purpose)
		switch {
		case errors.Is(err, sql.ErrNoRows):
			continue
		case err != nil:
			return fmt.Errorf("reading a lease: %w", err)
		case !hasDied(otherMachine, held.PID):
			return &held
		}
		if _, err := s.execStrictly(ctx, "clearing a dead holder's lease", deleteLease, name, other); err != nil {
			return err
		}
	}
}

// hasDied reports whether a holder is known to be gone, which only its own machine can tell.
func hasDied(machine string, pid int) bool {
	return machine == thisMachine() && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
}

// thisMachine names the space in which process IDs mean what they do here.
func thisMachine() string {
	host, _ := os.Hostname()
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return host + " " + namespace
}
