package server_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// balancer passes each connection to the first server that takes it, and cuts it after cutAfter bytes have come back.
type balancer struct {
	endpoint string
	cutAfter atomic.Int64
	cuts     atomic.Int32
}

func newBalancer(t *testing.T, servers ...*testenv.APIServer) *balancer {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	b := &balancer{endpoint: "http://" + listener.Addr().String()}
	b.cutAfter.Store(1 << 60)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go b.pass(conn, servers)
		}
	}()
	return b
}

func (b *balancer) pass(conn net.Conn, servers []*testenv.APIServer) {
	defer conn.Close()
	for _, server := range servers {
		if upstream, err := new(net.Dialer).DialContext(context.Background(), "tcp", strings.TrimPrefix(server.Endpoint, "http://")); err == nil {
			go func() {
				_, _ = io.Copy(upstream, conn)
				_ = upstream.Close()
			}()
			if _, err := io.CopyN(conn, upstream, b.cutAfter.Load()); err == nil {
				b.cuts.Add(1)
			}
			return
		}
	}
}

// background starts a command, and returns once it has printed a text. wait returns all that it printed.
func background(t *testing.T, cmd *exec.Cmd, until string) (wait func() (string, error)) {
	t.Helper()
	out, _ := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	if cmd.Start() != nil {
		t.Fatal("it did not start")
	}
	var seen string
	for lines := bufio.NewReader(out); ; {
		line, err := lines.ReadString('\n')
		seen += line
		if strings.Contains(line, until) {
			return func() (string, error) {
				rest, _ := io.ReadAll(lines)
				return seen + string(rest), cmd.Wait()
			}
		} else if err != nil {
			t.Fatalf("it never said %q:\n%s", until, seen)
		}
	}
}

// slowly is config that keeps a launch under way for some seconds after its pod is made.
func slowly(seconds int) string {
	_, bash, _ := testenv.Images()
	return fmt.Sprintf(`kubernetes: {pod_config: {spec: {terminationGracePeriodSeconds: 1, `+
		`initContainers: [{name: slow, image: "%s", command: [sleep, "%d"]}]}}}`, bash, seconds)
}

func awaitPod(t *testing.T, cluster *testenv.Cluster) {
	t.Helper()
	testenv.Eventually(t, time.Minute, func() error {
		if cluster.Kubectl("get", "pods", "-o", "name") == "" {
			return errors.New("there is no pod")
		}
		return nil
	})
}

func TestOneOfTwoServersEndsMidLaunch(t *testing.T) {
	t.Parallel()
	newDatabase := testenv.Postgres(t)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			cluster, admin := onKubernetes(t, slowly(4))
			_, bash, _ := testenv.Images()
			shared := map[string]string{
				"SKYPILOT_DB_CONNECTION_URI": newDatabase(t), "ALOFT_SECRET_KEY": strings.Repeat("k", 32),
				"ALOFT_ADMIN_TOKEN": "sky_" + strings.Repeat("t", 32),
			}
			var servers []*testenv.APIServer
			for _, host := range []*testenv.User{admin, cluster.NewUser(bash)} {
				host.Vars = host.Vars.With(shared)
				servers = append(servers, host.StartAPIServer("--grace", "0s"))
			}
			ann := (&testenv.APIServer{Admin: admin, Endpoint: newBalancer(t, servers...).endpoint}).NewMember("ann", "user")

			ann.Write("project/notes", "uploaded to the first")
			wait := background(t, ann.Command("launch", "-y", "-c", "dev", "--workdir", "project", "cat notes"), "Launching on")
			awaitPod(t, cluster)
			if err := syscall.Kill(servers[0].PID, signal); err != nil {
				t.Fatal(err)
			}
			out, err := wait()
			says(t, out, "another starts it again", "uploaded to the first")
			if err != nil {
				t.Fatal(err)
			}
			jobs, pods := ann.Must("queue", "dev"), cluster.Kubectl("get", "pods", "-o", "name")
			if strings.Count(jobs, "SUCCEEDED") != 1 || len(strings.Fields(pods)) != 1 {
				t.Errorf("there should be one job on one pod:\n%s%s", jobs, pods)
			}
			ann.Must("down", "-y", "dev")
		})
	}
}

