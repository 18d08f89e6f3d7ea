package store

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
)

// RequestStatus is the state of a request.
type RequestStatus string

// The states of a request, which are SkyPilot's.
const (
	RequestPending   RequestStatus = "PENDING"
	RequestRunning   RequestStatus = "RUNNING"
	RequestSucceeded RequestStatus = "SUCCEEDED"
	RequestFailed    RequestStatus = "FAILED"
	RequestCancelled RequestStatus = "CANCELLED"
)

// Request is a slow operation that a server has accepted.
type Request struct {
	ID        string
	Operation string
	UserID    string
	UserName  string
	Targets   []string
	Status    RequestStatus
	// Server is the one that runs it, and Attempts how many have started to.
	Server   string
	Attempts int
	Created  time.Time
	Ended    time.Time
}

const selectRequests = `SELECT id, operation, user_id, user_name, targets, status, server, attempts, created_at, ended_at FROM requests`

func scanRequest(rows *sql.Rows) (r Request, err error) {
	var targets []byte
	err = rows.Scan(&r.ID, &r.Operation, &r.UserID, &r.UserName, &targets, &r.Status, &r.Server, &r.Attempts, instant{&r.Created},
		instant{&r.Ended})
	if err == nil {
		err = json.Unmarshal(targets, &r.Targets)
	}
	return r, err
}

// AddRequest writes a pending request, or returns ErrTaken if its ID is known.
func (s *Store) AddRequest(ctx context.Context, r Request, payload []byte) error {
	sealed, err := s.Seal("request/"+r.ID, payload)
	if err != nil {
		return err
	}
	return s.execOr(ctx, ErrTaken, "recording the request", `INSERT INTO requests
		(id, operation, user_id, user_name, targets, status, server, attempts, cancelled, created_at, ended_at, payload)
		VALUES ($1, $2, $3, $4, $5, $6, $7, 0, FALSE, $8, 0, $9) ON CONFLICT (id) DO NOTHING`,
		r.ID, r.Operation, r.UserID, r.UserName, toJSON(r.Targets), string(RequestPending), r.Server, millis(r.Created), sealed)
}

// Request returns one request, or ErrNotFound.
func (s *Store) Request(ctx context.Context, id string) (Request, error) {
	return one(ctx, s, "reading the request", scanRequest, selectRequests+` WHERE id = $1`, id)
}

// RequestPayload returns what AddRequest was given, or after that what EndRequest was.
func (s *Store) RequestPayload(ctx context.Context, id string) ([]byte, error) {
	sealed, err := one(ctx, s, "reading the request", column[[]byte], `SELECT payload FROM requests WHERE id = $1`, id)
	if err != nil {
		return nil, err
	}
	return s.Unseal("request/"+id, sealed)
}

// Requests lists those of a user, or for "" of all, newest first.
func (s *Store) Requests(ctx context.Context, userID string, endedToo bool) ([]Request, error) {
	query := selectRequests + ` WHERE $1 IN ('', user_id)`
	if !endedToo {
		query += ` AND ended_at = 0`
	}
	return collect(ctx, s, "listing requests", scanRequest, query+` ORDER BY created_at DESC, id`, userID)
}

// OpenRequests counts a user's requests that have not ended.
func (s *Store) OpenRequests(ctx context.Context, userID string) (int, error) {
	return one(ctx, s, "counting requests", column[int], `SELECT COUNT(*) FROM requests WHERE ended_at = 0 AND user_id = $1`, userID)
}

// StartRequest counts an attempt. It returns ErrNotFound if the request is no longer that server's to run.
func (s *Store) StartRequest(ctx context.Context, id, server string) error {
	return s.execOr(ctx, ErrNotFound, "starting the request", `UPDATE requests SET status = $3, attempts = attempts + 1
		WHERE id = $1 AND server = $2 AND ended_at = 0 AND NOT cancelled`, id, server, string(RequestRunning))
}

// EndRequest replaces a request's payload with its outcome, unless another server has taken it over.
func (s *Store) EndRequest(ctx context.Context, id, server string, status RequestStatus, outcome []byte) error {
	sealed, err := s.Seal("request/"+id, outcome)
	if err == nil {
		_, err = s.exec(ctx, "recording the request's end", `UPDATE requests SET status = $3, ended_at = $4, payload = $5
			WHERE id = $1 AND server = $2 AND ended_at = 0`, id, server, string(status), time.Now().UnixMilli(), sealed)
	}
	return err
}

// CancelledError is why a request was cancelled.
type CancelledError struct{ Cause string }

