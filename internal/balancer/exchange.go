package balancer

import (
	"errors"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"time"
)

// maxAttempts bounds the replicas that one request is offered to.
const maxAttempts = 5

// leastPatience is how long a client must have waited for its leaving to count against the replica.
const leastPatience = time.Second

// exchange is one request, on its way through the proxy.
type exchange struct {
	balancer *Balancer
	proxy    httputil.ReverseProxy
	started  time.Time
	body     *clientBody
	backend  *Backend
	status   int
	buffers  *sync.Pool
	buffer   *[]byte
}

// RoundTrip implements http.RoundTripper.
func (x *exchange) RoundTrip(req *http.Request) (res *http.Response, err error) {
	var tried []*Backend
	for attempt := 1; ; attempt++ {
		if x.backend = x.balancer.pick(tried); x.backend == nil {
			if x.backend, err = x.balancer.hold(req.Context(), x.started); err != nil {
				return nil, err
			}
		}
		if x.body != nil { // the proxy's own wrapper would stay closed after a first attempt
			req.Body = x.body
		}
		if res, err = x.backend.roundTrip(req); err == nil {
			x.answered(res.StatusCode)
			x.backend.countAnswer(res.StatusCode >= http.StatusInternalServerError)
			// A reply of unknown length is flushed at each write, and a short one is not worth a timer.
			if x.buffers = buffersFor(res); x.buffers != smallBuffers {
				x.proxy.FlushInterval = 5 * time.Millisecond
			}
			return res, nil
		}
		if x.isReplicasFault(req, err) {
			x.backend.countAnswer(true)
		}
		if req.Context().Err() != nil || attempt == maxAttempts || !x.mayRepeat(req, err) {
			return nil, err
		}
		x.backend.inFlight.Add(-1)
		tried = append(tried, x.backend)
	}
}

// isReplicasFault includes a client that gave up after waiting, as clients give up on a hung replica long before the balancer does.
func (x *exchange) isReplicasFault(req *http.Request, err error) bool {
	if x.body != nil && x.body.stalled.Load() || errors.Is(err, errUnreached) {
		return false
	}
	return req.Context().Err() == nil || time.Since(x.started) >= leastPatience
}

// mayRepeat reports whether a request was never sent, or does no harm if it arrives twice.
func (x *exchange) mayRepeat(req *http.Request, err error) bool {
	if x.body != nil && x.body.begun.Load() || errors.Is(err, errSilent) {
		return false
	}
	switch req.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodPut, http.MethodDelete:
		return true
	}
	return errors.Is(err, errUnreached)
}

func (x *exchange) answered(status int) {
	if x.status == 0 {
		x.status = status
		x.balancer.meter.answer(status, time.Since(x.started))
	}
}

func (x *exchange) fail(w http.ResponseWriter, req *http.Request, err error) {
	status, message := http.StatusBadGateway, "The replica failed to answer."
	switch {
	case x.body != nil && x.body.stalled.Load():
		status, message = http.StatusRequestTimeout, "The request's body stopped arriving."
	case req.Context().Err() != nil:
		return
	case errors.Is(err, errTooManyHeld), errors.Is(err, errHeldTooLong):
		w.Header().Set("Retry-After", "10")
		status, message = http.StatusServiceUnavailable, "N"+err.Error()[1:]+"."
	case errors.Is(err, errSilent):
		status, message = http.StatusGatewayTimeout, "The replica was silent for too long."
	}
	x.answered(status)
	x.balancer.log.Printf("%d for a %.10s request: %v", status, req.Method, err) // the path may hold a secret
	http.Error(w, message, status)
}

func (x *exchange) end() {
	if x.backend != nil {
		x.backend.inFlight.Add(-1)
	}
	x.balancer.meter.inFlight.Add(-1)
}

func poolOf(size int) *sync.Pool {
	return &sync.Pool{New: func() any { return new(make([]byte, size)) }}
}

// A reply holds its buffer for as long as it lasts, which for a stream of tokens is long.
var smallBuffers, mediumBuffers, largeBuffers = poolOf(4 << 10), poolOf(32 << 10), poolOf(256 << 10)

func buffersFor(res *http.Response) *sync.Pool {
	switch kind := res.Header.Get("Content-Type"); {
	case res.ContentLength > 64<<10:
		return largeBuffers
	case res.ContentLength >= 0 && res.ContentLength <= 4<<10,
		strings.HasPrefix(kind, "text/event-stream"), strings.HasPrefix(kind, "application/x-ndjson"):
		return smallBuffers
	}
	return mediumBuffers
}

// Get implements httputil.BufferPool.
func (x *exchange) Get() []byte {
	x.buffer = x.buffers.Get().(*[]byte)
	return *x.buffer
}

// Put implements httputil.BufferPool.
func (x *exchange) Put([]byte) { x.buffers.Put(x.buffer) }
