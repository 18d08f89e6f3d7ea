package store

import (
	"context"
	"database/sql"
	"math"
	"time"
)

// AuditEntry is one thing that someone did, or was refused.
type AuditEntry struct {
	Time      time.Time
	UserID    string
	UserName  string
	Address   string
	Action    string
	Targets   string
	Workspace string
	RequestID string
	// Outcome is accepted, done, failed or refused.
	Outcome string
	Detail  string
}

// AddAuditEntry adds to the trail, from which nothing is removed.
func (s *Store) AddAuditEntry(ctx context.Context, e AuditEntry) error {
	_, err := s.exec(ctx, "writing the audit trail", `INSERT INTO audit
		(at_nanos, user_id, user_name, address, action, targets, workspace, request_id, outcome, detail)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`,
		e.Time.UnixNano(), e.UserID, e.UserName, e.Address, e.Action, e.Targets, e.Workspace, e.RequestID, e.Outcome, e.Detail)
	return err
}

// AuditTrail returns the latest entries before a time, newest first. The zero time and the empty name pick all.
func (s *Store) AuditTrail(ctx context.Context, userName string, before time.Time, limit int) ([]AuditEntry, error) {
	end := int64(math.MaxInt64)
	if !before.IsZero() {
		end = before.UnixNano()
	}
	return collect(ctx, s, "reading the audit trail", func(rows *sql.Rows) (e AuditEntry, err error) {
		var at int64
		err = rows.Scan(&at, &e.UserID, &e.UserName, &e.Address, &e.Action, &e.Targets, &e.Workspace, &e.RequestID, &e.Outcome, &e.Detail)
		e.Time = time.Unix(0, at)
		return e, err
	}, `SELECT at_nanos, user_id, user_name, address, action, targets, workspace, request_id, outcome, detail FROM audit
		WHERE $1 IN ('', user_name) AND at_nanos < $2 ORDER BY at_nanos DESC LIMIT $3`, userName, end, limit)
}
