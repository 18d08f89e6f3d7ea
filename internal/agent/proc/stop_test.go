package proc

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

// running is a script whose first line of output is a process ID.
type running struct {
	spec    wire.ProcSpec
	pid     int
	printed proctree.Process
	offset  int64
}

func start(t *testing.T, table *Table, script string) running {
	t.Helper()
	r := running{spec: wire.ProcSpec{ID: wire.ProcID{Job: 1, Step: wire.StepRun}, Script: script, Log: "run.log"}}
	var err error
	if r.pid, err = table.Start(t.Context(), r.spec); err != nil {
		t.Fatal(err)
	}
	output, follower := io.Pipe()
	defer output.Close()
	go func() {
		_, err := table.Follow(t.Context(), wire.FollowProcRequest{ID: r.spec.ID}, follower)
		follower.CloseWithError(err)
	}()
	line, _ := bufio.NewReader(output).ReadString('\n')
	pid, err := strconv.Atoi(strings.TrimSpace(line))
	if err != nil {
		t.Fatal(err)
	}
	r.printed, r.offset = proctree.Identify(pid), int64(len(line))
	return r
}

// finish returns the script's exit, and its output after the first line.
func (r running) finish(t *testing.T, table *Table) (wire.Exit, string) {
	t.Helper()
	var rest strings.Builder
	exit, err := table.Follow(t.Context(), wire.FollowProcRequest{ID: r.spec.ID, Offset: r.offset}, &rest)
	if err != nil {
		t.Fatal(err)
	}
	return exit, rest.String()
}

func TestANewAgentTakesOverARunningScript(t *testing.T) {
	old := newTable(t, "")
	script := start(t, old, "echo $$; until [ -e ~/go ]; do sleep 0.05; done; echo after; exit 4")
	table := NewTable(old.dir, old.login, old.shim)
	if pid, err := table.Start(t.Context(), script.spec); pid != script.pid || !table.IsBusy() {
		t.Fatalf("starting it again gave the process %d, want %d: %v", pid, script.pid, err)
	}
	if err := os.WriteFile(filepath.Join(old.login.Home, "go"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if exit, rest := script.finish(t, table); exit != (wire.Exit{Code: 4, Usage: exit.Usage}) || rest != "after\n" {
		t.Errorf("got %+v and %q", exit, rest)
	}
}

func TestStopGivesNoticeAndThenKills(t *testing.T) {
	testenv.NeedPrograms(t, "setsid")
	for _, c := range []struct {
		script, says string
		grace        time.Duration
	}{
		{`trap 'echo saved; exit 0' TERM; sh -c 'echo $$; exec sleep 600' & wait`, "saved", time.Minute},
		{`setsid sh -c 'trap "" TERM; echo $$; exec sleep 600' & sleep 600`, "", 100 * time.Millisecond},
	} {
		table := newTable(t, "")
		script := start(t, table, c.script)
		table.StopJobs(t.Context(), c.grace, "the node is shutting down")
		exit, rest := script.finish(t, table)
		if !exit.Stopped || exit.Cause != "the node is shutting down" || !strings.Contains(rest, c.says) || script.printed.Alive() {
			t.Errorf("%s: got %+v and %q; its child is alive: %v", c.script, exit, rest, script.printed.Alive())
		}
	}
}

// Slurm signals a job's processes one by one, and the shim need not be the first.
func TestAScriptThatSavesBeforeItsShimIsSignalledHasNotFinished(t *testing.T) {
	table := newTable(t, "")
	script := start(t, table, `trap 'exit 0' TERM; echo $$; while :; do sleep 0.01; done`)
	shim := table.Shim(script.spec.ID)
	shim.Signal(syscall.SIGCONT)
	script.printed.Signal(syscall.SIGTERM)
	for script.printed.Alive() {
		time.Sleep(10 * time.Millisecond)
	}
	time.Sleep(100 * time.Millisecond)
	shim.Signal(syscall.SIGTERM)
	if exit, _ := script.finish(t, table); !exit.Stopped {
		t.Errorf("got %+v", exit)
	}
}

func TestAScriptThatIsStoppedBeforeItBeginsNeverRuns(t *testing.T) {
	table := newTable(t, "echo $$; sleep 600")
	script := start(t, table, "echo began")
	table.StopJobs(t.Context(), time.Minute, "it was cancelled")
	if exit, rest := script.finish(t, table); !exit.Stopped || strings.Contains(rest, "began") {
		t.Errorf("got %+v and %q", exit, rest)
	}
}

func TestAScriptWhoseShimDiesIsLost(t *testing.T) {
	table := newTable(t, "")
	script := start(t, table, "echo $$; sleep 600")
	record, _ := table.folder(script.spec.ID).started()
	record.Shim.Signal(syscall.SIGKILL)
	if exit, _ := script.finish(t, table); !exit.Lost || table.IsBusy() {
		t.Errorf("got %+v", exit)
	}
}

func TestOnlyAStepsOwnSSHProcessesAreStopped(t *testing.T) {
	table, neighbour := newTable(t, ""), newTable(t, "")
	stop := wire.StopProcRequest{ID: wire.ProcID{Job: 1, Step: wire.StepRun}, Grace: time.Minute}
	wantAlive := map[string]bool{table.SSHProcMark("1-run"): false, table.SSHProcMark("11-run"): true, neighbour.SSHProcMark("1-run"): true}
	processes := map[string]proctree.Process{}
	for mark := range wantAlive {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", "echo ready; read never")
		cmd.Env = []string{mark}
		_, _ = cmd.StdinPipe()
		output, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = cmd.Wait() })
		_, _ = bufio.NewReader(output).ReadString('\n')
		processes[mark] = proctree.Identify(cmd.Process.Pid)
	}
	_ = table.StopSSHProcs(t.Context(), stop)
	for mark, process := range processes {
		if process.Alive() != wantAlive[mark] {
			t.Errorf("with %s, alive is %v", mark, process.Alive())
		}
	}
}
