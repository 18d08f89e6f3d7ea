package gateway

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/google/uuid"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
)

type operation func(ctx context.Context, c *call) (json.RawMessage, error)

// operations maps a path to what answers it. One that hands a request to a server has the name of the server's operation.
func operations() map[string]operation {
	return map[string]operation{
		"tasks/check":      offline((*call).checkTasks),
		"resources/expand": offline((*call).expandResources),
		"names/check":      offline((*call).checkName),
		"tasks/offers":     direct((*call).offers),
		"tasks/optimize":   requested((*call).optimize),

		"requests/get":    direct((*call).getRequest),
		"requests/list":   direct((*call).listRequests),
		"requests/cancel": requested((*call).cancelRequests),

		"clusters/launch":    requested((*call).launch),
		"clusters/exec":      requested((*call).exec),
		"clusters/status":    requested((*call).status),
		"clusters/start":     requested((*call).start),
		"clusters/stop":      requested((*call).stop),
		"clusters/down":      requested((*call).down),
		"clusters/autostop":  requested((*call).autostop),
		"clusters/endpoints": requested((*call).endpoints),
		"clusters/costs":     requested((*call).costs),

		"queue/list":     requested((*call).queue),
		"queue/statuses": requested((*call).jobStatuses),
		"queue/cancel":   requested((*call).cancel),
		"queue/logs":     direct((*call).logs),
		"queue/download": direct((*call).downloadLogs),

		"jobs/launch":        requested((*call).launchJob),
		"jobs/queue":         requested((*call).managedJobs),
		"jobs/cancel":        requested((*call).cancelJobs),
		"jobs/retry":         requested((*call).retryJobs),
		"jobs/wait":          requested((*call).waitJobs),
		"jobs/watch":         direct((*call).watchJobs),
		"pools/describe":     direct((*call).describePool),
		"jobs/logs":          direct((*call).jobLogs),
		"jobs/download-logs": direct((*call).downloadJobLogs),
		"jobs/artifacts":     direct((*call).artifacts),
		"jobs/download":      direct((*call).downloadArtifacts),

		"services/apply":  requested((*call).applyService),
		"services/revise": requested((*call).reviseService),
		"services/down":   requested((*call).downServices),
		"services/status": requested((*call).services),
		"services/logs":   direct((*call).serviceLogs),
		"services/token":  direct((*call).serviceToken),

		"volumes/apply":  requested((*call).applyVolume),
		"volumes/list":   requested((*call).volumes),
		"volumes/delete": requested((*call).deleteVolumes),
		"storage/list":   requested((*call).buckets),
		"storage/delete": requested((*call).deleteBucket),

		"infra/check":    requested((*call).checkInfra),
		"infra/list":     requested((*call).configuredInfra),
		"infra/can-stop": direct((*call).checkStop),
		"config/get":     direct((*call).config),
		"server/info":    direct((*call).serverInfo),
		"server/start":   direct((*call).startServer),
		"server/url":     direct((*call).serverURL),
	}
}

// offline declares an operation that needs neither the config nor a server.
func offline[Req, Res any](method func(*call, context.Context, Req) (Res, error)) operation {
	return func(ctx context.Context, c *call) (json.RawMessage, error) {
		var req Req
		if err := decode(c.body.Request, &req); err != nil {
			return nil, refuse(err)
		}
		result, err := method(c, ctx, req)
		if err != nil {
			return nil, err
		}
		return json.Marshal(result)
	}
}

// direct declares an operation whose reply is its result.
func direct[Req, Res any](method func(*call, context.Context, Req) (Res, error)) operation {
	return func(ctx context.Context, c *call) (json.RawMessage, error) {
		if err := c.connect(); err != nil {
			return nil, refuse(err)
		}
		return offline(method)(ctx, c)
	}
}

// requested declares an operation whose reply is a request ID. The method either hands the work to a server, whose ID that is,
// or does it at once. Its result or its error then waits in a ticket.
func requested[Req, Res any](method func(*call, context.Context, Req) (Res, error)) operation {
	return func(ctx context.Context, c *call) (json.RawMessage, error) {
		result, err := direct(method)(ctx, c)
		id := uuid.NewString()
		c.ticket.Operation = c.operation
		accepted, isAccepted := errors.AsType[*api.AcceptedError](err)
		switch {
		case isAccepted:
			id, c.ticket.Events = accepted.RequestID, nil
		case err != nil && (ctx.Err() != nil || failsTheCall(err)):
			return nil, err
		case err != nil:
			c.ticket.Outcome = &api.Outcome{Error: errcode.Of(err)}
		case c.ticket.Wait == nil:
			c.ticket.Outcome = &api.Outcome{Result: result}
		}
		// A full disk must not stop a program from listing and removing its clusters. It gets the outcome with the ID.
		if err := c.gateway.tickets.save(id, &c.ticket); err != nil && c.ticket.Wait != nil {
			return nil, err
		}
		return json.Marshal(receipt{id, c.operation, c.ticket.Outcome})
	}
}

// receipt is the reply with a request's ID. It has the outcome if that is known, which spares the program a call.
type receipt struct {
	ID        string       `json:"id"`
	Operation string       `json:"operation"`
	Outcome   *api.Outcome `json:"outcome"`
}

// refusedError is a fault in a call's own arguments.
type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

func refuse(err error) error {
	if err == nil {
		return nil
	}
	return refusedError{err}
}

// failsTheCall reports whether SkyPilot would raise an error at the call, and not when the request's result is asked for.
func failsTheCall(err error) bool {
	return errors.As(err, new(refusedError)) || errcode.Is(err, errcode.Unauthenticated) ||
		errcode.IsKind(err, errcode.ServerUnreachable) || errcode.IsKind(err, errcode.RejectedByPolicy)
}
