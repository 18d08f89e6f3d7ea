package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/google/uuid"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/server/protocol"
	"github.com/aloft-run/aloft/internal/upload"
)

const (
	// reconnectFor is how long a call waits for a server that it has lost.
	reconnectFor = 5 * time.Minute
	// silence is how long a server may miss its heartbeats.
	silence = 3 * protocol.Heartbeat
	// cancelWait bounds the wait for a cancelled request to clean up.
	cancelWait = 10 * time.Minute
)

// exchange is one call of an operation, over however many connections it takes.
type exchange struct {
	*Client
	op   *api.Operation
	in   api.Invocation
	body protocol.Body
	id   string
	// events counts the events that were shown. The server sends them again when the call is repeated.
	events int
	// lastHeard is when the server last sent a frame.
	lastHeard time.Time
}

// Invoke implements api.Transport.
func (c *Client) Invoke(ctx context.Context, op *api.Operation, in api.Invocation) (err error) {
	if c.login.Token == "" {
		return &errcode.Error{Code: errcode.Unauthenticated, Message: "you are not signed in to " + c.login.Endpoint + "; run `aloft api login`"}
	}
	// A user's own server is sent their policy, and asks it. A class expects to have been asked on the client first.
	if op.TakesFiles && in.Call.Config != nil && (!c.login.SingleUser || in.Call.Config.Server.HasPythonPolicy()) {
		if in, err = c.Policy.Apply(ctx, op, in); err != nil {
			return err
		}
	}
	x := &exchange{Client: c, op: op, in: in, id: uuid.NewString()}
	x.body.CallerContext = c.callerContext(in.Call)
	if x.body.Request, err = json.Marshal(in.Request); err != nil {
		return fmt.Errorf("encoding the request: %w", err)
	}
	if op.TakesFiles {
		var send upload.Func
		if op.Effect != api.Reads {
			send = c.uploader(ctx, in)
		}
		if x.body.Files, err = upload.NewBundle(ctx, in.Request.(api.Uploading).Tasks(), in.Files, send, in.Events); err != nil {
			return err
		}
	}

	err = x.run(ctx)
	if op.Effect == api.LongRunning && ctx.Err() != nil && err != nil {
		return x.interrupt(ctx)
	}
	_, lists := in.Request.(*api.StatusRequest)
	if c.Hosts != nil && !x.lastHeard.IsZero() && (lists || op.Effect == api.LongRunning && !in.Call.Async) {
		c.Hosts(ctx, in)
	}
	return err
}

func (c *Client) callerContext(call api.Call) auth.CallerContext {
	sent := auth.CallerContext{Command: call.Command}
	switch {
	case call.Config == nil:
	case c.login.SingleUser:
		sent.Config, sent.Workspace, sent.Vars = call.Config.Texts(), call.Config.Workspace, call.Vars.WithAbsolutePaths()
	default:
		sent.Config, sent.Workspace = call.Config.Texts("admin_policy"), call.Config.Workspace
	}
	return sent
}

// run repeats the call for as long as that is safe and the server is only out of reach.
func (x *exchange) run(ctx context.Context) error {
	began, told := time.Now(), time.Time{}
	policy := retry.Policy{Pause: 50 * time.Millisecond, Growth: 2, MaxPause: 2 * time.Second}
	return policy.Do(ctx, func(attempt int) error {
		err := x.once(ctx)
		lost, isLost := errors.AsType[*lostError](err)
		_, mustRetry := errors.AsType[*retryLaterError](err)
		patience := reconnectFor
		if x.lastHeard.IsZero() && !mustRetry {
			patience = 5 * time.Second // nothing is under way that is worth waiting for
		}
		switch {
		case ctx.Err() != nil && err != nil:
			return context.Cause(ctx)
		case !isLost && !mustRetry, isLost && (x.op.Effect == api.Writes || lost.unsent && x.lastHeard.IsZero()):
			return err
		case time.Since(cmp.Or(x.lastHeard, began)) > patience && x.op.Effect == api.LongRunning:
			return fmt.Errorf("%w\nThe request may still be running: `aloft api logs %s` follows it", err, x.id)
		case time.Since(cmp.Or(x.lastHeard, began)) > patience:
			return err
		case x.lastHeard.After(told) && time.Since(x.lastHeard) > time.Second && policy.Delay(attempt) > time.Second:
			x.in.Events.Warnf("Lost the API server; trying for %s to carry on.", reconnectFor)
			told = time.Now()
		}
		return retry.Again(err)
	})
}

