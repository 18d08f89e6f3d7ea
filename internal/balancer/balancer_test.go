package balancer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const generously = 30 * time.Second

type rig struct {
	*Balancer
	t       *testing.T
	address string
}

func newRig(t *testing.T, s Settings, backends ...*Backend) *rig {
	t.Parallel()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{Balancer: New(s, log.New(io.Discard, "", 0)), t: t, address: listener.Addr().String()}
	r.patience = 2 * time.Second
	r.SetBackends(backends)
	go r.Serve(t.Context(), listener) //nolint:errcheck // each request would fail
	return r
}

func dialerOf(address string) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", address) }
}

func replica(t *testing.T, handle http.HandlerFunc) *Backend {
	server := httptest.NewUnstartedServer(handle)
	server.Config.Protocols = &http.Protocols{}
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return NewBackend(dialerOf(server.Listener.Addr().String()), 1)
}

func echo(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	fmt.Fprintf(w, "%s %s %s %s", req.Proto, req.Method, req.RequestURI, body)
}

// ask returns the status and the body, or the failure.
func (r *rig) ask(client *http.Client, method, path, body string, header ...string) string {
	req, _ := http.NewRequestWithContext(r.t.Context(), method, "http://"+r.address+path, strings.NewReader(body))
	if len(header) > 0 {
		req.Header.Set(header[0], header[1])
	}
	res, err := client.Do(req)
	if err != nil {
		return err.Error()
	}
	defer res.Body.Close()
	reply, _ := io.ReadAll(res.Body)
	return fmt.Sprint(res.StatusCode, " ", string(reply))
}

func (r *rig) get(header ...string) string {
	return r.ask(http.DefaultClient, http.MethodGet, "/", "", header...)
}

func (r *rig) raw(request string) (net.Conn, *bufio.Reader) {
	conn, err := dialerOf(r.address)(r.t.Context())
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(generously))
	_, _ = io.WriteString(conn, request) // the reply tells
	return conn, bufio.NewReader(conn)
}

func want(t *testing.T, got, prefix string) {
	t.Helper()
	if !strings.HasPrefix(got, prefix) {
		t.Fatalf("got %q, want %q", got, prefix)
	}
}

func readUntil(t *testing.T, from *bufio.Reader, text string) {
	t.Helper()
	for {
		if line, err := from.ReadString('\n'); strings.Contains(line, text) {
			return
		} else if err != nil {
			t.Fatalf("%q never came: %v", text, err)
		}
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(generously); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never came about that " + what)
		}
	}
}

func TestEveryMethodAndProtocol(t *testing.T) {
	r := newRig(t, Settings{}, replica(t, echo))
	for _, method := range []string{"GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"} {
		want(t, r.ask(http.DefaultClient, method, "/a%2Fb?x=1;y=%zz", "body"), "200 HTTP/1.1 "+method+" /a%2Fb?x=1;y=%zz body")
	}
	second := &http.Transport{Protocols: &http.Protocols{}}
	second.Protocols.SetUnencryptedHTTP2(true)
	want(t, r.ask(&http.Client{Transport: second}, "POST", "/", "x"), "200 HTTP/1.1 POST / x")
	want(t, r.ask(&http.Client{Transport: second}, "POST", "/", "x", "Content-Type", "application/grpc+proto"), "200 HTTP/2.0 POST / x")
}

func TestBothWaysAtOnce(t *testing.T) {
	r := newRig(t, Settings{}, replica(t, func(w http.ResponseWriter, req *http.Request) {
		control := http.NewResponseController(w)
		if req.Header.Get("Upgrade") == "websocket" {
			conn, buffered, _ := control.Hijack()
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, buffered)
			return
		}
		_ = control.EnableFullDuplex()
		for lines := bufio.NewScanner(req.Body); lines.Scan(); {
			fmt.Fprintln(w, lines.Text())
			_ = control.Flush()
		}
	}))
	// Each piece is sent only once the one before has come back, so any buffering would hang.
	conn, replies := r.raw("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n")
	socket, frames := r.raw("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	readUntil(t, frames, "101")
	for _, word := range []string{"one", "two"} {
		fmt.Fprintf(conn, "4\r\n%s\n\r\n", word)
		readUntil(t, replies, word)
		fmt.Fprintln(socket, word)
		readUntil(t, frames, word)
	}
}

