package store

import (
	"context"
	"database/sql"
	"time"

	"github.com/aloft-run/aloft/internal/deadline"
)

// SightingsLife is how long sightings are kept.
const SightingsLife = 14 * 24 * time.Hour

// Started is the outcome of a sighting that only says how long a start took.
const Started deadline.Outcome = "started"

// Sighting is something that a job with a deadline has learnt of an option.
type Sighting struct {
	deadline.Sighting
	// Startup is the time from the launch until the job's run script began, if the outcome is Started.
	Startup time.Duration
}

// AddSighting records a sighting, in place of one that is alike and about as recent. It forgets the owner's oldest.
func (s *Store) AddSighting(ctx context.Context, ownerID string, seen Sighting) error {
	at := seen.At.UnixMilli()
	return s.execAll(ctx, "recording what a launch has shown",
		statement(`DELETE FROM sightings WHERE owner_id = $1 AND seen_at < $2`, ownerID, at-SightingsLife.Milliseconds()),
		statement(`INSERT INTO sightings (owner_id, offer, outcome, slot, seen_at, startup_ms) VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (owner_id, offer, outcome, slot) DO UPDATE SET seen_at = excluded.seen_at, startup_ms = excluded.startup_ms`,
			ownerID, seen.Key, string(seen.Outcome), at/deadline.TryEvery.Milliseconds(), at, seen.Startup.Milliseconds()))
}

// Sightings lists an owner's sightings from a time on, oldest first.
func (s *Store) Sightings(ctx context.Context, ownerID string, since time.Time) ([]Sighting, error) {
	return collect(ctx, s, "reading what launches have shown", func(rows *sql.Rows) (seen Sighting, err error) {
		var startup int64
		err = rows.Scan(&seen.Key, &seen.Outcome, instant{&seen.At}, &startup)
		seen.Startup = time.Duration(startup) * time.Millisecond
		return seen, err
	}, `SELECT offer, outcome, seen_at, startup_ms FROM sightings WHERE owner_id = $1 AND seen_at >= $2 ORDER BY seen_at, outcome`,
		ownerID, millis(since))
}
