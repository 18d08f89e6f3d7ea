package store

import (
	"context"
	"database/sql"
	"time"
)

// SoldOut is a launch for which a cloud had no machines.
type SoldOut struct {
	// Offer names the zone and the kind of machine.
	Offer string
	Nodes int
	At    time.Time
}

// AddSoldOut records a launch, in place of an earlier one of its offer, and forgets those from before a time.
func (s *Store) AddSoldOut(ctx context.Context, failed SoldOut, forgetBefore time.Time) error {
	return s.execAll(ctx, "recording what is sold out",
		statement(`DELETE FROM sold_out WHERE found_at < $1`, forgetBefore.UnixMilli()),
		statement(`INSERT INTO sold_out (offer, nodes, found_at) VALUES ($1, $2, $3)
			ON CONFLICT (offer) DO UPDATE SET nodes = excluded.nodes, found_at = excluded.found_at`,
			failed.Offer, failed.Nodes, failed.At.UnixMilli()))
}

// SoldOutSince lists the launches that have been recorded since a time.
func (s *Store) SoldOutSince(ctx context.Context, since time.Time) ([]SoldOut, error) {
	return collect(ctx, s, "reading what is sold out", func(rows *sql.Rows) (failed SoldOut, err error) {
		err = rows.Scan(&failed.Offer, &failed.Nodes, instant{&failed.At})
		return failed, err
	}, `SELECT offer, nodes, found_at FROM sold_out WHERE found_at >= $1`, since.UnixMilli())
}
