package store

import (
	"context"
	"database/sql"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
)

// eventRetention is how long a cluster's history is kept.
const eventRetention = 30 * 24 * time.Hour

// AddEvent adds to a cluster's history.
func (s *Store) AddEvent(ctx context.Context, c *Cluster, e event.Event) error {
	_, err := s.exec(ctx, "recording an event", `INSERT INTO cluster_events (cluster_name, cluster_id, at_nanos, kind, text, owner_id)
		VALUES ($1, $2, $3, $4, $5, $6)`, c.Name, c.ID, e.Time.UnixNano(), string(e.Kind), e.Text, c.OwnerID)
	return err
}

// Events returns, oldest first, the history of the latest cluster that had the name.
func (s *Store) Events(ctx context.Context, name string) ([]event.Event, error) {
	scan := func(rows *sql.Rows) (e event.Event, err error) {
		var at int64
		err = rows.Scan(&at, &e.Kind, &e.Text)
		e.Time = time.Unix(0, at)
		return e, err
	}
	return collect(ctx, s, "reading the cluster's history", scan, `SELECT at_nanos, kind, text FROM cluster_events
		WHERE cluster_name = $1 AND kind <> '`+failureKind+`' AND cluster_id = (
			SELECT cluster_id FROM cluster_events WHERE cluster_name = $1 ORDER BY at_nanos DESC LIMIT 1)
		ORDER BY at_nanos`, name)
}

// EventsOwner returns the ID of the owner of the cluster whose history Events returns, or ErrNotFound.
func (s *Store) EventsOwner(ctx context.Context, name string) (string, error) {
	return one(ctx, s, "reading the cluster's history", column[string],
		`SELECT owner_id FROM cluster_events WHERE cluster_name = $1 ORDER BY at_nanos DESC LIMIT 1`, name)
}

// PruneEvents forgets history that is past its retention.
func (s *Store) PruneEvents(ctx context.Context) error {
	_, err := s.exec(ctx, "pruning old events", `DELETE FROM cluster_events WHERE at_nanos < $1`, time.Now().Add(-eventRetention).UnixNano())
	return err
}

// failureKind marks the row that ends the history of a cluster which went against its owner's wish. It is not an event.
const failureKind = "failure"

// Failure is a cluster that is gone because its launch failed or its nodes were lost.
type Failure struct {
	Name, OwnerID string
	// OwnerName is empty but on a server.
	OwnerName string
	Time      time.Time
	Reason    string
}

// AddFailure ends a cluster's history with the reason why the cluster failed.
func (s *Store) AddFailure(ctx context.Context, c *Cluster, reason string) error {
	return s.AddEvent(ctx, c, event.Event{Time: time.Now(), Kind: failureKind, Text: reason})
}

// Failures lists an owner's latest failures since a time, or for "" everyone's. A failure is left out once its name is used again.
func (s *Store) Failures(ctx context.Context, ownerID string, since time.Time, limit int) ([]Failure, error) {
	return collect(ctx, s, "listing failed clusters", func(rows *sql.Rows) (f Failure, err error) {
		var at int64
		err = rows.Scan(&f.Name, &f.OwnerID, &f.OwnerName, &at, &f.Reason)
		f.Time = time.Unix(0, at)
		return f, err
	}, `SELECT cluster_name, owner_id, COALESCE((SELECT name FROM users WHERE id = e.owner_id), ''), at_nanos, text FROM cluster_events e
		WHERE at_nanos > $2 AND kind = '`+failureKind+`' AND $1 IN ('', owner_id)
			AND NOT EXISTS (SELECT 1 FROM clusters WHERE name = e.cluster_name)
			AND NOT EXISTS (SELECT 1 FROM cluster_events WHERE cluster_name = e.cluster_name AND at_nanos > e.at_nanos)
		ORDER BY at_nanos DESC LIMIT $3`, ownerID, since.UnixNano(), limit)
}
