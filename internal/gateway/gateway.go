// Package gateway is the Go half of the Python SDK. A Python program starts one as its child, with its own folder and environment,
// and sends it task documents over HTTP. The gateway does what a command would: it reads the config, parses, uploads files,
// and calls whichever server the session picks. Both halves ship in one wheel, so their protocol is no public API.
package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/server/client"
	"github.com/aloft-run/aloft/internal/server/protocol"
	"github.com/aloft-run/aloft/internal/session"
)

// maxSocketPath is what macOS allows, which is less than Linux does.
const maxSocketPath = 103

// Gateway serves one program.
type Gateway struct {
	Service *api.Service
	Vars    environ.Vars
	// Command is how records name the program.
	Command         string
	Version, Commit string

	pool    client.Pool
	tickets tickets
}

// Serve listens on a socket that only this user can reach, tells ready its path, and answers until ctx ends.
func (g *Gateway) Serve(ctx context.Context, ready func(socket string)) error {
	folder, err := socketFolder()
	if err != nil {
		return fmt.Errorf("making a folder for the SDK's socket: %w", err)
	}
	defer os.RemoveAll(folder)
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", filepath.Join(folder, "socket"))
	if err != nil {
		return fmt.Errorf("opening the SDK's socket: %w", err)
	}
	g.tickets.dir = filepath.Join(g.Vars.StateDir(), "requests")
	mux := http.NewServeMux()
	for name, op := range operations() {
		mux.HandleFunc("POST /"+name, func(w http.ResponseWriter, r *http.Request) { g.answer(w, r, name, op) })
	}
	web := &http.Server{Handler: mux, BaseContext: func(net.Listener) context.Context { return ctx }}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	ready(listener.Addr().String())
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	// A call that was launching a controller removes what it has made.
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Minute)
	defer cancel()
	return web.Shutdown(closing)
}

func socketFolder() (string, error) {
	parent := os.TempDir()
	if !filepath.IsAbs(parent) || len(parent+"/aloft-4294967295/socket") > maxSocketPath {
		parent = "/tmp"
	}
	return os.MkdirTemp(parent, "aloft-")
}

// body is what the program sends.
type body struct {
	Request json.RawMessage `json:"request"`
	// Workspace and Config rank as --workspace and --config do. Config is a whole document.
	Workspace string          `json:"workspace"`
	Config    json.RawMessage `json:"config"`
}

// answer replies with the frames of the server's protocol.
func (g *Gateway) answer(w http.ResponseWriter, r *http.Request, name string, op operation) {
	w.Header().Set("Content-Type", protocol.FrameStream)
	out := &frames{w: w}
	c := &call{gateway: g, operation: name, output: out, live: out.event}
	c.Session = &session.Session{Local: g.Service, Vars: g.Vars, Program: "aloft", Pool: &g.pool, Notes: func() event.Sink { return c.live }}
	defer c.Close()

	var outcome api.Outcome
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, protocol.MaxBody))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		err = errcode.Errorf(errcode.TooLarge, "the request is over the limit of %d MiB; send long scripts and values as files",
			protocol.MaxBody>>20)
	} else if err == nil {
		err = decode(text, &c.body)
	}
	if err == nil {
		outcome.Result, err = op(r.Context(), c)
	}
	if err != nil {
		outcome = api.Outcome{Error: errcode.Of(err)}
	}
	out.finish(outcome)
}

func decode(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalidf("%s cannot be a %s", wrong.Field, wrong.Value)
	} else if err != nil {
		return invalidf("reading the SDK's request: %v", err)
	}
	return nil
}

func invalidf(format string, args ...any) error {
	return errcode.Errorf(errcode.Invalid, format, args...)
}

// frames is a reply. It has no deadline, as a program may read a log at its leisure.
type frames struct {
	mu    sync.Mutex
	w     http.ResponseWriter
	ended bool
}

func (f *frames) send(frame protocol.Frame) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ended {
		return nil
	}
	if err := json.NewEncoder(f.w).Encode(frame); err != nil {
		return err
	}
	return http.NewResponseController(f.w).Flush()
}

// A failure to send ends the request's context, and so the operation.
func (f *frames) event(e event.Event) { _ = f.send(protocol.Frame{Event: &e}) }

func (f *frames) Write(p []byte) (int, error) {
	if err := f.send(protocol.Frame{Output: p}); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (f *frames) finish(outcome api.Outcome) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ended = true
	_ = json.NewEncoder(f.w).Encode(protocol.Frame{Outcome: outcome}) // nobody is left to tell
}
