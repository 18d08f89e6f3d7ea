// Package scenarios_test runs the same scripts, through the real binary, on every provider.
package scenarios_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/aloft-run/aloft/internal/testenv"
)

type launchFlags struct{}

func TestScenarios(t *testing.T) {
	t.Parallel()
	for _, place := range targets() {
		t.Run(place.name, func(t *testing.T) {
			t.Parallel()
			testscript.Run(t, params(place, "testdata"))
		})
	}
}

// TestCommandLine runs the scripts that need no provider but this machine.
func TestCommandLine(t *testing.T) {
	t.Parallel()
	testscript.Run(t, params(targets()[0], filepath.Join("testdata", "cli")))
}

func TestCommandLineThroughAServer(t *testing.T) {
	t.Parallel()
	testscript.Run(t, params(target{setUp: throughOwnServer, has: targets()[0].has}, filepath.Join("testdata", "cli")))
}

func params(place target, dir string) testscript.Params {
	corpus := filepath.Join(testenv.Root(), "..", "shared", "corpus", "tasks")
	return testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			t := env.T().(testing.TB)
			skipRepeat(t, place, filepath.Base(t.Name()))
			user, flags := place.setUp(t)
			examples := filepath.Join(testenv.Root(), "examples")
			env.Vars = append([]string{"WORK=" + env.WorkDir, "CORPUS=" + corpus, "EXAMPLES=" + examples, "$=$"}, user.Vars.List()...)
			env.Values[launchFlags{}] = flags
			return nil
		},
		Condition: func(condition string) (bool, error) {
			if word, ok := strings.CutPrefix(condition, "has:"); ok {
				return slices.Contains(place.has, word), nil
			}
			if condition == "corpus" {
				_, err := os.Stat(corpus)
				return err == nil, nil
			}
			return false, fmt.Errorf("unknown condition %q", condition)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"aloft":      exitsWith(0, "aloft"),
			"launch":     exitsWith(0, "launch"),
			"exits":      exits,
			"eventually": eventually,
		},
	}
}

// run runs a program and returns its exit code. `launch` stands for `aloft launch -y` on the target.
func run(ts *testscript.TestScript, args []string) int {
	if args[0] == "launch" {
		args = slices.Concat([]string{"aloft", "launch", "-y"}, ts.Value(launchFlags{}).([]string), args[1:])
	}
	err := ts.Exec(args[0], args[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	ts.Check(err)
	return 0
}

func exitsWith(want int, program ...string) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated {
			ts.Fatalf("say which exit code is expected, with `exits`")
		}
		if got := run(ts, slices.Concat(program, args)); got != want {
			ts.Fatalf("exit code %d, want %d", got, want)
		}
	}
}

// exits CODE PROGRAM [ARG...]
func exits(ts *testscript.TestScript, negated bool, args []string) {
	want, err := strconv.Atoi(args[0])
	ts.Check(err)
	exitsWith(want)(ts, negated, args[1:])
}

// eventually PATTERN PROGRAM [ARG...] repeats a command until either of its outputs matches.
func eventually(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	deadline := time.Now().Add(time.Minute)
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		run(ts, args[1:])
		if pattern.MatchString(ts.ReadFile("stdout") + ts.ReadFile("stderr")) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("the output never matched %s", pattern)
		}
		time.Sleep(pause)
	}
}
