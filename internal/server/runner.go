package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	maxOpenRequests = 1000 // for each user
	// maxAttempts keeps a request that kills its server from killing them all.
	maxAttempts = 3
	// cleanupTime is how long an interrupted request gets to remove what it has made.
	cleanupTime    = 25 * time.Second
	superviseEvery = time.Second
	// progressEvery thins out the byte counts that are kept of a transfer.
	progressEvery = 250 * time.Millisecond
)

var errHandOver = errors.New("the server is stopping, and the request starts again on the next")

// runner runs slow operations apart from the connections that ask for them.
type runner struct {
	*Server
	// kind starts the IDs of the servers that can do this one's work. A user's own may share its database with a team's.
	kind, id string

	mu      sync.Mutex
	cancels map[string]context.CancelCauseFunc
	closed  bool
	ended   wake.Signal
}

func newRunner(s *Server) *runner {
	kind := "team-"
	if s.SingleUser {
		kind = "user-" + s.owner.ID + "-"
	}
	return &runner{Server: s, kind: kind, id: kind + strings.ToLower(rand.Text()[:8]), cancels: map[string]context.CancelCauseFunc{}}
}

// submit accepts a request, unless its ID says that it already has been.
func (r *runner) submit(ctx context.Context, id string, op *api.Operation, in api.Invocation, o api.QueuedRequest) error {
	caller := in.Call.Caller
	if known, err := r.state.Request(ctx, id); err == nil && known.UserID == caller.ID && known.Operation == op.Name {
		return nil
	} else if err == nil {
		return &errcode.Error{Code: errcode.Invalid, Message: "another request has that ID; make up a new one for each"}
	}
	authorised := in
	var err error
	if authorised.Call, err = r.Service.Authorise(ctx, op, in); err != nil {
		return err
	}
	authorised.Events = nil // a client counts events, and is sent again only those on record
	if err := r.Service.Supersede(ctx, authorised); err != nil {
		return err
	}
	if open, err := r.state.OpenRequests(ctx, caller.ID); err != nil {
		return err
	} else if open >= maxOpenRequests {
		return &errcode.Error{
			Code: errcode.Busy, Message: fmt.Sprintf("you are at the limit of %d unfinished requests; `aloft api status` lists them",
				maxOpenRequests),
		}
	}

	// From here on, a client that leaves must not leave half a request.
	ctx = context.WithoutCancel(ctx)
	in.Call.RequestID = id
	payload, _ := json.Marshal(o) // it was just decoded
	err = r.Service.AuditAccepted(ctx, op, in)
	if err == nil && len(o.Files) > 0 {
		_, err = r.Service.Uploads.Keep(ctx, caller, holder(id), nil, in.Files)
	}
	if err == nil {
		request := store.Request{
			ID: id, Operation: op.Name, UserID: caller.ID, UserName: caller.Name, Targets: in.TargetNames(), Server: r.id, Created: time.Now(),
		}
		if err = r.state.AddRequest(ctx, request, payload); err == nil {
			r.start(ctx, request)
		}
	}
	if errors.Is(err, store.ErrTaken) { // it was sent twice at once
		return nil
	} else if err != nil {
		_ = r.Service.Uploads.Release(ctx, holder(id))
	}
	return err
}

func holder(requestID string) string { return "request/" + requestID }

func (r *runner) start(ctx context.Context, request store.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return // it stays on record, for the next server
	}
	ctx, r.cancels[request.ID] = context.WithCancelCause(context.WithoutCancel(ctx))
	changed, left := r.Service.AnnounceRequest(request.ID)
	go func() {
		events := r.recorder(ctx, request.ID, changed)
		result, err := r.attempt(ctx, request, events)
		if cause := context.Cause(ctx); err == nil || !errors.Is(cause, errHandOver) && !errors.Is(cause, store.ErrLeaseLost) {
			if err != nil && request.Attempts > 0 {
				err = errors.Join(err, r.Service.CleanUpAfter(context.WithoutCancel(ctx), request, events))
			}
			r.end(ctx, request, result, err)
		}
		left()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.cancels[request.ID](nil)
		delete(r.cancels, request.ID)
		r.ended.Broadcast()
	}()
}

func (r *runner) attempt(ctx context.Context, request store.Request, events event.Sink) (result any, err error) {
	defer func() {
		if fault := recover(); fault != nil {
			r.Log.Error("a request panicked", "id", request.ID, "fault", fault, "stack", string(debug.Stack()))
			err = errors.New("aloft has a bug, which the server's log describes")
		}
	}()
	operations := api.Operations()
	i := slices.IndexFunc(operations, func(op *api.Operation) bool { return op.Name == request.Operation })
	switch {
	case i < 0:
		return nil, fmt.Errorf("the server that took over has no operation %s", request.Operation)
	case request.Attempts >= maxAttempts:
		return nil, fmt.Errorf("%d servers in turn stopped while they ran it; `aloft status` shows what is left", maxAttempts)
	}
	leave, err := r.heavy.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	if r.draining.Load() {
		r.cancel(request.ID, errHandOver)
		return nil, errHandOver
	}
	if err := r.state.StartRequest(ctx, request.ID, r.id); errors.Is(err, store.ErrNotFound) {
		return nil, r.cancelCause(ctx, request.ID)
	} else if err != nil {
		return nil, err
	}
	if request.Attempts > 0 {
		events.Notef("The server that ran this has stopped, so another starts it again.")
	}
	in, err := r.invocation(ctx, operations[i], request.ID)
	if err != nil {
		return nil, err
	}
	in.Events = events
	return in.Result, r.Service.Invoke(ctx, operations[i], in)
}

