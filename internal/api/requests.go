package api

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/upload"
)

// How often a request is looked at when another server runs it, and when this one would say that it had changed.
const (
	pollRemote = 200 * time.Millisecond
	pollLocal  = 5 * time.Second
)

// Request is a slow operation that a server has accepted.
type Request struct {
	ID        string   `json:"id"`
	Operation string   `json:"operation"`
	UserID    string   `json:"user_id"`
	UserName  string   `json:"user_name"`
	Targets   []string `json:"targets,omitempty"`
	Status    string   `json:"status"`
	// Server is the one that runs it, and Attempts how many have started to.
	Server   string    `json:"server"`
	Attempts int       `json:"attempts"`
	Created  time.Time `json:"created"`
	Ended    time.Time `json:"ended,omitzero"`
}

func requestOf(r store.Request) Request {
	return Request{r.ID, r.Operation, r.UserID, r.UserName, r.Targets, string(r.Status), r.Server, r.Attempts, r.Created, r.Ended}
}

// SubmitsJob reports whether the request's result is a *Job on the cluster that it targets.
func (r Request) SubmitsJob() bool {
	return r.Operation == launchOperation || r.Operation == execOperation
}

// SubmitsManagedJobs reports whether the request's result is the IDs of managed jobs.
func (r Request) SubmitsManagedJobs() bool { return r.Operation == launchJobOperation }

// QueuedRequest is all that is needed to run a request, on any server.
type QueuedRequest struct {
	Origin  auth.Origin     `json:"origin"`
	Request json.RawMessage `json:"request"`
	Files   upload.Bundle   `json:"files,omitempty"`
}

// AcceptedError is how a call with Async set ends.
type AcceptedError struct{ RequestID string }

func (e *AcceptedError) Error() string { return "the request " + e.RequestID + " was accepted" }

// Outcome is how a request ended.
type Outcome struct {
	Result json.RawMessage `json:"result,omitempty"`
	Error  *errcode.Error  `json:"error,omitempty"`
}

// RequestsRequest picks the caller's requests, or for an admin everyone's.
type RequestsRequest struct {
	// Prefixes are the starts of IDs. They pick requests that have ended too.
	Prefixes []string `json:"prefixes,omitempty"`
	Ended    bool     `json:"ended,omitempty"`
	// Target is the name of what they act on.
	Target string `json:"target,omitempty"`
	// Limit is 0 for all.
	Limit int `json:"limit,omitempty"`
}

// Requests lists requests, newest first.
func (s *Service) Requests(ctx context.Context, call Call, req RequestsRequest, _ event.Sink) ([]Request, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	userID := call.Caller.ID
	if call.Needs(auth.Admin, "") == nil {
		userID = ""
	}
	all, err := state.Requests(ctx, userID, req.Ended || len(req.Prefixes) > 0)
	all = slices.DeleteFunc(all, func(r store.Request) bool {
		return req.Target != "" && !slices.Contains(r.Targets, req.Target) ||
			len(req.Prefixes) > 0 && !slices.ContainsFunc(req.Prefixes, func(prefix string) bool { return strings.HasPrefix(r.ID, prefix) })
	})
	if req.Limit > 0 {
		all = all[:min(len(all), req.Limit)]
	}
	return convertAll(all, requestOf), err
}

// OnRequest names a request by its whole ID.
type OnRequest struct {
	ID string `json:"id"`
}

// Targets implements Targeted.
func (r OnRequest) Targets() []auth.Target { return targets(auth.RequestKind, r.ID) }

// CancelRequest stops a request. A launch removes what it has made.
func (s *Service) CancelRequest(ctx context.Context, _ Call, req OnRequest, _ event.Sink) (None, error) {
	state, _, err := s.request(ctx, req.ID)
	if err == nil {
		err = state.CancelRequest(ctx, req.ID, "")
	}
	s.Cancellations.Broadcast()
	return None{}, err
}

// RequestLogRequest picks a request's events.
type RequestLogRequest struct {
	OnRequest
	// Follow waits for the request to end.
	Follow bool `json:"follow,omitempty"`
	// Tail is how many of the earlier events to start with; 0 means all.
	Tail int `json:"tail,omitempty"`
}

// RequestLog replays a request's events, and returns its outcome, which is empty if it has not ended.
func (s *Service) RequestLog(ctx context.Context, _ Call, req RequestLogRequest, events event.Sink) (outcome Outcome, err error) {
	for seen := 0; ; {
		poll, changed := pollRemote, (<-chan struct{})(nil)
		if signal, here := s.runningHere.Load(req.ID); here {
			poll, changed = pollLocal, signal.(*wake.Signal).Next()
		}
		// The state is read first, so that no event can come after the end.
		state, request, err := s.request(ctx, req.ID)
		if err != nil {
			return outcome, err
		}
		fresh, err := state.RequestEvents(ctx, req.ID, seen)
		if err != nil {
			return outcome, err
		}
		for i, e := range fresh {
			if seen > 0 || req.Tail <= 0 || i >= len(fresh)-req.Tail {
				events.Send(e)
			}
		}
		seen += len(fresh)
		if !request.Ended.IsZero() {
			payload, err := state.RequestPayload(ctx, req.ID)
			if err == nil {
				err = json.Unmarshal(payload, &outcome)
			}
			return outcome, err
		} else if !req.Follow {
			return outcome, nil
		}
		select {
		case <-changed:
		case <-time.After(poll):
		case <-ctx.Done():
			return outcome, context.Cause(ctx)
		}
	}
}

// AnnounceRequest spares those who follow a request that runs in this process from polling.
// Call changed whenever the store has something new about it, and left when it no longer runs here.
func (s *Service) AnnounceRequest(id string) (changed, left func()) {
	signal := &wake.Signal{}
	s.runningHere.Store(id, signal)
	return signal.Broadcast, func() {
		s.runningHere.Delete(id)
		signal.Broadcast()
	}
}

func (s *Service) request(ctx context.Context, id string) (*store.Store, store.Request, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, store.Request{}, err
	}
	request, err := state.Request(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		err = errcode.WithKind(errcode.NoSuchRequest,
			errcode.Errorf(errcode.NotFound, "there is no request %.80q; `aloft api status -a` lists those there are", id))
	} else if err != nil && ctx.Err() == nil {
		err = errcode.Errorf(errcode.Unavailable, "%v", err)
	}
	return state, request, err
}
