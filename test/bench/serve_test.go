//go:build bench

package bench_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// frontends is three ways to the same two replicas on this machine.
type frontends struct {
	user               *testenv.User
	pid                int
	aloft, bare, nginx string
}

func newFrontends(t *testing.T) frontends {
	testenv.NeedPrograms(t, "nginx", "wrk")
	user := testenv.NewUser(t).WithReplicaProgram()
	f := frontends{user: user, pid: user.StartAPIServer("--single-user").PID}
	user.Must("serve", "up", "-y", "-n", "web", user.Write("task.yaml",
		"service: {replicas: 2}\nresources: {ports: 18080}\nworkdir: app\nrun: ./replica $ALOFT_SERVE_PORT"))
	user.AwaitService("web", "1:READY 1:READY", "")
	var services []struct{ Replicas []struct{ Address string } }
	if err := json.Unmarshal([]byte(user.Must("serve", "status", "-o", "json")), &services); err != nil {
		t.Fatal(err)
	}
	replicas := []string{services[0].Replicas[0].Address, services[0].Replicas[1].Address}
	f.aloft, f.bare, f.nginx = strings.TrimSpace(user.Must("serve", "status", "--endpoint")), bareProxy(t, replicas),
		nginxProxy(t, user, replicas)
	return f
}

func listen(t *testing.T) net.Listener {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

type bufferPool struct{ sync.Pool }

func (p *bufferPool) Get() []byte  { return *p.Pool.Get().(*[]byte) }
func (p *bufferPool) Put(b []byte) { p.Pool.Put(&b) }

// bareProxy is the standard library's, with its connections and buffers reused.
func bareProxy(t *testing.T, replicas []string) string {
	// It gets the room that the balancer has, so that the collector runs as seldom.
	headroom := make([]byte, 32<<20)
	t.Cleanup(func() { runtime.KeepAlive(headroom) })
	var turn atomic.Uint32
	listener := listen(t)
	server := &http.Server{Handler: &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetXForwarded()
			r.Out.URL.Scheme, r.Out.URL.Host = "http", replicas[turn.Add(1)%2]
		},
		Transport:    &http.Transport{MaxIdleConnsPerHost: 1024, DisableCompression: true},
		BufferPool:   &bufferPool{sync.Pool{New: func() any { return new(make([]byte, 32<<10)) }}},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}}
	go server.Serve(listener) //nolint:errcheck // wrk would report it
	t.Cleanup(func() { _ = server.Close() })
	return "http://" + listener.Addr().String()
}

func nginxProxy(t *testing.T, user *testenv.User, replicas []string) string {
	listener := listen(t)
	address := listener.Addr().String()
	_ = listener.Close()
	config := user.Write("nginx.conf", fmt.Sprintf(`daemon off; worker_processes auto; pid %[1]s/nginx.pid;
error_log /dev/null; events { worker_connections 4096; }
http { access_log off; client_body_temp_path %[1]s; proxy_temp_path %[1]s; keepalive_requests 1000000;
  upstream replicas { least_conn; server %[2]s; server %[3]s; keepalive 128; keepalive_requests 1000000; }
  server { listen %[4]s; location / { proxy_pass http://replicas; proxy_http_version 1.1; proxy_set_header Connection "";
    proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 8 256k; } } }`,
		t.TempDir(), replicas[0], replicas[1], address))
	cmd := user.Program("nginx", "-c", config)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() })
	testenv.Eventually(t, 10*time.Second, func() error {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		if err == nil {
			err = conn.Close()
		}
		return err
	})
	return "http://" + address
}

var wrkRate = regexp.MustCompile(`Requests/sec:\s+([\d.]+)`)

func TestBalancerThroughput(t *testing.T) {
	f := newFrontends(t)
	for _, reply := range []struct{ name, path string }{{"small replies", "/"}, {"1 MB replies", "/large"}} {
		var rates [3][]float64
		for range 5 {
			for i, endpoint := range []string{f.aloft, f.bare, f.nginx} {
				report := succeed(t, f.user.Program("wrk", "-t1", "-c32", "-d3s", endpoint+reply.path))
				if strings.Contains(report, "Non-2xx") || strings.Contains(report, "Socket errors") {
					t.Fatal(report)
				}
				rate, _ := strconv.ParseFloat(wrkRate.FindStringSubmatch(report)[1], 64)
				rates[i] = append(rates[i], rate)
			}
		}
		middle := func(i int) float64 { return slices.Sorted(slices.Values(rates[i]))[2] }
		ours, bare, nginx := middle(0), middle(1), middle(2)
		verdict(t, ours >= 0.9*bare,
			"balancer, %-14s %6.0f a second   %.2f of a bare proxy's %.0f (at least 0.90)   %.2f of nginx's %.0f",
			reply.name, ours, ours/bare, bare, ours/nginx, nginx)
	}
}

func openTokens(ctx context.Context, t *testing.T, endpoint, pause string) *bufio.Scanner {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, endpoint+"/tokens?pause="+pause, nil)
	res, err := http.DefaultClient.Do(req) //nolint:bodyclose // ctx ends it
	if err != nil || res.StatusCode != http.StatusOK {
		t.Fatal(res, err)
	}
	return bufio.NewScanner(res.Body)
}

func TestBalancerTokenDelay(t *testing.T) {
	f := newFrontends(t)
	var services []struct{ Replicas []struct{ Address string } }
	_ = json.Unmarshal([]byte(f.user.Must("serve", "status", "-o", "json")), &services) // it has been read once
	var delays [3][]time.Duration
	for range 5 {
		for i, endpoint := range []string{"http://" + services[0].Replicas[0].Address, f.nginx, f.aloft} {
			ctx, cancel := context.WithCancel(t.Context())
			for tokens, count := openTokens(ctx, t, endpoint, "5ms"), 0; count < 200 && tokens.Scan(); count++ {
				made, _ := strconv.ParseInt(tokens.Text(), 10, 64)
				delays[i] = append(delays[i], time.Since(time.Unix(0, made)))
			}
			cancel()
		}
	}
	middle := func(i int) time.Duration { return slices.Sorted(slices.Values(delays[i]))[len(delays[i])/2] }
	nginx, ours := middle(1)-middle(0), middle(2)-middle(0)
	verdict(t, ours <= 2*nginx, "delay added to a token: nginx %s   aloft %s   ratio %.2f (limit 2)",
		nginx, ours, float64(ours)/float64(nginx))
}

func TestBalancerMemory(t *testing.T) {
	f := newFrontends(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	streams := make([]*bufio.Scanner, 5000)
	for i := range streams {
		streams[i] = openTokens(ctx, t, f.aloft, "1s")
	}
	for range 15 {
		for _, tokens := range streams {
			if !tokens.Scan() {
				t.Fatal("a stream has ended: ", tokens.Err())
			}
		}
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", f.pid))
	kib, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s+(\d+)`).FindSubmatch(status)[1]))
	verdict(t, kib <= 500<<10, "5,000 open streams: the server's peak is %d MiB (limit 500)", kib>>10)
}
