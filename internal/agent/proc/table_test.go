package proc

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/agent/shell"
	"github.com/aloft-run/aloft/internal/wire"
)

// TestMain lets the test's own binary be the shim.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "shim" {
		os.Exit(m.Run())
	}
	if err := Shim(os.Args[2], os.Stdin, func(time.Time, func(string)) error { return nil }); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func newTable(t *testing.T, bashrc string) *Table {
	t.Helper()
	home, dir := t.TempDir(), nodedir.Dir(t.TempDir())
	if err := os.WriteFile(filepath.Join(home, ".bashrc"), []byte(bashrc+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, left := range proctree.Descendants(Roots(dir.Path("procs"))...) {
			left.Signal(syscall.SIGKILL)
		}
	})
	return NewTable(dir.Path("procs"), shell.NewLogin(home, dir), []string{os.Args[0], "shim"})
}

func run(t *testing.T, table *Table, spec wire.ProcSpec) (wire.Exit, string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	spec.Log = spec.ID.String() + ".log"
	if _, err := table.Start(ctx, spec); err != nil {
		t.Fatal(err)
	}
	var log strings.Builder
	exit, err := table.Follow(ctx, wire.FollowProcRequest{ID: spec.ID}, &log)
	if err != nil {
		t.Fatal(err)
	}
	return exit, log.String()
}

func TestTheScriptRunsWhateverBashrcLeavesBehind(t *testing.T) {
	for _, bashrc := range []string{
		"return", "read line; cat", "sh", "cd /", "set -eu", "set -o noclobber", "set -u; echo $UNSET", "if then", "VALUE=other",
		"trap 'exit 0' EXIT", "trap 'exit 0' ERR", "exec >/dev/null 2>&1", "exec </dev/zero", "exec 9>&-",
		"alias .=true cd=true export=true exit=true", "cd() { :; }; exit() { :; }; .() { :; }; printf() { :; }; builtin cd /",
		"echo 'exit 0' >~/env; export BASH_ENV=~/env ENV=~/env",
	} {
		script := `false || echo "$VALUE in ${PWD##*/} $(head -c1 | wc -c | tr -d ' ')" >&2; sh -c 'exit 3'; exit $?`
		exit, log := run(t, newTable(t, bashrc), wire.ProcSpec{Script: script, Env: map[string]string{"VALUE": "own"}})
		if exit.Code != 3 || !strings.Contains(log, "own in sky_workdir 0\n") {
			t.Errorf("after %q: %+v, with the log %q", bashrc, exit, log)
		}
	}
}

func TestAScriptThatBashrcKeepsFromRunningFails(t *testing.T) {
	for _, bashrc := range []string{"exec sh", "exit", "exec bash -c true", "trap 'exit 0' DEBUG", "readonly VALUE=other", "exec sleep 600"} {
		table := newTable(t, bashrc)
		if strings.Contains(bashrc, "sleep") {
			table.startupLimit = time.Second
		}
		exit, log := run(t, table, wire.ProcSpec{Script: "echo began", Env: map[string]string{"VALUE": "own"}})
		if exit.Code == 0 || !strings.Contains(exit.Cause, "~/.bashrc") || !strings.Contains(log, exit.Cause) || strings.Contains(log, "began") {
			t.Errorf("after %q: %+v, with the log %q", bashrc, exit, log)
		}
	}
}

func TestOnlyASetupThatSucceedsKeepsItsBackground(t *testing.T) {
	for code, wantAlive := range []bool{true, false} {
		table := newTable(t, "")
		script := fmt.Sprintf("nohup sleep 600 & echo $!; exit %d", code)
		_, log := run(t, table, wire.ProcSpec{ID: wire.ProcID{Job: 1, Step: "setup"}, Script: script, KeepsBackground: true})
		pid, err := strconv.Atoi(strings.Fields(log)[0])
		if alive := proctree.Identify(pid).Alive(); err != nil || alive != wantAlive || table.IsBusy() {
			t.Errorf("after code %d: alive is %v and busy is %v, with the log %q", code, alive, table.IsBusy(), log)
		}
	}
}