func TestEndingALaunch(t *testing.T) {
	t.Parallel()
	cluster, admin := onKubernetes(t, slowly(600))
	ann := admin.StartAPIServer().NewMember("ann", "user")
	interrupt := func(signal os.Signal) {
		cmd := ann.Command("launch", "-y", "-c", "dev")
		wait := background(t, cmd, "Launching on")
		awaitPod(t, cluster)
		_ = cmd.Process.Signal(signal)
		if out, err := wait(); err == nil {
			t.Fatalf("the launch succeeded:\n%s", out)
		}
	}
	nothingLeft := func(after string) {
		if left := cluster.Leftovers(); len(left) > 0 || strings.Contains(ann.Must("status"), "dev") {
			t.Fatalf("after %s there is a record, or %v", after, left)
		}
	}
	interrupt(os.Interrupt)
	nothingLeft("Ctrl-C")

	interrupt(syscall.SIGHUP)
	id, _, _ := strings.Cut(strings.Split(ann.Must("api", "status"), "\n")[1], " ")
	says(t, ann.Must("api", "logs", id, "--no-follow"), "Launching on", "has not ended")
	ann.Must("api", "cancel", id)
	refused(t, ann, "cancelled", "api", "logs", id)
	nothingLeft("api cancel")
	says(t, ann.Must("api", "status", "-a", "-c", "dev"), "CANCELLED")
}

func TestRevokingATokenEndsItsStreams(t *testing.T) {
	t.Parallel()
	owner, user := testenv.NewUser(t), testenv.NewUser(t)
	server := owner.StartAPIServer("--single-user")
	token := strings.TrimSpace(owner.Must("api", "tokens", "create"))
	user.Must("api", "login", "-e", server.Endpoint, "--token", token)
	log := background(t, user.Command("launch", "-y", "-c", "dev", "--infra", "local", "echo begun; sleep 600"), ") begun")
	shell := background(t, user.Command("ssh", "dev", "echo begun; sleep 600"), "begun")
	owner.Must("api", "tokens", "revoke", token)
	out, _ := log()
	says(t, out, "was revoked")
	if _, err := shell(); err == nil || !strings.Contains(err.Error(), "255") {
		t.Errorf("the shell ended with %v", err)
	}
}

func TestCutConnectionsLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	user := testenv.NewUser(t)
	server := user.StartAPIServer("--single-user")
	flaky := newBalancer(t, server)
	client := testenv.NewUser(t)
	client.Must("api", "login", "-e", flaky.endpoint, "--token", server.Token)

	// The plan fits into this, but then the launch's events do not.
	flaky.cutAfter.Store(1900)
	const secret = "hunter2-must-not-be-seen"
	out := client.Must("launch", "-y", "-d", "-c", "dev", "--infra", "local", "--secret", "KEY="+secret,
		"seq 20; until [ -e go ]; do sleep 0.1; done; seq 21 60 | while read n; do echo $n; sleep 0.02; done")
	if strings.Count(out, "Launching on Local...") != 1 || flaky.cuts.Load() == 0 || strings.Contains(out, secret) {
		t.Errorf("after %d cuts:\n%s", flaky.cuts.Load(), out)
	}
	testenv.Eventually(t, time.Minute, func() error {
		if log := user.Run("logs", "dev", "--no-follow").Stdout; !strings.Contains(log, ") 20\n") {
			return errors.New(log)
		}
		return nil
	})

	// "The last 5 lines of the latest job" must go on meaning what it did.
	flaky.cutAfter.Store(1000)
	flaky.cuts.Store(0)
	wait := background(t, client.Command("logs", "dev", "--tail", "5"), ") 20")
	user.Must("exec", "dev", "touch go")
	out, err := wait()
	var got, want string
	for _, match := range regexp.MustCompile(`(?m)\) (\d+)$`).FindAllStringSubmatch(out, -1) {
		got += " " + match[1]
	}
	for n := 16; n <= 60; n++ {
		want += fmt.Sprint(" ", n)
	}
	if err != nil || got != want || flaky.cuts.Load() < 2 {
		t.Errorf("after %d cuts (%v):\n%s", flaky.cuts.Load(), err, out)
	}
	user.MustNotKeep(secret)
	client.MustNotKeep(secret)
}
