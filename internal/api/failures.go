package api

import (
	"context"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	failuresListedFor = 24 * time.Hour
	maxFailures       = 100
)

// ClusterFailure is a cluster that is gone because its launch failed or its nodes were lost.
type ClusterFailure struct {
	Name   string    `json:"name"`
	Owner  Caller    `json:"owner"`
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
}

// Failures lists the caller's failures of the last day, or for an admin everyone's, latest first.
func (s *Service) Failures(ctx context.Context, call Call, _ None, _ event.Sink) ([]ClusterFailure, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	ownerID := call.Caller.ID
	if call.Needs(auth.Admin, "") == nil {
		ownerID = ""
	}
	failures, err := state.Failures(ctx, ownerID, time.Now().Add(-failuresListedFor), maxFailures)
	return convertAll(failures, func(f store.Failure) ClusterFailure {
		return ClusterFailure{Name: f.Name, Owner: Caller{ID: f.OwnerID, Name: f.OwnerName}, Time: f.Time, Reason: f.Reason}
	}), err
}
