package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/server"
	"github.com/aloft-run/aloft/internal/session"
)

// getRequest sends a request's log. Its receipt has no outcome if the request goes on and is not followed.
// An empty ID is that of the latest request on the server.
func (c *call) getRequest(ctx context.Context, req api.RequestLogRequest) (receipt, error) {
	id, t, err := c.findRequest(ctx, req.ID)
	if err != nil {
		return receipt{}, err
	}
	req.ID = id
	if t.isOnServer() {
		outcome, err := c.followRequest(ctx, req, t)
		return receipt{id, t.Operation, outcome}, err
	}
	if t.Outcome == nil && req.Follow {
		if t.Outcome, err = c.runWait(ctx, id, t.Wait); err != nil {
			return receipt{}, err
		}
		_ = c.gateway.tickets.save(id, t) // or else the next to ask waits again
	}
	for i, e := range t.Events {
		if req.Tail <= 0 || i >= len(t.Events)-req.Tail {
			c.live.Send(e)
		}
	}
	return receipt{id, t.Operation, t.Outcome}, nil
}

// findRequest returns a request's whole ID and its ticket. It asks the servers about one that comes from a command or another machine.
func (c *call) findRequest(ctx context.Context, id string) (string, *ticket, error) {
	if t, err := c.gateway.tickets.load(id); t != nil || err != nil {
		return id, t, err
	}
	var found []api.Request
	var kinds []controller.Kind
	err := c.eachServer(ctx, func(kind controller.Kind, ops *api.Client) error {
		if len(found) > 0 {
			return nil
		}
		more, err := ops.Requests(ctx, c.Call, api.RequestsRequest{Prefixes: []string{id}}, nil)
		if id == "" {
			me, err := c.CallerID(ctx, c.Call)
			if err != nil {
				return err
			}
			more = slices.DeleteFunc(more, func(r api.Request) bool { return r.UserID != me })
		}
		found, kinds = more, append(kinds, kind)
		return err
	})
	switch {
	case len(found) == 0 && err != nil:
		return "", nil, err
	case len(found) == 0:
		return "", nil, noSuchRequestf("there is no request %.80q; an ID lasts a day", id)
	case len(found) > 1 && id != "":
		return "", nil, checkUnambiguous([]string{id}, found)
	}
	t := &ticket{Operation: found[0].Operation, Controller: kinds[len(kinds)-1]}
	if targets := found[0].Targets; len(targets) > 0 {
		t.Target = targets[0]
	}
	return found[0].ID, t, nil
}

// checkUnambiguous refuses the start of an ID that several requests share.
func checkUnambiguous(prefixes []string, found []api.Request) error {
	for _, prefix := range prefixes {
		starts := func(r api.Request) bool { return strings.HasPrefix(r.ID, prefix) }
		if first := slices.IndexFunc(found, starts); slices.ContainsFunc(found[first+1:], starts) {
			return noSuchRequestf("several requests start with %.80q; give the whole ID", prefix)
		}
	}
	return nil
}

func noSuchRequestf(format string, args ...any) error {
	return errcode.WithKind(errcode.NoSuchRequest, errcode.Errorf(errcode.NotFound, format, args...))
}

// eachServer visits the user's server, for which the kind is empty, and then their controllers that are running.
func (c *call) eachServer(ctx context.Context, visit func(controller.Kind, *api.Client) error) error {
	err := visit("", c.API)
	for _, kind := range []controller.Kind{controller.Jobs, controller.Serve} {
		placed, failure := c.Controller(ctx, c.Call, kind, controller.IfRunning)
		if placed != nil {
			failure = visit(kind, placed.Client)
		}
		err = errors.Join(err, failure)
	}
	return err
}

func (c *call) serverOf(ctx context.Context, t *ticket) (*session.Server, error) {
	if t.Controller == "" {
		return c.Background(ctx)
	}
	placed, err := c.Controller(ctx, c.Call, t.Controller, controller.StartIfStopped)
	if placed == nil && err == nil {
		err = noSuchRequestf("the request went to the %s controller, which is gone", t.Controller)
	}
	return placed, err
}

var errServerGone = errors.New("the private server keeps stopping; its log is under ~/.aloft/server")

