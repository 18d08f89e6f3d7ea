package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/balancer"
)

// Service is a service, or a pool of workers.
type Service struct {
	Name string
	Pool bool
	// ServerOwner is the user whose own server runs the service. It is empty for a service of a team's servers.
	ServerOwner string
	OwnerID     string
	OwnerName   string
	Workspace   string
	Created     time.Time
	// Version is the latest one.
	Version int
	// Closing means that it is to be removed, and with Purge even if its clusters cannot be.
	Closing, Purge bool
	// Port is the endpoint's. It is 0 until the controller has picked one.
	Port     int
	Progress Progress
}

// Progress is the state that a service's controller reports, and needs again after a restart.
type Progress struct {
	// Seen is the latest version that the controller has read. Active is the version of which it launches replicas.
	Seen   int `json:"seen"`
	Active int `json:"active"`
	Wanted int `json:"wanted"`
	// LastReplica is the highest ID that has been used.
	LastReplica int       `json:"last_replica"`
	ReadySince  time.Time `json:"ready_since,omitzero"`
	TLS         bool      `json:"tls,omitempty"`
	// Problem says why the service does not have the replicas that it should.
	Problem string           `json:"problem,omitempty"`
	Totals  balancer.Traffic `json:"totals,omitzero"`
	Lost    LostReplicas     `json:"lost,omitzero"`
	// Proven is the latest version that has passed its canary, or needed none.
	Proven int    `json:"proven,omitempty"`
	Canary Canary `json:"trial,omitzero"`
}

// IsProven reports whether a version may be gone back to without a canary.
func (p *Progress) IsProven(version int) bool { return p.Proven == 0 || version <= p.Proven }

// Canary is the comparison of a new version's errors with those of the version that it is to replace.
type Canary struct {
	Version int `json:"version"`
	// Began is zero until the new version gets requests.
	Began time.Time `json:"began,omitzero"`
	// Shared means that both versions get requests. New and Old then count only the times in which both did.
	Shared bool             `json:"shared,omitempty"`
	New    balancer.Answers `json:"new"`
	Old    balancer.Answers `json:"old"`
	// Alone is what made the new version suspect while it had all the requests.
	Alone balancer.Answers `json:"alone,omitzero"`
	// Crashes counts the new version's replicas that failed while the old version served on.
	Crashes int `json:"crashes,omitempty"`
}

// LostReplicas counts the replicas of an earlier version that were lost during an update and have no replacement yet.
type LostReplicas struct {
	Version int `json:"version"`
	Count   int `json:"count"`
}

// AddService writes a new record, with no version yet, or fails with ErrTaken.
func (s *Store) AddService(ctx context.Context, v Service) error {
	if err := s.CheckRoom(); err != nil {
		return err
	}
	return s.execOr(ctx, ErrTaken, "recording the service", `INSERT INTO services
		(name, pool, keeper, owner_id, owner_name, workspace, created_at, closing, purge, port, progress)
		VALUES ($1, $2, $3, $4, $5, $6, $7, FALSE, FALSE, 0, '{}') ON CONFLICT DO NOTHING`,
		v.Name, v.Pool, v.ServerOwner, v.OwnerID, v.OwnerName, v.Workspace, millis(v.Created))
}

// SaveProgress records a service's port and progress. Only the service's controller calls it.
func (s *Store) SaveProgress(ctx context.Context, name string, port int, p Progress) error {
	_, err := s.exec(ctx, "recording the service's state", `UPDATE services SET port = $2, progress = $3 WHERE name = $1`,
		name, port, toJSON(p))
	return err
}

// CloseService asks for a service's removal.
func (s *Store) CloseService(ctx context.Context, name string, purge bool) error {
	_, err := s.exec(ctx, "recording the service's removal", `UPDATE services SET closing = TRUE, purge = purge OR $2 WHERE name = $1`,
		name, purge)
	return err
}

