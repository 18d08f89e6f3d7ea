package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
)

// Volume is the record of a named volume. It is written before anything is created.
type Volume struct {
	provider.Volume
	OwnerID   string
	OwnerName string
	Workspace string
	Created   time.Time
	// LastUse is when a cluster last mounted it or gave it up, and is zero if none has.
	LastUse time.Time
}

// AddVolume writes a new record.
func (s *Store) AddVolume(ctx context.Context, v Volume) error {
	_, err := s.exec(ctx, "recording the volume", `INSERT INTO volumes
		(name, owner_id, owner_name, workspace, created_at, last_use_at, volume) VALUES ($1, $2, $3, $4, $5, 0, $6)`,
		v.Name, v.OwnerID, v.OwnerName, v.Workspace, v.Created.UnixMilli(), toJSON(v.Volume))
	return err
}

// RecordVolumeUse records that a launch has asked for a volume.
func (s *Store) RecordVolumeUse(ctx context.Context, name string) error {
	_, err := s.exec(ctx, "recording the volume's use", `UPDATE volumes SET last_use_at = $2 WHERE name = $1`, name, time.Now().UnixMilli())
	return err
}

// RemoveVolume deletes a record.
func (s *Store) RemoveVolume(ctx context.Context, name string) error {
	_, err := s.exec(ctx, "removing the volume's record", `DELETE FROM volumes WHERE name = $1`, name)
	return err
}

// Volume returns one record, or ErrNotFound.
func (s *Store) Volume(ctx context.Context, name string) (Volume, error) {
	return first(collect(ctx, s, "reading the volume's record", scanVolume, selectVolumes+` WHERE name = $1`, name))
}

// Volumes returns every record, by name.
func (s *Store) Volumes(ctx context.Context) ([]Volume, error) {
	return collect(ctx, s, "listing volumes", scanVolume, selectVolumes+` ORDER BY name`)
}

const selectVolumes = `SELECT name, owner_id, owner_name, workspace, created_at, last_use_at, volume FROM volumes`

func scanVolume(rows *sql.Rows) (v Volume, err error) {
	var created, used int64
	var text []byte
	if err := rows.Scan(&v.Name, &v.OwnerID, &v.OwnerName, &v.Workspace, &created, &used, &text); err != nil {
		return v, err
	}
	v.Created = time.UnixMilli(created)
	if used > 0 {
		v.LastUse = time.UnixMilli(used)
	}
	if err := json.Unmarshal(text, &v.Volume); err != nil {
		return v, fmt.Errorf("the record of %s is damaged: %w", v.Name, err)
	}
	return v, nil
}

// first is the one row of a query by key, or ErrNotFound.
func first[T any](found []T, err error) (one T, _ error) {
	if err != nil {
		return one, err
	}
	if len(found) == 0 {
		return one, ErrNotFound
	}
	return found[0], nil
}
