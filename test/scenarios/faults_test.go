package scenarios_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// TestKilledClient kills launch and down at points spread over their whole
// length. Each target checks, when the test ends, that nothing is left.
func TestKilledClient(t *testing.T) {
	onEveryProvider(t, func(t *testing.T, place target, user *testenv.User, launch []string) {
		rounds := 4
		if place.name == "local" {
			rounds = 12
		}
		launch = append(launch, "-c", "victim", "--num-nodes", "2", "--cpus", "1", "-d", "sleep 600")
		down := []string{"down", "-y", "victim"}
		timed := func(args []string) time.Duration {
			start := time.Now()
			user.Must(args...)
			return time.Since(start)
		}
		launchTime, downTime := timed(launch), timed(down)

		random := rand.New(rand.NewPCG(1, 2))
		kill := func(args []string, round int, length time.Duration) {
			cmd := user.Command(args...)
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Duration((float64(round) + random.Float64()) / float64(rounds) * float64(length)))
			_, _ = cmd.Process.Kill(), cmd.Wait()
		}
		for round := range rounds {
			kill(launch, round, launchTime)
			if round%2 == 1 {
				user.Must(launch...) // what was left must not get in the way
				kill(down, round, downTime)
			}
			user.Must("status", "--refresh")
			user.Must(down...)
			// Discovery asks the provider, so it would find a cluster that had slipped off the record.
			status := user.Run("status", "--discover")
			if !strings.Contains(status.Stdout, "No existing clusters") || strings.Contains(status.Stderr, "Found") {
				t.Fatalf("round %d left:\n%s", round, status.Output())
			}
		}
	})
}

func TestInterruptDetaches(t *testing.T) {
	onEveryProvider(t, func(t *testing.T, _ target, user *testenv.User, launch []string) {
		cmd := user.Command(append(launch, "-c", "dev", "echo running; until [ -e ~/go ]; do sleep 0.1; done; echo finished")...)
		stdout, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		lines := bufio.NewReader(stdout)
		for line, err := "", error(nil); !strings.HasSuffix(line, ") running\n"); line, err = lines.ReadString('\n') {
			if err != nil {
				t.Fatal("the job's output never came")
			}
		}
		_ = cmd.Process.Signal(os.Interrupt)
		rest, _ := io.ReadAll(lines)
		_ = cmd.Wait()
		if cmd.ProcessState.ExitCode() != 101 || !strings.Contains(string(rest), "aloft logs dev 1") {
			t.Errorf("after Ctrl-C: %v, and\n%s", cmd.ProcessState, rest)
		}
		user.Must("ssh", "dev", "touch go")
		if log := user.Must("logs", "dev"); !strings.Contains(log, ") finished\n") {
			t.Errorf("the job did not go on:\n%s", log)
		}
	})
}

func TestAgentIsUpgradedInTheMiddleOfAJob(t *testing.T) {
	t.Parallel()
	user, flags := onLocal(t)
	launch := append([]string{"launch", "-y", "-c", "duo", "--num-nodes", "2"}, flags...)
	user.Must(append(launch, "-d", "echo before; until [ -e ~/go ]; do sleep 0.1; done; echo after")...)
	agent := []string{"ssh", "duo-worker1", "echo $PPID"}
	before := user.Must(agent...)

	newer := otherBuild(t, user, "9")
	if result := testenv.Capture(t, user.Program(newer, append(launch, "touch ~/go")...)); result.Code != 0 {
		t.Fatal(result.Output())
	}
	for _, args := range [][]string{{"logs", "duo"}, {"exec", "duo", "true"}, launch} {
		if result := user.Run(args...); result.Code != 1 || !strings.Contains(result.Stderr, "a newer aloft") {
			t.Errorf("the older aloft's %s: %+v", args[0], result)
		}
	}
	if after := testenv.Capture(t, user.Program(newer, agent...)); after.Code != 0 || after.Stdout == before {
		t.Errorf("the agent was not replaced: %+v", after)
	}
	log := testenv.Capture(t, user.Program(newer, "logs", "duo", "1")).Stdout
	if strings.Count(log, ") before\n") != 2 || strings.Count(log, ") after\n") != 2 {
		t.Errorf("the job's log is:\n%s", log)
	}
}

func TestDeletingTheStateFolderEndsLocalNodes(t *testing.T) {
	t.Parallel()
	user, flags := onLocal(t)
	user.Must(append([]string{"launch", "-y", "-d", "sleep 600"}, flags...)...)
	testenv.Eventually(t, time.Minute, func() error {
		if len(testenv.Processes(filepath.Join(user.Vars.StateDir(), "local"))) < 4 {
			return errors.New("the job has not started")
		}
		return os.RemoveAll(user.Vars.StateDir())
	})
	testenv.Eventually(t, time.Minute, func() error {
		if left := testenv.Processes(user.Vars.StateDir()); len(left) > 0 {
			return fmt.Errorf("still running: %v", left)
		}
		return nil
	})
}

