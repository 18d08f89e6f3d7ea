// Package balancer spreads HTTP requests over replicas that come and go.
package balancer

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aloft-run/aloft/internal/base/sessioncookie"
	"github.com/aloft-run/aloft/internal/base/wake"
)

// Policy is how a replica is picked.
type Policy string

// The policies.
const (
	RoundRobin Policy = "round_robin"
	LeastLoad  Policy = "least_load"
	// WeightedLoad divides each replica's load by its weight.
	WeightedLoad Policy = "instance_aware_least_load"
)

// Settings may change while a balancer runs.
type Settings struct {
	Policy Policy
	// Token, if set, must come with each request as a bearer token.
	Token string
	// Certificate, if set, makes the balancer take only TLS.
	Certificate *tls.Certificate
	// At most MaxHeld requests wait for a replica, each for at most HoldFor.
	MaxHeld int
	HoldFor time.Duration
	// Shuffle gives each request to the version of a replica drawn at random, so that versions can be compared. Taking turns, or going
	// by load, could send all of one client's requests to the same version.
	Shuffle bool
}

type settings struct {
	Settings
	tokenHash [sha256.Size]byte
	tls       *tls.Config
}

// Balancer is the handler behind one endpoint.
type Balancer struct {
	// Wanted is signalled when a request finds no replica.
	Wanted wake.Signal

	settings atomic.Pointer[settings]
	backends atomic.Pointer[[]*Backend]
	changed  wake.Signal
	turn     atomic.Uint64
	meter    meter
	log      *log.Logger
	// patience is how long a client may make no progress.
	patience time.Duration
}

// New returns a balancer with no replicas, which reports what goes wrong to a log.
func New(s Settings, to *log.Logger) *Balancer {
	b := &Balancer{log: to, patience: clientTimeout}
	b.Configure(s)
	b.SetBackends(nil)
	return b
}

// Configure replaces the settings, for new connections and requests.
func (b *Balancer) Configure(s Settings) {
	next := &settings{Settings: s, tokenHash: sha256.Sum256([]byte(s.Token))}
	if s.Certificate != nil {
		next.tls = &tls.Config{Certificates: []tls.Certificate{*s.Certificate}, NextProtos: []string{"h2", "http/1.1"}}
	}
	b.settings.Store(next)
}

// SetBackends names the replicas that get new requests. Those on their way to any other carry on.
func (b *Balancer) SetBackends(backends []*Backend) {
	b.backends.Store(&backends)
	b.changed.Broadcast()
}

func (b *Balancer) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	var body *clientBody
	if req.ContentLength != 0 { // first, as the server also waits for the body of a request that is refused
		body = newClientBody(w, req.Body, b.patience)
		defer body.abandon()
	}
	if !b.settings.Load().admits(req) {
		if body != nil && req.ProtoMajor == 1 { // what is left of the body must not be read as the next request
			w.Header().Set("Connection", "close")
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		http.Error(w, "This service needs its token, as `Authorization: Bearer TOKEN`.", http.StatusUnauthorized)
		return
	}
	x := &exchange{balancer: b, started: time.Now(), body: body}
	b.meter.begin()
	defer x.end()
	x.proxy = httputil.ReverseProxy{Rewrite: rewrite, Transport: x, BufferPool: x, ErrorLog: b.log, ErrorHandler: x.fail}
	x.proxy.ServeHTTP(w, req)
}

func (s *settings) admits(req *http.Request) bool {
	if s.Token == "" {
		return true
	}
	scheme, token, _ := strings.Cut(req.Header.Get("Authorization"), " ")
	hash := sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(hash[:], s.tokenHash[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}

func rewrite(r *httputil.ProxyRequest) {
	r.SetXForwarded()
	sessioncookie.Strip(r.Out.Header)
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", "replica", r.In.URL.RawQuery
}

var (
	errTooManyHeld = errors.New("no replica is ready, and too many requests are waiting for one")
	errHeldTooLong = errors.New("no replica became ready in time")
)

// pick takes a place on a replica that is well and not among those tried, or returns nil.
func (b *Balancer) pick(tried []*Backend) *Backend {
	for {
		list, rules := b.backends.Load(), b.settings.Load()
		backends, policy, start := *list, rules.Policy, int(b.turn.Add(1)%(1<<30))
		if rules.Shuffle {
			start = rand.N(1 << 30)
		}
		var best *Backend
		var least float64
		for i := range backends {
			candidate := backends[(start+i)%len(backends)] // so that ties go round
			if candidate.suspect.Load() || slices.Contains(tried, candidate) {
				continue
			}
			if rules.Shuffle && best != nil && candidate.version.Load() != best.version.Load() {
				continue
			}
			load := float64(candidate.inFlight.Load())
			if policy == WeightedLoad {
				load = (load + 1) / candidate.weight
			}
			if best == nil || load < least {
				best, least = candidate, load
			}
			if policy == RoundRobin {
				break
			}
		}
		if best == nil {
			return nil
		}
		// Counted before the list is read again, so that whoever takes a replica out sees this request or is seen by it.
		best.inFlight.Add(1)
		if b.backends.Load() == list {
			return best
		}
		best.inFlight.Add(-1)
	}
}

// hold waits for a replica.
func (b *Balancer) hold(ctx context.Context, since time.Time) (*Backend, error) {
	limits := b.settings.Load()
	defer b.meter.held.Add(-1)
	held := b.meter.held.Add(1)
	b.Wanted.Broadcast()
	if held > int64(limits.MaxHeld) {
		return nil, errTooManyHeld
	}
	ctx, cancel := context.WithDeadlineCause(ctx, since.Add(limits.HoldFor), errHeldTooLong)
	defer cancel()
	for {
		changed := b.changed.Next()
		if backend := b.pick(nil); backend != nil {
			return backend, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