func TestAClientThatLeavesCancelsTheWork(t *testing.T) {
	var cancelled atomic.Bool
	backend := replica(t, func(_ http.ResponseWriter, req *http.Request) {
		<-req.Context().Done()
		cancelled.Store(true)
	})
	r := newRig(t, Settings{}, backend)
	conn, _ := r.raw("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	await(t, "the request arrived", func() bool { backend.mu.Lock(); defer backend.mu.Unlock(); return len(backend.conns) == 1 })
	time.Sleep(100 * time.Millisecond)
	_ = conn.Close()
	await(t, "the replica was told", func() bool { return cancelled.Load() && backend.InFlight() == 0 })
	if traffic := r.Take(); traffic.Errors != 0 {
		t.Errorf("that counted as an error: %+v", traffic)
	}
}

func TestOnlyWhatIsSafeIsRepeated(t *testing.T) {
	var hits atomic.Int32
	good := replica(t, echo)
	dying := replica(t, func(http.ResponseWriter, *http.Request) {
		hits.Add(1)
		panic(http.ErrAbortHandler)
	})
	refusing := NewBackend(func(context.Context) (net.Conn, error) { return nil, errors.New("refused") }, 1)
	r := newRig(t, Settings{Policy: LeastLoad})
	good.inFlight.Add(100) // so that it is tried last

	r.SetBackends([]*Backend{good, refusing})
	want(t, r.ask(http.DefaultClient, "POST", "/", "paid for"), "200 HTTP/1.1 POST / paid for")
	r.SetBackends([]*Backend{good, dying})
	want(t, r.get(), "200")
	want(t, r.ask(http.DefaultClient, "POST", "/", ""), "502")
	want(t, r.ask(http.DefaultClient, "PUT", "/", "read already"), "502")
	if hits.Load() != 3 || !refusing.suspect.Load() || dying.InFlight()+refusing.InFlight() != 0 {
		t.Errorf("the dying replica got %d requests, want 3; it has %d open", hits.Load(), dying.InFlight())
	}
}

func TestPolicies(t *testing.T) {
	r := newRig(t, Settings{})
	for policy, shares := range map[Policy][2]int{RoundRobin: {6 + 4, 6}, LeastLoad: {8, 8}, WeightedLoad: {4, 12}} {
		small, large := NewBackend(nil, 1), NewBackend(nil, 3)
		small.inFlight.Add(4)
		r.Configure(Settings{Policy: policy})
		r.SetBackends([]*Backend{small, large})
		for range 12 {
			r.pick(nil)
		}
		if got := [2]int{small.InFlight(), large.InFlight()}; got != shares {
			t.Errorf("%s gave %v, want %v", policy, got, shares)
		}
	}
}

func TestHoldingIsBounded(t *testing.T) {
	r := newRig(t, Settings{MaxHeld: 2, HoldFor: 50 * time.Millisecond})
	want(t, r.get(), "503 No replica became ready in time")

	r.Configure(Settings{MaxHeld: 2, HoldFor: time.Minute})
	var clients sync.WaitGroup
	for range 2 {
		clients.Go(func() {
			if got := r.ask(http.DefaultClient, "POST", "/", "kept"); got != "200 HTTP/1.1 POST / kept" {
				t.Errorf("a held request got %q", got)
			}
		})
	}
	await(t, "both are held", func() bool { return r.meter.held.Load() == 2 })
	want(t, r.get(), "503 No replica is ready, and too many")
	time.Sleep(r.patience + 200*time.Millisecond) // the wait is not the clients' fault
	r.SetBackends([]*Backend{replica(t, echo)})
	clients.Wait()
	if traffic := r.Take(); traffic.Requests != 4 || traffic.Errors != 2 || traffic.Peak != 3 ||
		traffic.Spread.Quantile(0.99) < r.patience*95/100 {
		t.Errorf("got %+v", traffic)
	}
}

func TestReplicasNeverSeeTheServersSession(t *testing.T) {
	r := newRig(t, Settings{}, replica(t, func(w http.ResponseWriter, req *http.Request) { fmt.Fprintf(w, "%q", req.Header["Cookie"]) }))
	want(t, r.get("Cookie", "aloft_session=secret"), "200 []")
	want(t, r.get("Cookie", `aloft_session=secret; a="1"; aloft_session=again; my_aloft_session=2`), `200 ["a=\"1\"; my_aloft_session=2"]`)
}

func TestToken(t *testing.T) {
	r := newRig(t, Settings{Token: "sesame"}, replica(t, echo))
	for _, wrong := range []string{"", "sesame", "Bearer", "Bearer sesam", "Basic sesame"} {
		want(t, r.get("Authorization", wrong), "401")
	}
	if traffic := r.Take(); traffic.Requests+traffic.Peak != 0 {
		t.Errorf("strangers could make the service scale: %+v", traffic)
	}
	want(t, r.get("Authorization", "bearer sesame"), "200")
}

func TestSlowAndLargeClientsAreCutOff(t *testing.T) {
	backend := replica(t, func(w http.ResponseWriter, req *http.Request) {
		_, err := io.Copy(io.Discard, req.Body)
		for block := make([]byte, 1<<20); err == nil; {
			_, err = w.Write(block)
		}
	})
	r := newRig(t, Settings{}, backend)
	want(t, r.get("Cookie", strings.Repeat("a", 2*maxHeaderBytes)), "431")
	_, unfinished := r.raw("GET / HTTP/1.1\r\nHost:")
	_, stalled := r.raw("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\nhalf")
	_, deaf := r.raw("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	readUntil(t, deaf, "200")
	readUntil(t, stalled, "408")
	if _, err := io.ReadAll(unfinished); err != nil {
		t.Errorf("unfinished headers were not cut off: %v", err)
	}
	await(t, "the client that reads nothing was dropped", func() bool { return backend.InFlight() == 0 })
}

func TestARefusedClientThatStallsIsCutOff(t *testing.T) {
	r := newRig(t, Settings{Token: "secret"})
	conn, stalled := r.raw("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\nhalf")
	_ = conn.SetDeadline(time.Now().Add(5 * r.patience))
	readUntil(t, stalled, "401")
	if _, err := io.ReadAll(stalled); err != nil {
		t.Errorf("its connection was kept: %v", err)
	}
}

func TestSilentReplicas(t *testing.T) {
	mute := func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }
	slow, vanishing, good := replica(t, mute), replica(t, mute), replica(t, echo)
	r := newRig(t, Settings{}, slow)
	go slow.Watch(t.Context(), time.Second)
	want(t, r.get(), "504")

	// It takes one connection, and from then on nothing answers at its address.
	var dials atomic.Int32
	first := vanishing.dial
	vanishing.dial = func(ctx context.Context) (net.Conn, error) {
		if dials.Add(1) == 1 {
			return first(ctx)
		}
		return nil, context.DeadlineExceeded
	}
	good.inFlight.Add(100)
	r.SetBackends([]*Backend{vanishing, good})
	go vanishing.Watch(t.Context(), time.Hour)
	want(t, r.get(), "200")
}

func TestShufflingSpreadsTheRequestsOfAClientThatTakesTurns(t *testing.T) {
	for _, policy := range []Policy{RoundRobin, LeastLoad} {
		b := New(Settings{Policy: policy, Shuffle: true}, nil)
		b.SetBackends([]*Backend{NewBackend(nil, 1), NewBackend(nil, 1)})
		met := map[*Backend]bool{}
		for turn := range 200 {
			picked := b.pick(nil)
			picked.inFlight.Add(-1)
			if turn%2 == 0 {
				met[picked] = true
			}
		}
		if len(met) != 2 {
			t.Errorf("with %s, one replica got all of a client's requests", policy)
		}
	}
}

func TestShufflingDoesNotSendEveryQuickRequestToTheIdlerVersion(t *testing.T) {
	for _, policy := range []Policy{LeastLoad, WeightedLoad} {
		old, busier, fresh := NewBackend(nil, 1), NewBackend(nil, 1), NewBackend(nil, 1)
		fresh.SetVersion(2)
		old.inFlight.Store(3)
		busier.inFlight.Store(5)
		b := New(Settings{Policy: policy, Shuffle: true}, nil)
		b.SetBackends([]*Backend{old, busier, fresh})
		got := map[*Backend]int{}
		for range 900 {
			picked := b.pick(nil)
			picked.inFlight.Add(-1)
			got[picked]++
		}
		if got[busier] > 0 || got[fresh] < 200 || got[fresh] > 400 {
			t.Errorf("with %s, the replicas got %d, %d and %d requests", policy, got[old], got[busier], got[fresh])
		}
	}
}