// followRequest returns nil if the request has not ended. A private server that dies is started again, and takes the request over.
func (c *call) followRequest(ctx context.Context, req api.RequestLogRequest, t *ticket) (*api.Outcome, error) {
	var outcome api.Outcome
	var at *session.Server
	var last event.Event
	err := retry.Policy{Attempts: 4}.Do(ctx, func(attempt int) (err error) {
		if at, err = c.serverOf(ctx, t); err != nil {
			return err
		}
		endpoint, shownUntil := at.Endpoint, last.Time
		isPrivate := c.Remote == nil && at.Controller == ""
		ctx, stop := watching(ctx, func() error {
			if now, _ := server.Private(c.Vars).Find(); isPrivate && now.Endpoint != endpoint {
				return errServerGone
			}
			return nil
		})
		defer stop()
		outcome, err = at.RequestLog(ctx, c.Call, req, func(e event.Event) {
			if attempt == 1 || e.Time.After(shownUntil) {
				last = e
				c.live.Send(e)
			}
		})
		if isPrivate && (errors.Is(err, errServerGone) || errcode.IsKind(err, errcode.ServerUnreachable)) {
			return retry.Again(err)
		}
		return err
	})
	switch {
	case err != nil || outcome.Error == nil && outcome.Result == nil:
		return nil, err
	case outcome.Result == nil: // it has failed
		return &outcome, nil
	case t.Result == nil:
		result, err := c.complete(ctx, at, t, outcome.Result)
		if err != nil {
			return nil, err
		}
		t.Result, _ = json.Marshal(result)    // plain structs always encode
		_ = c.gateway.tickets.save(req.ID, t) // or else it is completed again
	}
	return &api.Outcome{Result: t.Result}, nil
}

// complete adds to a server's result what SkyPilot's has, such as a cluster's handle.
func (c *call) complete(ctx context.Context, at *session.Server, t *ticket, result json.RawMessage) (any, error) {
	switch t.Operation {
	case "clusters/launch", "clusters/exec", "clusters/start":
		return c.completeLaunch(ctx, t.Target, result)
	case "jobs/launch":
		return c.completeJobLaunch(result)
	case "services/apply":
		return c.completeService(ctx, at, result)
	}
	return nil, nil
}

func (c *call) listRequests(ctx context.Context, req api.RequestsRequest) ([]api.Request, error) {
	all := []api.Request{}
	err := c.eachServer(ctx, func(_ controller.Kind, ops *api.Client) error {
		more, err := ops.Requests(ctx, c.Call, req, nil)
		all = append(all, more...)
		return err
	})
	slices.SortStableFunc(all, func(a, b api.Request) int { return b.Created.Compare(a.Created) })
	if req.Limit > 0 {
		all = all[:min(len(all), req.Limit)]
	}
	return all, err
}

type cancelRequestsRequest struct {
	// IDs is nil for all the unfinished requests of the caller, or of everyone.
	IDs      []string `json:"ids"`
	AllUsers bool     `json:"all_users"`
}

func (c *call) cancelRequests(ctx context.Context, req cancelRequestsRequest) ([]string, error) {
	cancelled := []string{}
	if slices.Contains(req.IDs, "") {
		return nil, refuse(invalidf("a request's ID cannot be empty"))
	} else if req.IDs != nil && len(req.IDs) == 0 {
		return cancelled, nil
	}
	for _, id := range req.IDs {
		if t, _ := c.gateway.tickets.load(id); t != nil && t.Wait != nil && t.Outcome == nil {
			t.Outcome = &api.Outcome{Error: &errcode.Error{Code: errcode.Cancelled, Message: "the request was cancelled"}}
			if err := c.gateway.tickets.save(id, t); err != nil {
				return nil, err
			}
			cancelled = append(cancelled, id)
		}
	}
	me, err := c.CallerID(ctx, c.Call)
	if err != nil {
		return nil, err
	}
	err = c.eachServer(ctx, func(kind controller.Kind, ops *api.Client) error {
		found, err := ops.Requests(ctx, c.Call, api.RequestsRequest{Prefixes: req.IDs}, nil)
		if err == nil {
			err = checkUnambiguous(req.IDs, found)
		}
		for _, r := range found {
			isPicked := req.IDs != nil || req.AllUsers || r.UserID == me || kind != ""
			if err == nil && isPicked && r.Ended.IsZero() {
				_, err = ops.CancelRequest(ctx, c.Call, api.OnRequest{ID: r.ID}, nil)
				cancelled = append(cancelled, r.ID)
			}
		}
		return err
	})
	return cancelled, err
}