func (e *CancelledError) Error() string { return cmp.Or(e.Cause, "the request was cancelled") }

// ErrorCode implements errcode.Coder.
func (*CancelledError) ErrorCode() errcode.Code { return errcode.Cancelled }

// CancelRequest asks whichever server runs a request to stop. The cause may be empty.
func (s *Store) CancelRequest(ctx context.Context, id, cause string) error {
	_, err := s.exec(ctx, "cancelling the request", `UPDATE requests SET cancelled = TRUE, cancel_cause = $2
		WHERE id = $1 AND ended_at = 0 AND NOT cancelled`, id, cause)
	return err
}

// CheckRequest returns a *CancelledError if a request has been cancelled.
func (s *Store) CheckRequest(ctx context.Context, id string) error {
	causes, err := collect(ctx, s, "reading the request", column[string],
		`SELECT cancel_cause FROM requests WHERE id = $1 AND cancelled`, id)
	if len(causes) > 0 {
		return &CancelledError{causes[0]}
	}
	return err
}

// CancelledRequests lists the IDs of the requests that a server has been asked to stop.
func (s *Store) CancelledRequests(ctx context.Context, server string) ([]string, error) {
	return collect(ctx, s, "listing cancelled requests", column[string],
		`SELECT id FROM requests WHERE ended_at = 0 AND cancelled AND server = $1`, server)
}

// ServerPurpose is the purpose with which a server holds its own lease. It differs from oldServerPurpose.
const ServerPurpose = "API server"

// ServerLease names the lease that a server holds for as long as it lives.
func ServerLease(server string) string { return "server/" + server }

// IsServerAlive reports whether a server still holds its lease.
func (s *Store) IsServerAlive(ctx context.Context, server string) (bool, error) {
	alive, err := collect(ctx, s, "reading a lease", func(rows *sql.Rows) (bool, error) {
		var machine string
		var pid int
		err := rows.Scan(&machine, &pid)
		return err == nil && !hasDied(machine, pid), err
	}, `SELECT machine, pid FROM leases WHERE name = $1 AND expires_at >= $2`, ServerLease(server), time.Now().UnixMilli())
	return len(alive) > 0 && alive[0], err
}

// BusyServers lists the servers that have requests which have not ended.
func (s *Store) BusyServers(ctx context.Context) ([]string, error) {
	return collect(ctx, s, "listing servers", column[string], `SELECT DISTINCT server FROM requests WHERE ended_at = 0`)
}

// MoveRequests gives one server's unfinished requests to another, and returns them.
func (s *Store) MoveRequests(ctx context.Context, from, to string) ([]Request, error) {
	moved, err := collect(ctx, s, "listing requests", scanRequest, selectRequests+` WHERE ended_at = 0 AND server = $1 ORDER BY created_at`,
		from)
	if err == nil {
		_, err = s.exec(ctx, "taking over requests", `UPDATE requests SET server = $2, status = $3 WHERE ended_at = 0 AND server = $1`,
			from, to, string(RequestPending))
	}
	return moved, err
}

// AddRequestEvent adds to a request's events, which are numbered from 1. Calls for one request must take turns.
func (s *Store) AddRequestEvent(ctx context.Context, id string, e event.Event) error {
	_, err := s.exec(ctx, "recording an event", `INSERT INTO request_events (request_id, seq, event)
		VALUES ($1, (SELECT COALESCE(MAX(seq), 0) + 1 FROM request_events WHERE request_id = $1), $2)`, id, toJSON(e))
	return err
}

// RequestEvents returns a request's events but for the first so many.
func (s *Store) RequestEvents(ctx context.Context, id string, after int) ([]event.Event, error) {
	return collect(ctx, s, "reading the request's events", func(rows *sql.Rows) (e event.Event, err error) {
		var text sql.RawBytes
		if err = rows.Scan(&text); err == nil {
			err = json.Unmarshal(text, &e)
		}
		return e, err
	}, `SELECT event FROM request_events WHERE request_id = $1 AND seq > $2 ORDER BY seq`, id, after)
}

// PruneRequests forgets the requests that ended before a time.
func (s *Store) PruneRequests(ctx context.Context, before time.Time) error {
	const old = `FROM requests WHERE ended_at BETWEEN 1 AND $1`
	_, err := s.exec(ctx, "pruning requests", `DELETE FROM request_events WHERE request_id IN (SELECT id `+old+`)`, before.UnixMilli())
	if err == nil {
		_, err = s.exec(ctx, "pruning requests", `DELETE `+old, before.UnixMilli())
	}
	return err
}
