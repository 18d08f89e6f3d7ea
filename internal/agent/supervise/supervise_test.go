package supervise

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

// TestMain lets the test's own binary be the supervisor, and an agent that tells each caller its process ID.
func TestMain(m *testing.M) {
	commands := map[string]func(context.Context, nodedir.Dir) error{"init": Run, "container-init": Stub, "serve": tellPID}
	if len(os.Args) != 3 || commands[os.Args[1]] == nil {
		os.Exit(m.Run())
	}
	if err := commands[os.Args[1]](context.Background(), nodedir.Dir(os.Args[2])); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func tellPID(ctx context.Context, dir nodedir.Dir) error {
	syscall.CloseOnExec(ListenerDescriptor)
	if script, err := os.ReadFile(dir.Path("script")); err == nil {
		if err := exec.CommandContext(ctx, "sh", "-c", string(script), string(dir)).Run(); err != nil {
			return err
		}
	}
	listener, err := net.FileListener(os.NewFile(ListenerDescriptor, "listener"))
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			_, _ = fmt.Fprintln(conn, os.Getpid())
			_ = conn.Close()
		}
	}
	return err
}

type testNode struct {
	nodedir.Dir
	boot wire.Boot
	t    *testing.T
}

func newNode(t *testing.T) *testNode {
	t.Parallel()
	keys := wire.NodeKeys{Host: wire.NewKey(), Peer: wire.NewKey()}
	n := &testNode{nodedir.Dir(t.TempDir()), wire.Boot{ListenHost: "127.0.0.1", Keys: keys, Client: wire.NewKey().Public()}, t}
	own, err := os.Executable()
	if err := errors.Join(err, os.Symlink(own, n.Binary())); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := Remove(context.Background(), n.Dir); err != nil {
			t.Error(err)
		}
	})
	return n
}

func (n *testNode) start(boot wire.Boot) wire.Booted {
	n.t.Helper()
	booted, err := Start(n.t.Context(), n.Dir, boot)
	if err != nil {
		n.t.Fatal(err)
	}
	return booted
}

// agent connects only once, since the supervisor must keep the port open while its agent restarts.
func (n *testNode) agent(port int) proctree.Process {
	n.t.Helper()
	conn, err := new(net.Dialer).DialContext(n.t.Context(), "tcp", "127.0.0.1:"+strconv.Itoa(port))
	if err != nil {
		n.t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	var pid int
	if _, err := fmt.Fscan(conn, &pid); err != nil {
		n.t.Fatal(err)
	}
	return proctree.Identify(pid)
}

func (n *testNode) awaitEnd(isAlive func() bool) {
	n.t.Helper()
	testenv.Eventually(n.t, time.Minute, func() error {
		if isAlive() {
			return errors.New("the process still runs")
		}
		return nil
	})
}

func TestStartRestartsTheAgentOnlyForAChange(t *testing.T) {
	n := newNode(t)
	port := n.start(n.boot).Port
	first := n.agent(port)
	if n.agent(n.start(n.boot).Port) != first {
		t.Error("the same Boot restarted the agent")
	}

	enrolled := n.start(wire.Boot{Enrol: true, Client: wire.NewKey().Public()})
	identity, _ := n.Identity()
	if n.agent(port) != first || len(identity.Clients) != 2 || string(enrolled.Keys.Host) != string(n.boot.Keys.Host) {
		t.Errorf("enrolling restarted the agent or changed its keys; it has %d clients", len(identity.Clients))
	}

	n.boot.Keys.Host = wire.NewKey()
	if n.start(n.boot).Port != port || n.agent(port) == first {
		t.Error("new keys should restart the agent on the same port")
	}
	if identity, _ := n.Identity(); len(identity.Clients) != 1 {
		t.Errorf("after new keys, %d clients have access, want 1", len(identity.Clients))
	}
}

func TestAnAgentComesBackOnItsPort(t *testing.T) {
	n := newNode(t)
	port := n.start(n.boot).Port
	killed := n.agent(port)
	killed.Signal(syscall.SIGKILL)
	n.awaitEnd(killed.Alive)
	stopped := n.agent(port)

	if err := Stop(n.Dir); err != nil {
		t.Fatal(err)
	}
	n.awaitEnd(func() bool { return Running(n.Dir) })
	if stopped.Alive() {
		t.Error("the supervisor ended before its agent")
	}
	if revived, err := Revive(t.Context(), n.Dir); err != nil || revived.Port != port || !n.agent(port).Alive() {
		t.Errorf("revived on port %d, want %d: %v", revived.Port, port, err)
	}
}

func TestAContainersFirstProcessBecomesTheSupervisor(t *testing.T) {
	n := newNode(t)
	stub := exec.CommandContext(t.Context(), n.Binary(), "container-init", string(n.Dir))
	if err := errors.Join(stub.Start(), AwaitStub(t.Context(), n.Dir)); err != nil {
		t.Fatal(err)
	}
	if parent := proctree.Describe(n.agent(n.start(n.boot).Port))[0].Parent; parent != stub.Process.Pid {
		t.Errorf("the agent's parent is %d, want the first process, %d", parent, stub.Process.Pid)
	}
	if err := errors.Join(Stop(n.Dir), stub.Wait()); err != nil {
		t.Errorf("the first process did not end well: %v", err)
	}
}

func TestRemoveEndsDetachedProcessesAndDeletesEveryFile(t *testing.T) {
	n := newNode(t)
	testenv.NeedPrograms(t, "setsid")
	script := `cd "$0"; mkdir -p sealed/inner; chmod 500 sealed; setsid sleep 600 & echo $! >detached`
	if err := os.WriteFile(n.Path("script"), []byte(script), 0o600); err != nil {
		t.Fatal(err)
	}
	agent := n.agent(n.start(n.boot).Port)
	text, _ := os.ReadFile(n.Path("detached"))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	detached := proctree.Identify(pid)
	if !detached.Alive() {
		t.Fatalf("the detached process %q does not run", text)
	}

	if err := Remove(t.Context(), n.Dir); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(string(n.Dir)); !errors.Is(err, fs.ErrNotExist) || agent.Alive() || detached.Alive() {
		t.Errorf("the folder: %v; the agent is alive: %v; the detached process is: %v", err, agent.Alive(), detached.Alive())
	}
}
