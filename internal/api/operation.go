package api

import (
	"context"
	"io"
	"reflect"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// Effect is what an operation does to the world, which decides how a server runs it.
type Effect int

// The effects.
const (
	// Reads changes nothing, so it may be repeated. It ends when its caller leaves.
	Reads Effect = iota
	// Writes is quick, and is audited. Its request and result are not kept, so they may be secret.
	Writes
	// LongRunning is slow, and is audited. A server queues it, carries on when its caller leaves,
	// and runs it again from the start if it dies, so it must be safe to repeat.
	LongRunning
)

// None is the request or the result of an operation that has none.
type None struct{}

// The three shapes of an operation.
type (
	// Func is a plain operation.
	Func[Req, Res any] func(ctx context.Context, call Call, req Req, events event.Sink) (Res, error)
	// FilesFunc reads the caller's files.
	FilesFunc[Req Uploading, Res any] func(ctx context.Context, call Call, req Req, files Files, events event.Sink) (Res, error)
	// StreamFunc writes bytes, such as a log.
	StreamFunc[Req, Res any] func(ctx context.Context, call Call, req Req, w io.Writer, events event.Sink) (Res, error)
)

// Resumable is the request of a stream that can start part of the way through.
// Any other stream that is cut is read again, and what was delivered is passed over.
type Resumable interface{ Advance(bytes int64) }

// Pinner is the output of a stream that may be cut.
type Pinner interface{ Pin(request any) }

// pin is called before a stream's first byte by an operation whose request, such
// as one for "the latest job", may mean other bytes later. It gives one that does not.
// An operation may pin again later, with a request for the bytes that follow.
func pin(w io.Writer, request any) {
	if output, ok := w.(Pinner); ok {
		output.Pin(request)
	}
}

// Spec is what must be said about an operation beyond its types.
type Spec struct {
	// Name is its path under /api/v1.
	Name string
	// Role is the least that may call it on a team server.
	Role    auth.Role
	Effect  Effect
	Summary string
}

// IsQueued reports whether a server makes a request of a call, given whether its caller would rather not wait.
func (s Spec) IsQueued(async bool) bool {
	return s.Effect == LongRunning || async && (s.Name == applyServiceOperation || s.Name == reviseServiceOperation)
}

// Operation is a declared operation, with its types erased for a transport.
type Operation struct {
	Spec
	Request, Result     reflect.Type
	TakesFiles, Streams bool

	run func(ctx context.Context, s *Service, in Invocation) error
}

// Invocation is the arguments of one call of an operation.
type Invocation struct {
	Call Call
	// Request and Result point at values of the operation's types.
	Request, Result any
	Files           Files
	Output          io.Writer
	Events          event.Sink
}

// NewInvocation returns an invocation with an empty request to decode into.
func (op *Operation) NewInvocation() Invocation {
	return Invocation{Request: reflect.New(op.Request).Interface(), Result: reflect.New(op.Result).Interface()}
}

func declare[Req, Res any](
	c *Client, f *Func[Req, Res], method func(*Service, context.Context, Call, Req, event.Sink) (Res, error), spec Spec,
) {
	op := register(c, spec, func(ctx context.Context, s *Service, req Req, in Invocation) (Res, error) {
		return method(s, ctx, in.Call, req, in.Events)
	})
	*f = func(ctx context.Context, call Call, req Req, events event.Sink) (Res, error) {
		return invoke[Res](ctx, c, op, Invocation{Call: call, Request: &req, Events: events})
	}
}

func declareFiles[Req Uploading, Res any](
	c *Client, f *FilesFunc[Req, Res], method func(*Service, context.Context, Call, Req, Files, event.Sink) (Res, error), spec Spec,
) {
	op := register(c, spec, func(ctx context.Context, s *Service, req Req, in Invocation) (Res, error) {
		return method(s, ctx, in.Call, req, in.Files, in.Events)
	})
	op.TakesFiles = true
	*f = func(ctx context.Context, call Call, req Req, files Files, events event.Sink) (Res, error) {
		return invoke[Res](ctx, c, op, Invocation{Call: call, Request: &req, Files: files, Events: events})
	}
}

func declareStream[Req, Res any](
	c *Client, f *StreamFunc[Req, Res], method func(*Service, context.Context, Call, Req, io.Writer, event.Sink) (Res, error), spec Spec,
) {
	op := register(c, spec, func(ctx context.Context, s *Service, req Req, in Invocation) (Res, error) {
		return method(s, ctx, in.Call, req, in.Output, in.Events)
	})
	op.Streams = true
	*f = func(ctx context.Context, call Call, req Req, w io.Writer, events event.Sink) (Res, error) {
		return invoke[Res](ctx, c, op, Invocation{Call: call, Request: &req, Output: w, Events: events})
	}
}

func register[Req, Res any](c *Client, spec Spec, run func(context.Context, *Service, Req, Invocation) (Res, error)) *Operation {
	op := &Operation{Spec: spec, Request: reflect.TypeFor[Req](), Result: reflect.TypeFor[Res]()}
	op.run = func(ctx context.Context, s *Service, in Invocation) (err error) {
		*in.Result.(*Res), err = run(ctx, s, *in.Request.(*Req), in)
		return store.WithRemedy(err)
	}
	c.operations = append(c.operations, op)
	return op
}

func invoke[Res any](ctx context.Context, c *Client, op *Operation, in Invocation) (result Res, err error) {
	in.Result = &result
	err = c.transport.Invoke(ctx, op, in)
	return result, err
}
