package serve_test

import (
	"bufio"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/testenv"
)

func TestTheExampleStreams(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "python3")
	user := testenv.NewUser(t).WithReplicaProgram()
	if err := os.Symlink(filepath.Join(testenv.Root(), "examples"), filepath.Join(user.Dir, "examples")); err != nil {
		t.Fatal(err)
	}
	const token = "marker-of-the-token"
	user.Must("serve", "up", "-y", "-n", "chat", "examples/service/task.yaml", "--secret", "TOKEN="+token)
	url := strings.TrimSpace(user.Must("serve", "status", "chat", "--endpoint")) + "/v1/chat/completions"
	wantIn(t, ask(http.DefaultClient, http.MethodPost, url).text, "401")

	req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url,
		strings.NewReader(`{"stream": true, "messages": [{"content": "hello `+strings.Repeat("and ", 9999)+`"}]}`))
	req.Header.Set("Authorization", "Bearer "+token)
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	first, _ := bufio.NewReader(res.Body).ReadString('\n') // the whole reply would take a quarter of an hour
	_ = res.Body.Close()
	wantIn(t, first, `data: {`, `"content": "hello "`)

	wantIn(t, user.Must("serve", "logs", "chat", "-s"), "sky_logs")
	logs, _ := filepath.Glob(filepath.Join(user.Home, "sky_logs", "service", "chat", "*.log"))
	files, _ := filepath.Glob(filepath.Join(user.Vars.StateDir(), "state.db*"))
	shown := user.Must("status", "-v") + user.Must("serve", "status", "-o", "json") + user.Must("status", "chat-1", "-o", "json")
	for _, path := range append(files, logs...) {
		data, _ := os.ReadFile(path)
		shown += string(data)
	}
	wantIn(t, shown, "GET /v1/models", "Replica 1 is READY", "0 to 4, at 8 requests in flight")
	if len(logs) != 3 || strings.Contains(shown, token) {
		t.Errorf("want three logs, and the token nowhere; got %q", logs)
	}
}

func TestABadRolloutStopsItself(t *testing.T) {
	t.Parallel()
	user := testenv.NewUser(t).WithReplicaProgram()
	taskOf := func(version string) string { return user.Write("task.yaml", serviceTask(t, version, "{replicas: 1}")) }
	wantIn(t, user.Must("serve", "up", "-y", "--wait", "-n", "web", taskOf("A")), "Version 1 of web has taken over")
	endpoint := strings.TrimSpace(user.Must("serve", "status", "web", "--endpoint"))

	ask(http.DefaultClient, http.MethodGet, endpoint)
	ctx, stop := context.WithCancel(t.Context())
	var client sync.WaitGroup
	client.Go(func() {
		for wake.After(ctx, 20*time.Millisecond) == nil {
			ask(http.DefaultClient, http.MethodGet, endpoint+"/work")
		}
	})
	result := user.Run("serve", "update", "-y", "--wait", "web", taskOf("broken"))
	stop()
	client.Wait()
	const why = "version 1 goes on, as version 2 was rolled back: it failed"
	if result.Code == 0 || !strings.Contains(result.Stderr, why) {
		t.Fatalf("the update ended with %d:\n%s", result.Code, result.Output())
	}
	wantIn(t, user.Must("serve", "status", "web"), why)
	wantIn(t, ask(http.DefaultClient, http.MethodGet, endpoint).text, "A 1")

	crashes := user.Write("task.yaml", strings.Replace(serviceTask(t, "C", "{replicas: 1}"), "run: ", "run: exit 3; ", 1))
	if result = user.Run("serve", "update", "-y", "--wait", "web", crashes); result.Code == 0 {
		t.Error("a version that never became ready counts as having taken over")
	}
	wantIn(t, result.Stderr, "version 1 goes on, as version 3 never became ready")
}