// TestLogIsByteForByte has a progress bar redraw two million times, then fail at once.
func TestLogIsByteForByte(t *testing.T) {
	t.Parallel()
	user, flags := onLocal(t)
	const redraws = 2_000_000
	bar := strings.Repeat("#", 77) + "\xff\x00"
	script := fmt.Sprintf(`yes "$(printf '%s\377N')" | head -n %d | tr 'N\n' '\0\r'; printf '\nthe last line\n'; exit 1`, bar[:77], redraws)
	user.Write("task.yaml", "name: bar\nrun: |\n  export LC_ALL=C\n  "+script+"\n")
	want := strings.Repeat(bar+"\r", redraws) + "\n"

	followed := user.Run(append([]string{"launch", "-y", "-c", "dev", "task.yaml"}, flags...)...)
	for name, result := range map[string]testenv.Result{"followed": followed, "stored": user.Run("logs", "dev", "--no-follow")} {
		_, output, _ := strings.Cut(result.Stdout, "Job started. Streaming logs...\n")
		prefix, output, _ := strings.Cut(output, ") ")
		if !strings.HasPrefix(output, want+prefix+") the last line\n") || result.Code != 100 {
			t.Errorf("the %s log has %d bytes, want %d and the last line; exit code %d", name, len(output), len(want), result.Code)
		}
	}
}

// TestManyAutodowns launches fifty clusters with --down while refreshes run.
func TestManyAutodowns(t *testing.T) {
	t.Parallel()
	user, flags := onLocal(t)
	const clusters = 50
	var launches sync.WaitGroup
	for i := range clusters {
		launches.Go(func() {
			// On a slow machine, a timer of one minute would end the first clusters while the last still launch.
			launch := append([]string{"launch", "-y", "--down", "-i", "30", "-c", fmt.Sprint("c", i), "true"}, flags...)
			if result := user.Run(launch...); result.Code != 0 {
				t.Errorf("launch %d: %s", i, result.Output())
			}
			status := user.Run("status", "--refresh", fmt.Sprint("c", i), fmt.Sprint("c", (i+1)%clusters))
			if !strings.Contains(status.Stdout, "30m (down)") {
				t.Errorf("c%d lost its setting:\n%s", i, status.Output())
			}
		})
	}
	launches.Wait()
	user.ShortenIdleTimers("*", 30*time.Minute)

	// No client runs until they have all removed themselves.
	testenv.Eventually(t, 4*time.Minute, func() error {
		if nodes, _ := filepath.Glob(filepath.Join(user.Home, ".aloft", "local", "*", "head")); len(nodes) > 0 {
			return fmt.Errorf("%d nodes are left", len(nodes))
		}
		return nil
	})
	if result := user.Run("status", "--refresh"); strings.Count(result.Stderr, "is gone: autodown after ") != clusters {
		t.Errorf("the refresh said:\n%s", result.Output())
	}
}

// TestShutdownNotice sends a node SIGTERM, as a drain does.
func TestShutdownNotice(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "ps")
	user, flags := onLocal(t)
	user.Write("task.yaml", `
num_nodes: 2
run: |
  trap 'sleep 1; echo checkpoint written; exit 0' TERM
  echo ready; sleep 600 & wait
config:
  hooks:
    - {run: echo "hook for $SKYPILOT_HOOK_EVENT", events: [preemption]}
`)
	launch := append([]string{"launch", "-y", "-c", "dev"}, flags...)
	user.Must(append(launch, "-d", "task.yaml")...)
	testenv.Eventually(t, time.Minute, func() error {
		if log := user.Run("logs", "dev", "--no-follow").Stdout; strings.Count(log, ") ready") < 2 {
			return errors.New(log)
		}
		return nil
	})
	user.Run("ssh", "dev-worker1", "kill -TERM $(ps -o ppid= -p $PPID)")
	result := user.Run("logs", "dev")
	if strings.Count(result.Stdout, "checkpoint written") != 2 ||
		!strings.Contains(result.Stdout, "the node is shutting down") || result.Code != 100 {
		t.Errorf("exit code %d:\n%s", result.Code, result.Output())
	}

	testenv.Eventually(t, time.Minute, func() error {
		if status := user.Must("status", "--refresh"); !strings.Contains(status, "INIT") || !strings.Contains(status, "worker1") {
			return errors.New(status)
		}
		return nil
	})
	user.Must("ssh", "dev", "true") // in INIT is when it is needed
	if result := user.Run("ssh", "dev-worker1", "true"); result.Code != 255 || !strings.Contains(result.Stderr, "aloft launch -c dev") {
		t.Errorf("ssh to the dead node: %+v", result)
	}
	user.Must(launch...)
	if log := user.Must("ssh", "dev-worker1", "cat .sky/hooks/preemption.log"); log != "hook for preemption\n" {
		t.Errorf("the hook's log is %q", log)
	}
}
