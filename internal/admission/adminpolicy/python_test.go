package adminpolicy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/testenv"
)

// fakePython speaks the runner's side of the protocol, and misbehaves as the task says. The SDK's tests use the real runner.
const fakePython = `#!/bin/sh
echo "$*" >>"$NOTES/arguments"
echo $$ >>"$NOTES/started"
while read -r question <&3; do
  case $question in
  *hang*) sh -c 'while :; do sleep 1; done' "$NOTES" & : >"$NOTES/hanging"; wait ;;
  *crash*) exit 3 ;;
  *quit*) exit 0 ;;
  *bare*) exit 86 ;;
  *garble*) echo yes >&4 ;;
  *empty*) echo '200 "{}"' >&4 ;;
  *flood*) head -c 9000000 /dev/zero >&4 ;;
  *unknown*) echo '500 "no such class"' >&4 ;;
  *reject*) printf '%s\n' '400 "not\ntoday"' >&4 ;;
  *) printf '200 %s\n' "$question" >&4 ;;
  esac
done
`

type fixture struct {
	*Interpreters
	t     *testing.T
	notes string
	vars  environ.Vars
}

// newFixture's tests are not parallel, as a script cannot be run while another goroutine's fork holds it open for writing.
func newFixture(t *testing.T) fixture {
	notes := t.TempDir()
	python := filepath.Join(notes, "python3")
	if err := os.WriteFile(python, []byte(fakePython), 0o700); err != nil {
		t.Fatal(err)
	}
	f := fixture{&Interpreters{}, t, notes, environ.Vars{pythonVar: python, "NOTES": notes, "PATH": os.Getenv("PATH")}}
	t.Cleanup(func() {
		f.Close()
		testenv.Eventually(t, 10*time.Second, func() error {
			if left := testenv.Processes(notes); len(left) > 0 {
				return fmt.Errorf("these processes are left: %v", left)
			}
			return nil
		})
	})
	return f
}

func (f fixture) ask(ctx context.Context, task string) error {
	answer, err := Ask(ctx, f.Interpreters, "team.Policy", f.vars, Question{Task: task, Config: "{}"})
	if err == nil && answer.Task != task {
		f.t.Errorf("the question %q got the answer %q", task, answer.Task)
	}
	return err
}

func (f fixture) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(f.notes, name))
	return string(text)
}

func TestManyQuestionsShareAFewInterpreters(t *testing.T) {
	f := newFixture(t)
	var asking sync.WaitGroup
	for i := range 1000 {
		asking.Go(func() {
			if err := f.ask(t.Context(), fmt.Sprint("run: echo hunter2\nname: job-", i)); err != nil {
				t.Error(err)
			}
		})
	}
	asking.Wait()
	if started := strings.Count(f.read("started"), "\n"); started > maxInterpreters {
		t.Errorf("%d interpreters were started", started)
	}
	if arguments := f.read("arguments"); strings.Contains(arguments, "hunter2") || !strings.Contains(arguments, "team.Policy") {
		t.Errorf("the arguments were %s", arguments)
	}
}

func TestAnInterpreterIsKeptOnlyForItsOwnEnvironmentAndForAWhile(t *testing.T) {
	f := newFixture(t)
	for i := range 2 * maxInterpreters {
		f.vars["SHELL_NUMBER"] = fmt.Sprint(i)
		if err := errors.Join(f.ask(t.Context(), "a"), f.ask(t.Context(), "b")); err != nil {
			t.Fatal(err)
		}
	}
	if started := strings.Count(f.read("started"), "\n"); started != 2*maxInterpreters || len(f.idle) != maxInterpreters {
		t.Errorf("%d interpreters were started, and %d are kept", started, len(f.idle))
	}
	latest := f.idle[maxInterpreters-1]
	latest.born = latest.born.Add(-interpreterLife)
	if err := f.ask(t.Context(), "c"); err != nil || !latest.hasExited() {
		t.Errorf("an old interpreter was kept, or did not answer: %v", err)
	}
}

func TestAPolicyThatMisbehavesLetsNothingThrough(t *testing.T) {
	f := newFixture(t)
	for task, want := range map[string]string{
		"crash": "exit status 3", "quit": "ended without an answer", "bare": "lacks aloft's package", "garble": "status", "empty": "not JSON",
		"flood": "limit of 8 MiB", "unknown": "no such class", "reject": "rejected the request: not\ntoday",
	} {
		err := f.ask(t.Context(), task)
		_, rejected := errors.AsType[*RejectedError](err)
		if err == nil || !strings.Contains(err.Error(), want) || rejected != (task == "reject") {
			t.Errorf("%s: got %v, want %s", task, err, want)
		}
		if err := f.ask(t.Context(), "the next"); err != nil {
			t.Errorf("after %s: %v", task, err)
		}
	}

	ctx, giveUp := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- f.ask(ctx, "hang") }()
	testenv.Eventually(t, 10*time.Second, func() error {
		_, err := os.Stat(filepath.Join(f.notes, "hanging"))
		return err
	})
	giveUp()
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Errorf("a hang ended with %v", err)
	}
}

func TestWhichPythonRunsAPolicy(t *testing.T) {
	root := t.TempDir()
	at := func(path string) string { return filepath.Join(root, path) }
	for _, program := range []string{"venv/bin/aloft", "venv/bin/python3", "system/python3", "alone/aloft"} {
		if err := errors.Join(os.MkdirAll(filepath.Dir(at(program)), 0o700), os.WriteFile(at(program), nil, 0o700)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink(at("venv/bin/aloft"), at("system/aloft")); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ executable, named, path, want string }{
		{"venv/bin/aloft", "", "system", "venv/bin/python3"},
		{"system/aloft", "", "system", "venv/bin/python3"},
		{"alone/aloft", "", "system", "system/python3"},
		{"venv/bin/aloft", "/opt/python", "system", "/opt/python"},
		{"alone/aloft", "", "alone", ""},
	} {
		got, err := findPython(environ.Vars{pythonVar: c.named, "PATH": at(c.path)}, at(c.executable))
		if !strings.HasSuffix(got, c.want) || (err != nil) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
