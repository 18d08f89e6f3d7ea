package server

import (
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/server/protocol"
)

// writeTimeout cuts off a client that has stopped reading. aloft's own resumes when it reads again.
const writeTimeout = 2 * time.Minute

// reply answers an operation: with frames as they come, or else with one object, or a stream's bare bytes.
type reply struct {
	w      http.ResponseWriter
	framed bool
	// skip is how many more bytes of output to pass over.
	skip int64

	mu              sync.Mutex
	heartbeat       *time.Timer
	requestID       string
	started, closed bool
}

func newReply(w http.ResponseWriter, framed bool) *reply {
	r := &reply{w: w, framed: framed}
	r.mu.Lock()
	defer r.mu.Unlock()
	if framed {
		r.heartbeat = time.AfterFunc(protocol.Heartbeat, func() { _ = r.send(protocol.Frame{}) })
	}
	return r
}

func (r *reply) send(frame protocol.Frame) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || !r.framed && frame.Output == nil {
		return nil
	}
	if !r.started {
		kind := "application/octet-stream"
		if r.framed {
			kind = protocol.FrameStream
		}
		r.w.Header().Set("Content-Type", kind)
		r.w.Header().Set("X-Accel-Buffering", "no") // or nginx would hold the stream back
		r.started = true
	}
	control := http.NewResponseController(r.w)
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
	var err error
	if r.framed {
		r.heartbeat.Reset(protocol.Heartbeat)
		err = json.NewEncoder(r.w).Encode(frame)
	} else {
		_, err = r.w.Write(frame.Output)
	}
	if err == nil {
		err = control.Flush()
	}
	_ = control.SetWriteDeadline(time.Time{})
	return err
}

// A failure to send these ends the request's context, and so the operation.
func (r *reply) event(e event.Event) { _ = r.send(protocol.Frame{Event: &e}) }

// Pin implements api.Pinner. A client counts its bytes from the latest pin, so it gets none while some are still to be skipped.
func (r *reply) Pin(request any) {
	if r.skip > 0 {
		return
	}
	encoded, _ := json.Marshal(request) // plain structs always encode
	_ = r.send(protocol.Frame{Pin: encoded})
}

func (r *reply) accept(requestID string) {
	r.requestID = requestID
	_ = r.send(protocol.Frame{RequestID: requestID})
}

func (r *reply) Write(p []byte) (int, error) {
	if len(p) == 0 && !r.framed { // the reply is then no bytes, and not the result
		return 0, r.send(protocol.Frame{Output: []byte{}})
	}
	skipped := min(r.skip, int64(len(p)))
	r.skip -= skipped
	if skipped == int64(len(p)) {
		return len(p), nil
	}
	if err := r.send(protocol.Frame{Output: p[skipped:]}); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (r *reply) finish(outcome api.Outcome) {
	frame := protocol.Frame{RequestID: r.requestID, Outcome: outcome}
	r.mu.Lock()
	started := r.started
	r.closed = !started
	r.mu.Unlock()
	switch {
	case started && !r.framed && outcome.Error != nil:
		panic(http.ErrAbortHandler) // the only way left to say that the bytes are not all there
	case started:
		_ = r.send(frame)
	case outcome.Error != nil:
		writeJSON(r.w, statusOf(outcome.Error.Code), frame)
	case outcome.Result == nil:
		writeJSON(r.w, http.StatusAccepted, frame)
	default:
		writeJSON(r.w, http.StatusOK, frame)
	}
}

func (r *reply) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	if r.heartbeat != nil {
		r.heartbeat.Stop()
	}
}

func refuse(w http.ResponseWriter, err error) {
	failure := errcode.Of(err)
	writeJSON(w, statusOf(failure.Code), api.Outcome{Error: failure})
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	switch status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // nobody is left to tell
}

func statusOf(code errcode.Code) int {
	switch code {
	case errcode.Invalid:
		return http.StatusBadRequest
	case errcode.Unauthenticated:
		return http.StatusUnauthorized
	case errcode.Forbidden:
		return http.StatusForbidden
	case errcode.NotFound, errcode.NoSuchJob:
		return http.StatusNotFound
	case errcode.Cancelled:
		return http.StatusConflict
	case errcode.TooLarge:
		return http.StatusRequestEntityTooLarge
	case errcode.Busy:
		return http.StatusTooManyRequests
	case errcode.Unavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusUnprocessableEntity
	}
}
