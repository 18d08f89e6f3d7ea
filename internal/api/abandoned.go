package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/store"
)

// CleanUpAfter removes the machines that a dead server's attempt at a launch left, once the request has failed for good.
// The next attempt would have removed them, but it was cancelled or refused before it got that far.
func (s *Service) CleanUpAfter(ctx context.Context, request store.Request, events event.Sink) error {
	if request.Operation != launchOperation || len(request.Targets) != 1 {
		return nil
	}
	state, err := s.Store(ctx)
	if err != nil {
		return err
	}
	c, err := state.Cluster(ctx, request.Targets[0])
	if errors.Is(err, store.ErrNotFound) || err == nil && c.EverUp {
		return nil
	} else if err != nil {
		return err
	}
	var queued QueuedRequest
	payload, err := state.RequestPayload(ctx, request.ID)
	if err = errors.Join(err, json.Unmarshal(payload, &queued)); err != nil {
		return err
	}
	call, err := s.Accounts.Resolve(ctx, queued.Origin)
	m, err := s.Admitter.CleanupManager(ctx, Caller{ID: request.UserID, Name: request.UserName}, c.Workspace, call, err)
	if err != nil {
		return err
	}
	// The lease of a dead server on another machine may not have lapsed yet, and a refresh holds one briefly.
	_ = retry.Policy{Pause: time.Second, Limit: time.Minute}.Do(ctx, func(int) error { // the last attempt's error is the one that counts
		err = m.RemoveAbandoned(ctx, c.Name, events)
		return retry.If(is[*store.HeldError](err), err)
	})
	if err != nil && !is[*store.HeldError](err) { // what holds it for this long is a later launch, which cleans up itself
		return fmt.Errorf("%s may have machines left; run `aloft down %[1]s`: %w", c.Name, err)
	}
	return nil
}