func (r *runner) invocation(ctx context.Context, op *api.Operation, id string) (api.Invocation, error) {
	in := op.NewInvocation()
	payload, err := r.state.RequestPayload(ctx, id)
	if err != nil {
		return in, err
	}
	var o api.QueuedRequest
	if err := errors.Join(json.Unmarshal(payload, &o), json.Unmarshal(o.Request, in.Request)); err != nil {
		return in, fmt.Errorf("reading the request: %w", err)
	}
	if in.Call, err = r.Service.Accounts.Resolve(ctx, o.Origin); err != nil {
		return in, err
	}
	in.Call.RequestID = id
	in.Files, err = r.Service.Uploads.Open(ctx, in.Call.Caller, o.Files)
	return in, err
}

// recorder keeps a request's events, for whoever follows it now or later.
func (r *runner) recorder(ctx context.Context, id string, changed func()) event.Sink {
	ctx = context.WithoutCancel(ctx)
	var mu sync.Mutex
	var last event.Event
	return func(e event.Event) {
		mu.Lock()
		defer mu.Unlock()
		if e.Kind == event.Progress && last.Kind == event.Progress && e.Text == last.Text &&
			(e.Text != "" || e.Time.Sub(last.Time) < progressEvery) {
			return
		}
		last = e
		_ = r.state.AddRequestEvent(ctx, id, e) // progress is not worth failing for
		changed()
	}
}

func (r *runner) end(ctx context.Context, request store.Request, result any, failure error) {
	var outcome api.Outcome
	if failure == nil {
		outcome.Result, failure = json.Marshal(result)
	}
	status := store.RequestSucceeded
	if failure != nil {
		status, outcome.Error = store.RequestFailed, errcode.Of(failure)
		if r.wasCancelled(ctx, request.ID) {
			status, outcome.Error.Code = store.RequestCancelled, errcode.Cancelled
		}
	}
	r.metrics.requests.WithLabelValues(request.Operation, string(status)).Inc()
	r.Log.Info("request ended", "id", request.ID, "operation", request.Operation, "user", request.UserName, "status", status)
	payload, _ := json.Marshal(outcome) // its result was just encoded
	// If the database stays away for longer than this, the server's lease lapses and another repeats the request.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_ = retry.Policy{Pause: time.Second}.Do(ctx, func(int) error {
		return retry.Again(r.state.EndRequest(ctx, request.ID, r.id, status, payload))
	})
	if err := r.Service.Uploads.Release(ctx, holder(request.ID)); err != nil {
		r.Log.Error("a request's uploads stay", "id", request.ID, "error", err)
	}
}

// wasCancelled asks the store, as a launch may hear of a down through its lease before this server does.
func (r *runner) wasCancelled(ctx context.Context, id string) bool {
	bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTime)
	defer cancel()
	return errcode.Is(context.Cause(ctx), errcode.Cancelled) || errcode.Is(r.state.CheckRequest(bounded, id), errcode.Cancelled)
}

// cancelCause is for a request that is known to be cancelled.
func (r *runner) cancelCause(ctx context.Context, id string) error {
	cause, _ := errors.AsType[*store.CancelledError](r.state.CheckRequest(ctx, id))
	return cmp.Or(cause, &store.CancelledError{})
}

// cancel ends one request, or for "" all.
func (r *runner) cancel(id string, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for other, cancel := range r.cancels {
		if id == "" || id == other {
			cancel(cause)
		}
	}
}

func (r *runner) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.cancels)
}

// supervise passes cancellations on until alive ends, and until working does, takes over from servers that have stopped.
func (r *runner) supervise(working, alive context.Context) {
	for {
		asked := r.Service.Cancellations.Next()
		if r.count() > 0 {
			cancelled, _ := r.state.CancelledRequests(alive, r.id) // the next round tries again
			for _, id := range cancelled {
				r.cancel(id, r.cancelCause(alive, id))
			}
		}
		servers, _ := r.state.BusyServers(working)
		for _, other := range servers {
			if other != r.id && strings.HasPrefix(other, r.kind) {
				// This fails for as long as the other lives.
				_ = r.state.WithLease(working, store.ServerLease(other), "takeover", func(ctx context.Context) error {
					return r.takeOver(ctx, other)
				})
			}
		}
		select {
		case <-alive.Done():
			return
		case <-asked:
		case <-time.After(superviseEvery):
		}
	}
}

func (r *runner) takeOver(ctx context.Context, other string) error {
	requests, err := r.state.MoveRequests(ctx, other, r.id)
	if err != nil {
		return err
	}
	r.Log.Info("taking over", "from", other, "requests", len(requests))
	for _, request := range requests {
		r.start(ctx, request)
	}
	return nil
}

// drain lets running requests finish for a while, and then interrupts them. Those stay on record, and the next server repeats them.
func (r *runner) drain(alive context.Context, grace time.Duration) {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.awaitNone(alive, grace)
	if alive.Err() != nil {
		r.cancel("", store.ErrLeaseLost) // with which a launch leaves its cluster to whoever has taken over
	}
	r.cancel("", errHandOver)
	r.awaitNone(context.WithoutCancel(alive), cleanupTime)
}

func (r *runner) awaitNone(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for ended := r.ended.Next(); r.count() > 0 && ctx.Err() == nil; ended = r.ended.Next() {
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
}
