package manual_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

const patience = 3 * time.Minute

// script is what a page takes for granted, and what its commands should do.
type script struct {
	place place
	files map[string]string
	setUp func(*reader)
	// standIns replace, in commands, the names of things that only a real reader has. They may hold the reader's variables.
	standIns map[string]string
	// steps are keyed by a part of a command. The longest that fits counts.
	steps map[string]step
}

type step struct {
	before func(*reader)
	// input is what the reader types, by default a yes.
	input string
	// want is a pattern for testenv.Match, which the output must match.
	want string
	// endless commands get Ctrl-C, once they have printed want and check has passed.
	endless bool
	// check is a shell command that must come to succeed.
	check string
}

func (s script) stepFor(text string) step {
	var longest string
	for part := range s.steps {
		if strings.Contains(text, part) && len(part) > len(longest) {
			longest = part
		}
	}
	return s.steps[longest]
}

// reader is a user who follows one page.
type reader struct {
	*testenv.User
	t *testing.T
	// functions are the shell functions that the page has defined so far.
	functions string
}

func newReader(t *testing.T, where place, emulator *moto) *reader {
	testenv.NeedPrograms(t, "bash", "curl", "openssl", "python3", "scp", "ssh")
	r := &reader{User: where.newUser(t, emulator), t: t}
	t.Cleanup(r.endBackgroundWork)
	r.Vars["BROWSER"], r.Vars["REPOSITORY"] = "true", testenv.Root()
	r.Vars["PATH"] = r.Home + "/bin:" + r.Vars["PATH"]
	// OpenSSH ignores HOME, so it is told where the reader's config is.
	r.sh(`mkdir -p ~/bin ~/.ssh && touch ~/.ssh/config && ln -s "$(command -v aloft)" ~/bin
for program in ssh scp; do
  printf '#!/bin/sh\nexec %s -F ~/.ssh/config "$@"\n' "$(command -v $program)" >~/bin/$program && chmod +x ~/bin/$program
done
cp -r "$REPOSITORY"/{examples,deploy} .`)
	return r
}

// endBackgroundWork ends what would otherwise launch clusters again as they are removed.
func (r *reader) endBackgroundWork() {
	if _, err := os.Stat(filepath.Join(r.Vars.StateDir(), "server")); err != nil {
		return
	}
	for _, end := range []string{"serve down --all", "jobs cancel --all", "jobs pool down --all", "down --all-users"} {
		r.Run(append(strings.Fields(end), "--yes")...) // the user's own cleanup reports what is left
	}
	r.Must("api", "stop")
}

func (r *reader) shell(text string) *exec.Cmd {
	return r.Program("bash", "-e", "-o", "pipefail", "-c", r.functions+text)
}

func (r *reader) try(text string) error {
	if result := testenv.Capture(r.t, r.shell(text)); result.Code != 0 {
		return fmt.Errorf("%s\nexited with %d:\n%s", text, result.Code, result.Output())
	}
	return nil
}

// sh runs what a page leaves unsaid.
func (r *reader) sh(text string) {
	r.t.Helper()
	if err := r.try(text); err != nil {
		r.t.Fatal(err)
	}
}

func (r *reader) await(check string) {
	r.t.Helper()
	if check != "" {
		testenv.Eventually(r.t, patience, func() error { return r.try(check) })
	}
}

var function = regexp.MustCompile(`^\w+\(\) \{`)

// follow types one command of a page.
func (r *reader) follow(c command, s script) {
	text, step := c.text, s.stepFor(c.text)
	for shown, standIn := range s.standIns {
		text = strings.ReplaceAll(text, shown, standIn)
	}
	if step.before != nil {
		step.before(r)
	}
	output, err := os.Create(filepath.Join(r.t.TempDir(), "output"))
	if err != nil {
		r.t.Fatal(err)
	}
	defer output.Close()
	printed := func() string {
		data, _ := os.ReadFile(output.Name())
		return string(data)
	}
	defer func(start time.Time) {
		r.t.Logf("%s, in %.1fs\n$ %s\n%s", c.place, time.Since(start).Seconds(), text, printed())
	}(time.Now())

	cmd := r.shell(text)
	cmd.Stdin = strings.NewReader(os.Expand(cmp.Or(step.input, "y"), func(name string) string { return r.Vars[name] }) + "\n")
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = output, output, &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Start(); err != nil {
		r.t.Fatal(err)
	}
	if step.endless {
		r.interrupt(cmd, step, printed)
	} else if err := cmd.Wait(); err != nil {
		r.t.Fatalf("%s: %s: %v", c.place, text, err)
	} else {
		testenv.Match(r.t, printed(), step.want)
		r.await(step.check)
	}
	if function.MatchString(text) {
		r.functions += text + "\n"
	}
}

// interrupt lets an endless command do its work, and then stops it as a terminal would.
func (r *reader) interrupt(cmd *exec.Cmd, step step, printed func() string) {
	defer func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGINT)
		const jobUnfinished, interrupted = 101, 130
		if err := cmd.Wait(); err != nil && cmd.ProcessState.ExitCode() != jobUnfinished && cmd.ProcessState.ExitCode() != interrupted {
			r.t.Errorf("after Ctrl-C: %v", err)
		}
	}()
	testenv.Eventually(r.t, patience, func() error {
		if !regexp.MustCompile("(?ms)" + step.want).MatchString(printed()) {
			return errors.New("it has not printed " + step.want)
		}
		return nil
	})
	r.await(step.check)
}