// RemoveService deletes all that is known of a service. Its own record goes last, so this can be repeated.
func (s *Store) RemoveService(ctx context.Context, name string) error {
	for _, table := range []string{"replicas", "service_versions", "service_lines", "service_traffic"} {
		if _, err := s.exec(ctx, "forgetting the service", `DELETE FROM `+table+` WHERE service = $1`, name); err != nil {
			return err
		}
	}
	_, err := s.exec(ctx, "forgetting the service", `DELETE FROM services WHERE name = $1`, name)
	return err
}

const selectServices = `SELECT name, pool, keeper, owner_id, owner_name, workspace, created_at,
	(SELECT COALESCE(MAX(version), 0) FROM service_versions WHERE service = name), closing, purge, port, progress FROM services`

// Service returns one record, or ErrNotFound.
func (s *Store) Service(ctx context.Context, name string) (Service, error) {
	return one(ctx, s, "reading the service's record", scanService, selectServices+` WHERE name = $1`, name)
}

// Services returns every service and pool, by name.
func (s *Store) Services(ctx context.Context) ([]Service, error) {
	return collect(ctx, s, "listing services", scanService, selectServices+` ORDER BY name`)
}

func scanService(rows *sql.Rows) (v Service, err error) {
	var progress []byte
	err = rows.Scan(&v.Name, &v.Pool, &v.ServerOwner, &v.OwnerID, &v.OwnerName, &v.Workspace, instant{&v.Created}, &v.Version, &v.Closing,
		&v.Purge, &v.Port, &progress)
	if err == nil && json.Unmarshal(progress, &v.Progress) != nil {
		err = fmt.Errorf("the record of %s is damaged", v.Name)
	}
	return v, err
}

// ServiceVersion is one of the tasks that a service has been given.
type ServiceVersion struct {
	Number  int
	Created time.Time
	// Spec is sealed in the store.
	Spec      []byte
	EverReady bool
	// Failure says why the controller abandoned the version, before any replica was ready or in its canary.
	Failure string
}

// Worked reports whether the version has had a ready replica, and was not rolled back.
func (v ServiceVersion) Worked() bool { return v.EverReady && v.Failure == "" }

// RolledBack reports whether the version failed its canary.
func (v ServiceVersion) RolledBack() bool { return v.EverReady && v.Failure != "" }

// AddServiceVersion writes the version after the latest, and returns its number.
func (s *Store) AddServiceVersion(ctx context.Context, name string, spec []byte) (int, error) {
	sealed, err := s.sealWork("service", spec)
	for err == nil {
		var service Service
		var rows int64
		if service, err = s.Service(ctx, name); err == nil {
			rows, err = s.exec(ctx, "recording the version", `INSERT INTO service_versions (service, version, created_at, spec, ever_ready, failure)
				VALUES ($1, $2, $3, $4, FALSE, '') ON CONFLICT DO NOTHING`, name, service.Version+1, millis(time.Now()), sealed)
		}
		if rows > 0 {
			return service.Version + 1, nil
		}
	}
	return 0, err
}

// SaveVersionOutcome records whether a version has had a ready replica, and why it failed.
func (s *Store) SaveVersionOutcome(ctx context.Context, name string, v ServiceVersion) error {
	_, err := s.exec(ctx, "recording the version's outcome",
		`UPDATE service_versions SET ever_ready = $3, failure = $4 WHERE service = $1 AND version = $2`,
		name, v.Number, v.EverReady, v.Failure)
	return err
}

// ServiceVersions returns the versions after a number, oldest first.
func (s *Store) ServiceVersions(ctx context.Context, name string, after int) ([]ServiceVersion, error) {
	return collect(ctx, s, "reading the service's versions", func(rows *sql.Rows) (v ServiceVersion, err error) {
		if err = rows.Scan(&v.Number, instant{&v.Created}, &v.Spec, &v.EverReady, &v.Failure); err == nil {
			v.Spec, err = s.Unseal("service", v.Spec)
		}
		return v, err
	}, `SELECT version, created_at, spec, ever_ready, failure FROM service_versions WHERE service = $1 AND version > $2 ORDER BY version`,
		name, after)
}