func TestTLSHealingAndARestartedController(t *testing.T) {
	t.Parallel()
	user := testenv.NewUser(t).WithReplicaProgram()
	server := user.StartAPIServer("--single-user")
	lender := httptest.NewUnstartedServer(nil)
	lender.EnableHTTP2 = true
	lender.StartTLS()
	defer lender.Close()
	key, _ := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	user.Write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	user.Write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})))

	var endpoint string
	testenv.WithSpareEndpointPort(t.Context(), func() {
		endpoint = up(user, serviceTask(t, "A", "{replicas: 2, load_balancing_policy: round_robin, tls: {keyfile: key.pem, certfile: cert.pem}}"))
	})
	awaitAnswers := func(one, other string) {
		t.Helper()
		testenv.Eventually(t, time.Minute, func() error {
			got := ask(lender.Client(), http.MethodGet, endpoint).text + "," + ask(lender.Client(), http.MethodGet, endpoint).text
			if got != one+","+other && got != other+","+one {
				return errors.New(got)
			}
			return nil
		})
	}
	user.AwaitService("web", "1:READY 1:READY", "")
	wantIn(t, endpoint, "https://")
	awaitAnswers("A 1", "A 2")

	if err := syscall.Kill(server.PID, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, time.Minute, func() error {
		if !ask(lender.Client(), http.MethodGet, endpoint).failed {
			return errors.New("the endpoint has outlived its server")
		}
		return nil
	})
	user.StartAPIServer("--single-user")
	awaitAnswers("A 1", "A 2")

	user.Must("cancel", "-y", "web-1") // its server dies
	user.Must("serve", "down", "-y", "web", "--replica-id", "2")
	awaitAnswers("A 3", "A 4")
}

func TestWhatIsRefused(t *testing.T) {
	t.Parallel()
	user := testenv.NewUser(t).WithReplicaProgram()
	for task, complaint := range map[string]string{
		"run: x":              "needs a `service` section",
		"service: {}\nrun: x": "resources.ports must open one port",
		serviceTask(t, "A", "{load_balancer: {bearer_token: $UNSET}}"): "not among the task's secrets",
		serviceTask(t, "A", "{tls: {keyfile: no, certfile: none}}"):    "service.tls",
	} {
		wantIn(t, user.Run("serve", "up", "--dryrun", user.Write("task.yaml", task)).Stderr, complaint)
	}
	wantIn(t, user.Run("serve", "update", "--dryrun", "web", user.Write("task.yaml", serviceTask(t, "A", "{}"))).Stderr, `no service "web"`)

	// Two replicas that both insist on one port of one machine: a probe of the second would reach the first.
	up(user, "service: {replicas: 2}\nresources: {ports: 18765}\nworkdir: app\nrun: ./replica")
	user.AwaitService("web", "1:READY", "port 18765 is taken")
	wantIn(t, user.Run("serve", "up", "-y", "-n", "web", "task.yaml").Stderr, "aloft serve update web")
	wantIn(t, user.Run("serve", "rollback", "-y", "web").Stderr, "no earlier version")
}

func TestTwoServersOnOneMachineDoNotShareAPort(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only on Linux does a port's claim hold across servers")
	}
	// Neither replica listens until both have been given their ports.
	gate := filepath.Join(t.TempDir(), "gate")
	users := map[string]*testenv.User{"A": testenv.NewUser(t).WithReplicaProgram(), "B": testenv.NewUser(t).WithReplicaProgram()}
	for version, user := range users {
		up(user, "service: {replicas: 1}\nresources: {ports: 18766}\nworkdir: app\nenvs: {VERSION: "+version+"}\n"+
			"run: until test -e "+gate+"; do sleep 0.1; done; ./replica $ALOFT_SERVE_PORT")
		user.AwaitService("web", "1:STARTING", "")
	}
	users["A"].Write(gate, "")
	for version, user := range users {
		user.AwaitService("web", "1:READY", "")
		url := strings.TrimSpace(user.Must("serve", "status", "web", "--endpoint"))
		if got := ask(http.DefaultClient, http.MethodGet, url).text; !strings.Contains(got, version) {
			t.Errorf("the service of %s answered %q", version, got)
		}
	}
}
