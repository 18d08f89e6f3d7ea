package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
)

// ReplicaStatus is the state of a replica, or of a pool's worker.
type ReplicaStatus string

// The states of a replica. A replica that was removed without a failure has no record.
const (
	ReplicaProvisioning ReplicaStatus = "PROVISIONING"
	ReplicaStarting     ReplicaStatus = "STARTING"
	ReplicaReady        ReplicaStatus = "READY"
	ReplicaNotReady     ReplicaStatus = "NOT_READY"
	ReplicaShuttingDown ReplicaStatus = "SHUTTING_DOWN"
	ReplicaPreempted    ReplicaStatus = "PREEMPTED"

	ReplicaFailed             ReplicaStatus = "FAILED"
	ReplicaFailedInitialDelay ReplicaStatus = "FAILED_INITIAL_DELAY"
	ReplicaFailedProbing      ReplicaStatus = "FAILED_PROBING"
	ReplicaFailedProvision    ReplicaStatus = "FAILED_PROVISION"
	// ReplicaFailedCleanup is never stored. It is shown for a replica whose removal is being tried again.
	ReplicaFailedCleanup ReplicaStatus = "FAILED_CLEANUP"
)

// Failed reports whether it is one of the failures.
func (s ReplicaStatus) Failed() bool { return strings.HasPrefix(string(s), "FAILED") }

// Ended reports whether the replica will never serve again.
func (s ReplicaStatus) Ended() bool {
	return s.Failed() || s == ReplicaShuttingDown || s == ReplicaPreempted
}

// Replica is one cluster of a service or a pool. It is recorded before the cluster is made.
type Replica struct {
	Service string        `json:"-"`
	ID      int           `json:"-"`
	Cluster string        `json:"-"`
	Status  ReplicaStatus `json:"-"`
	// RemovalRequested means that someone has asked for its removal.
	RemovalRequested bool `json:"-"`

	Version  int       `json:"version"`
	Reason   string    `json:"reason,omitempty"`
	Spot     bool      `json:"spot,omitempty"`
	Launched time.Time `json:"launched"`

	Offer    provider.Offer `json:"offer,omitzero"`
	NumNodes int            `json:"num_nodes,omitempty"`
	// Address is where it listens, on its own network. Machine is set if others may share that.
	Address string `json:"address,omitempty"`
	Machine string `json:"machine,omitempty"`
	// JobID is the ID of the replica's job on its cluster. Started is when that job was submitted.
	JobID   int       `json:"job_id,omitempty"`
	Started time.Time `json:"started,omitzero"`

	// Removed means that its cluster is gone. Until then, CleanupError says why it is not.
	Removed      bool   `json:"removed,omitempty"`
	CleanupError string `json:"cleanup_error,omitempty"`
	// Gone is when it was removed, if that is known.
	Gone time.Time `json:"gone,omitzero"`
}

// SaveReplica writes all of a record except RemovalRequested.
func (s *Store) SaveReplica(ctx context.Context, r Replica) error {
	_, err := s.exec(ctx, "recording the replica",
		`INSERT INTO replicas (service, id, cluster, status, dismissed, details, last_log) VALUES ($1, $2, $3, $4, FALSE, $5, $6)
		ON CONFLICT (service, id) DO UPDATE SET status = $4, details = $5`, r.Service, r.ID, r.Cluster, string(r.Status), toJSON(r), []byte{})
	return err
}

// RequestReplicaRemoval asks for a replica's removal, or fails with ErrNotFound.
func (s *Store) RequestReplicaRemoval(ctx context.Context, service string, id int) error {
	return s.execOr(ctx, ErrNotFound, "recording the replica's removal",
		`UPDATE replicas SET dismissed = TRUE WHERE service = $1 AND id = $2`, service, id)
}

// RemoveReplica deletes a record.
func (s *Store) RemoveReplica(ctx context.Context, service string, id int) error {
	_, err := s.exec(ctx, "forgetting the replica", `DELETE FROM replicas WHERE service = $1 AND id = $2`, service, id)
	return err
}

// Replicas returns the replicas of a service or a pool, by ID.
func (s *Store) Replicas(ctx context.Context, service string) ([]Replica, error) {
	return collect(ctx, s, "listing replicas", func(rows *sql.Rows) (r Replica, err error) {
		var details []byte
		err = rows.Scan(&r.Service, &r.ID, &r.Cluster, &r.Status, &r.RemovalRequested, &details)
		if err == nil && json.Unmarshal(details, &r) != nil {
			err = fmt.Errorf("the record of replica %d is damaged", r.ID)
		}
		return r, err
	}, `SELECT service, id, cluster, status, dismissed, details FROM replicas WHERE service = $1 ORDER BY id`, service)
}

// SaveLastLog keeps the end of a failed replica's log.
func (s *Store) SaveLastLog(ctx context.Context, r Replica, log []byte) error {
	sealed, err := s.Seal("replica log", log)
	if err == nil {
		_, err = s.exec(ctx, "saving the replica's log", `UPDATE replicas SET last_log = $3 WHERE service = $1 AND id = $2`,
			r.Service, r.ID, sealed)
	}
	return err
}

// LastLog returns what SaveLastLog kept, or nothing.
func (s *Store) LastLog(ctx context.Context, r Replica) ([]byte, error) {
	sealed, err := one(ctx, s, "reading the replica's log", column[[]byte], `SELECT last_log FROM replicas WHERE service = $1 AND id = $2`,
		r.Service, r.ID)
	if err != nil || len(sealed) == 0 {
		return nil, err
	}
	return s.Unseal("replica log", sealed)
}
