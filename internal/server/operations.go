package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/server/protocol"
	"github.com/aloft-run/aloft/internal/store"
)

func (s *Server) operationHandler(op *api.Operation) func(http.ResponseWriter, *http.Request, requester) {
	return func(w http.ResponseWriter, r *http.Request, who requester) {
		ctx, in := r.Context(), op.NewInvocation()
		body, err := readBody(w, r, in.Request)
		if err == nil {
			origin := auth.Origin{Address: who.address, Lineage: who.ChildLineage(), CallerContext: body.CallerContext}
			in.Call, err = s.Service.Accounts.ResolveFor(ctx, who.User, origin)
		}
		if err == nil && op.TakesFiles {
			in.Files, err = s.Service.Uploads.Open(ctx, in.Call.Caller, body.Files)
		}
		if err != nil {
			refuse(w, err)
			return
		}

		out := newReply(w, strings.Contains(r.Header.Get("Accept"), protocol.FrameStream))
		defer out.close()
		in.Events, in.Output = out.event, out
		var outcome api.Outcome
		if op.IsQueued(prefersAsync(r)) {
			outcome, err = s.queueOrRun(r, op, in, body, out)
		} else {
			if resumable, ok := in.Request.(api.Resumable); ok {
				resumable.Advance(body.Skip)
			} else {
				out.skip = body.Skip
			}
			outcome.Result, err = s.runNow(ctx, op, in)
		}
		if err != nil {
			if ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			outcome = api.Outcome{Error: errcode.Of(err)}
		}
		out.finish(outcome)
	}
}

func (s *Server) runNow(ctx context.Context, op *api.Operation, in api.Invocation) (json.RawMessage, error) {
	if op.TakesFiles { // planning is as costly as launching
		leave, err := s.heavy.enter(ctx)
		if err != nil {
			return nil, err
		}
		defer leave()
	}
	if err := s.Service.Invoke(ctx, op, in); err != nil {
		return nil, err
	}
	return json.Marshal(in.Result)
}

var validRequestID = regexp.MustCompile(`^[a-zA-Z0-9_-]{16,64}$`)

// queueOrRun is queue, but a request that ends machines runs at once if the disk has no room to queue it.
func (s *Server) queueOrRun(r *http.Request, op *api.Operation, in api.Invocation, body protocol.Body, out *reply) (api.Outcome, error) {
	if !in.EndsMachines() || s.state.CheckRoom() == nil {
		if outcome, err := s.queue(r, op, in, body, out); !in.EndsMachines() || !store.IsFull(err) {
			return outcome, err
		}
	}
	result, err := s.runNow(r.Context(), op, in)
	return api.Outcome{Result: result}, err
}

// queue submits a slow request and, unless the client would rather not wait, follows it.
func (s *Server) queue(r *http.Request, op *api.Operation, in api.Invocation, body protocol.Body, out *reply) (api.Outcome, error) {
	id := cmp.Or(r.Header.Get(protocol.RequestIDHeader), uuid.NewString())
	if !validRequestID.MatchString(id) {
		return api.Outcome{}, invalidf("%s must be 16 to 64 letters, digits, - and _", protocol.RequestIDHeader)
	}
	queued := api.QueuedRequest{Origin: in.Call.Origin, Request: body.Request, Files: body.Files}
	if err := s.runner.submit(r.Context(), id, op, in, queued); err != nil {
		return api.Outcome{}, err
	}
	out.accept(id)
	if prefersAsync(r) {
		return api.Outcome{}, nil
	}
	// The ID is checked again, as another user may have taken it in the same instant.
	return api.NewClient(s.Service).RequestLog(r.Context(), in.Call,
		api.RequestLogRequest{OnRequest: api.OnRequest{ID: id}, Follow: true}, out.event)
}

func prefersAsync(r *http.Request) bool {
	return strings.Contains(r.Header.Get("Prefer"), protocol.PreferAsync)
}

func invalidf(format string, args ...any) error {
	return &errcode.Error{Code: errcode.Invalid, Message: fmt.Sprintf(format, args...)}
}

// readBody decodes a body, and the request in it into an operation's request type.
func readBody(w http.ResponseWriter, r *http.Request, request any) (body protocol.Body, err error) {
	tooLarge := &errcode.Error{
		Code: errcode.TooLarge, Message: fmt.Sprintf("the request is over the server's limit of %d MiB; send long scripts and values as files",
			protocol.MaxBody>>20),
	}
	if r.ContentLength > protocol.MaxBody {
		return body, tooLarge
	}
	// No form on another site can send this type.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return body, invalidf("send the header Content-Type: application/json")
	}
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, protocol.MaxBody))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return body, tooLarge
	} else if err != nil {
		return body, invalidf("reading the request: %v", err)
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	if text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))); len(text) > 0 {
		err = decodeStrictly(text, &body)
	}
	if body.Request == nil {
		body.Request = json.RawMessage("{}")
	}
	if err == nil && body.Skip < 0 {
		err = invalidf("skip cannot be negative")
	}
	return body, cmp.Or(err, decodeStrictly(body.Request, request))
}

// decodeStrictly refuses what it does not know, so that an older server never ignores a newer client's setting.
func decodeStrictly(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return invalidf("the server cannot read the request (%.300s); %s describes what it takes, and `aloft api info` shows its version",
			strings.TrimPrefix(err.Error(), "json: "), protocol.SchemaPath)
	} else if decoder.More() {
		return invalidf("the body must be one JSON object")
	}
	return nil
}
