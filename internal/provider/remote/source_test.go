package remote_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

// group is machines that are folders on this one, and that reach each other over loopback.
type group struct {
	t         *testing.T
	installer *remote.Installer
	uplink    testenv.Wire
	agentSize int
}

func newGroup(t *testing.T) *group {
	testenv.Need(t, runtime.GOOS == "linux", "only Linux runs the agent that is uploaded")
	agents := testenv.Agents(t)
	packed, err := agents.Linux(t.Context(), runtime.GOARCH)
	if err != nil {
		t.Fatal(err)
	}
	return &group{t: t, installer: remote.NewInstaller(agents), agentSize: len(packed)}
}

type machine struct {
	remote.Machine
	dir string
}

func (g *group) add(programs ...string) machine {
	home, dir := homeWith(g.t, append(programs, "gzip")...), g.t.TempDir()
	shell := func(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) error {
		cmd := exec.CommandContext(ctx, "/bin/sh", "-c", script)
		cmd.Env, cmd.Stdout, cmd.Stderr = []string{"PATH=" + home, "HOME=" + home}, stdout, stderr
		input, err := cmd.StdinPipe()
		if err != nil {
			return err
		}
		go func() {
			testenv.Pass(input, stdin, 0, &g.uplink)
			_ = input.Close()
		}()
		return cmd.Run()
	}
	setup := "dir=" + shellquote.Word(dir) + "; set -- " + string(wire.VacateHost) + " ."
	return machine{remote.Machine{Shell: shell, Setup: setup, Peers: remote.Peers{Group: "g", Share: wire.Share{IP: "127.0.0.1"}}}, dir}
}

func (g *group) addFetcher() machine { return g.add("bash", "sha256sum", "timeout") }

// call runs the agent on machines at once, and checks how many uploads that takes.
func (g *group) call(uploads int, machines ...machine) {
	g.t.Helper()
	before := g.uplink.Bytes()
	var calls sync.WaitGroup
	for _, m := range machines {
		calls.Go(func() {
			if _, err := remote.Call[wire.None, wire.HostReply[wire.None]](g.t.Context(), g.installer, m.Machine, wire.None{}); err != nil {
				g.t.Error(err)
			}
			if left, _ := filepath.Glob(filepath.Join(m.dir, "agent.*")); len(left) > 0 {
				g.t.Errorf("the install left %s", left)
			}
		})
	}
	calls.Wait()
	if sent := g.uplink.Bytes() - before; sent/g.agentSize != uploads {
		g.t.Errorf("%d bytes were sent, which is not %d agents of %d", sent, uploads, g.agentSize)
	}
}

func TestTheAgentIsUploadedOnce(t *testing.T) {
	g := newGroup(t)
	first := []machine{g.addFetcher(), g.addFetcher(), g.addFetcher(), g.addFetcher()}
	g.call(1, first...)
	g.call(0, g.addFetcher())
	testenv.Eventually(t, 20*time.Second, func() error {
		processes, _ := filepath.Glob("/proc/*/cwd")
		for _, link := range processes {
			if dir, _ := os.Readlink(link); slices.ContainsFunc(first, func(m machine) bool { return m.dir == dir }) {
				return fmt.Errorf("%s is still sharing the agent", filepath.Dir(link))
			}
		}
		return nil
	})

	// Another command knows nothing of those, until one says that it has the agent.
	g.installer = remote.NewInstaller(testenv.Agents(t))
	g.call(0, first[2])
	g.call(0, g.addFetcher(), g.addFetcher())
}

func TestAMachineThatCannotFetchTheAgentIsSentIt(t *testing.T) {
	t.Run("it has no program to check it with", func(t *testing.T) {
		g := newGroup(t)
		g.call(1, g.addFetcher())
		g.call(1, g.add("bash", "timeout"))
	})
	t.Run("it cannot reach the source", func(t *testing.T) {
		g := newGroup(t)
		source := g.addFetcher()
		g.call(1, source)
		cutOff := g.add("sha256sum", "timeout")
		// This stands for an nc whose packets are dropped, once its time is up.
		cutOff.Setup += `; echo 'exit 1' >"$HOME/nc"; chmod +x "$HOME/nc"`
		g.call(1, cutOff)
	})
	t.Run("the source has lost it", func(t *testing.T) {
		g := newGroup(t)
		source := g.addFetcher()
		g.call(1, source)
		if err := os.RemoveAll(source.dir); err != nil {
			t.Fatal(err)
		}
		g.call(1, g.addFetcher(), g.addFetcher(), g.addFetcher())
	})
	t.Run("the source's copy has been changed", func(t *testing.T) {
		g := newGroup(t)
		source := g.addFetcher()
		g.call(1, source)
		// It still runs with a byte more at its end.
		// It is replaced rather than written to, since the last call's process may not have exited yet.
		path := filepath.Join(source.dir, "aloft-agent")
		binary, err := os.ReadFile(path)
		if err == nil {
			err = errors.Join(os.Remove(path), os.WriteFile(path, append(binary, 'x'), 0o700))
		}
		if err != nil {
			t.Fatal(err)
		}
		g.call(2, g.addFetcher(), g.addFetcher())
	})
}
