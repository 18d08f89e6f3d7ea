package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

var errNoRoom = errors.New("the disk is full")

// IsFull reports whether an error means that the database's disk takes no more writes.
func IsFull(err error) bool {
	if cause, ok := errors.AsType[*sqlite.Error](err); ok {
		code := cause.Code() & 0xff // the rest is detail
		return code == codes.SQLITE_FULL || code == codes.SQLITE_IOERR || code == codes.SQLITE_CANTOPEN
	}
	const postgresDiskFull = "53100"
	cause, ok := errors.AsType[*pgconn.PgError](err)
	return ok && cause.Code == postgresDiskFull || errors.Is(err, errNoRoom)
}

// CheckRoom refuses new work on a full disk, so that the reserve is left for ending the work that there is.
func (s *Store) CheckRoom() error {
	if s.reserve == nil {
		return nil
	}
	if s.reserve.spare() <= 0 {
		return fmt.Errorf("%w, so aloft starts nothing new; free some space for %s", errNoRoom, s.reserve.dir)
	}
	s.reserve.fill()
	return nil
}

// maxWriters keeps a flood of writes from crowding out the renewal of leases, as a connection goes to any of those that wait for it.
const maxWriters = 12

// write is writeNow, in its turn.
func (s *Store) write(ctx context.Context, attempt func() error) error {
	select {
	case s.writers <- struct{}{}:
		defer func() { <-s.writers }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return s.writeNow(ctx, attempt)
}

// writeNow runs a statement or a transaction, and makes room and runs it again if SQLite's disk is full.
func (s *Store) writeNow(ctx context.Context, attempt func() error) error {
	const releases = 3
	err := attempt()
	for i := 0; i <= releases && s.reserve != nil && IsFull(err); i++ {
		if i > 0 && !s.reserve.release() {
			break
		}
		// After a checkpoint, the write-ahead log starts over in the room that it has.
		_, _ = s.db.ExecContext(ctx, `PRAGMA wal_checkpoint(PASSIVE)`) // the next attempt shows whether it helped
		err = attempt()
	}
	return err
}

type bestEffortKey struct{}

// BestEffort returns a context in which a write that a full disk refuses is skipped, and work goes on without its lease.
// It is for removing machines, which must never wait for a record. Skipped is called for each such write.
func BestEffort(ctx context.Context, skipped func()) context.Context {
	return context.WithValue(ctx, bestEffortKey{}, skipped)
}

// skips reports whether a write that ended with err is to count as done.
func skips(ctx context.Context, err error) bool {
	skipped, _ := ctx.Value(bestEffortKey{}).(func())
	if skipped == nil || !IsFull(err) {
		return false
	}
	skipped()
	return true
}