// retryLaterError means that the server is busy or stopping, and asks to be called again.
type retryLaterError struct{ error }

func (e *retryLaterError) Unwrap() error { return e.error }

func (x *exchange) once(ctx context.Context) error {
	body, err := json.Marshal(x.body)
	if err != nil {
		return fmt.Errorf("encoding the request: %w", err)
	} else if len(body) > protocol.MaxBody {
		return fmt.Errorf("the request is over the server's limit of %d MiB; send long scripts and values as files", protocol.MaxBody>>20)
	}
	header := x.header()
	header.Set("Content-Type", "application/json")
	header.Set("Accept", protocol.FrameStream)
	if x.op.IsQueued(x.in.Call.Async) {
		header.Set(protocol.RequestIDHeader, x.id)
		if x.in.Call.Async {
			header.Set("Prefer", protocol.PreferAsync)
		}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(silence, func() { cancel(fmt.Errorf("it was silent for %s", silence)) })
	defer watchdog.Stop()
	response, err := x.send(ctx, http.MethodPost, protocol.Prefix+x.op.Name, header, bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return classify(x.refusal(response))
	}

	frames := json.NewDecoder(response.Body)
	for replayed := 0; ; {
		var frame protocol.Frame
		watchdog.Reset(silence)
		if err := frames.Decode(&frame); errors.As(err, new(*json.SyntaxError)) {
			return x.refusal(response)
		} else if err != nil {
			return x.unreachable(ctx, err)
		}
		watchdog.Stop() // whoever reads the output may take their time
		if frame.Event != nil && !x.op.Streams {
			if replayed++; replayed <= x.events {
				continue
			}
			x.events++
		}
		done, err := x.handleFrame(frame)
		x.lastHeard = time.Now()
		if done || err != nil {
			if done {
				watchdog.Reset(time.Second)
				_, _ = io.Copy(io.Discard, response.Body) // so that the connection can be used again
			}
			return err
		}
	}
}

// handleFrame acts on one frame, and reports whether it was the last.
func (x *exchange) handleFrame(frame protocol.Frame) (done bool, err error) {
	switch {
	case frame.Error != nil:
		return true, classify(frame.Error)
	case frame.Result != nil:
		if err := json.Unmarshal(frame.Result, x.in.Result); err != nil {
			return true, fmt.Errorf("reading the server's answer: %w", err)
		}
		return true, nil
	case frame.RequestID != "" && x.in.Call.Async:
		return true, &api.AcceptedError{RequestID: frame.RequestID}
	case frame.Event != nil:
		x.in.Events.Send(*frame.Event)
	case frame.Pin != nil:
		x.body.Request, x.body.Skip = frame.Pin, 0
	case len(frame.Output) > 0 && x.in.Output != nil:
		_, err = x.in.Output.Write(frame.Output)
		x.body.Skip += int64(len(frame.Output))
	}
	return false, err
}

func classify(err error) error {
	if errcode.Is(err, errcode.Unavailable) || errcode.Is(err, errcode.Busy) {
		return &retryLaterError{err}
	}
	return err
}

// interrupt does what Ctrl-C does without a server: it cancels the request, and waits for it to clean up.
// A terminal that merely closes leaves the request running.
func (x *exchange) interrupt(ctx context.Context) error {
	cause := context.Cause(ctx)
	if strings.Contains(cause.Error(), syscall.SIGHUP.String()) {
		return cause
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelWait)
	defer cancel()
	_, err := api.NewClient(x.Client).CancelRequest(ctx, api.Call{}, api.OnRequest{ID: x.id}, nil)
	if errcode.Is(err, errcode.NotFound) {
		return cause
	} else if err != nil {
		return fmt.Errorf("the request may still be running, and `aloft api cancel %s` stops it: %w", x.id, err)
	}
	if err := x.run(ctx); err != nil && !errcode.Is(err, errcode.Cancelled) {
		return err
	}
	return cause
}
