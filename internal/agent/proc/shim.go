package proc

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// DefaultGrace is the time between SIGTERM and SIGKILL.
	DefaultGrace = 30 * time.Second

	// defaultStartupLimit ends a shell that a start-up file keeps waiting, which would keep its machine up for ever.
	defaultStartupLimit = 5 * time.Minute

	fifoDescriptor = 3
)

// UploadWaiter waits until what a script has written since a time is safe. An error fails the script.
type UploadWaiter func(since time.Time, say func(line string)) error

// Shim is the main function of the process that runs one script. It lives on
// after the script for as long as daemons that the script started do, to keep
// their output flowing and to remain their ancestor.
func Shim(dir string, stdin io.Reader, awaitUploads UploadWaiter) error {
	terminated, continued := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	signal.Notify(continued, syscall.SIGCONT)
	syscall.CloseOnExec(fifoDescriptor)
	_ = syscall.SetNonblock(fifoDescriptor, true)

	var job launch
	if err := json.NewDecoder(stdin).Decode(&job); err != nil {
		return fmt.Errorf("reading what to run: %w", err)
	}
	files := folder(dir)
	defer os.RemoveAll(files.credentials()) // in case the script never starts
	out, err := newOutput(job.Log, notify)
	if err != nil {
		return err
	}
	began, killsBefore := time.Now(), outOfMemoryKills()
	tree, err := startScript(job, out.pipe)
	if err != nil {
		return err
	}
	if err := atomicfile.WriteJSON(files.startedFile(), started{Shim: proctree.Self(), Script: tree.script, Log: job.Log}); err != nil {
		tree.end(0, tree.all, nil)
		return err
	}
	notify()

	exit := supervise(files, job, tree, out, terminated, continued)
	if exit.Code != 0 && !exit.Stopped && outOfMemoryKills() > killsBefore {
		exit.Cause = "a process was killed because the node ran out of memory; ask for more with `memory`"
	}
	if err := out.drain(); err != nil && exit.Cause == "" {
		exit.Cause = "part of the log was lost: " + err.Error()
	}
	_ = os.RemoveAll(files.credentials())
	for _, hint := range credentialHints(job.Log) {
		out.say("aloft: " + hint)
	}
	if err := awaitUploads(began, out.say); err != nil {
		exit.Code, exit.Cause = cmp.Or(exit.Code, 1), cmp.Or(exit.Cause, err.Error())
		out.say("aloft: " + err.Error())
	}
	exit.Usage = tree.usage()
	err = files.writeExit(exit)
	_ = syscall.Close(fifoDescriptor)

	out.logRemaining()
	<-tree.childless
	return err
}

// supervise waits for the script to end, by itself or on request, and clears up after it.
func supervise(files folder, job launch, tree *processTree, out *output, terminated, continued <-chan os.Signal) wire.Exit {
	neverRan := func(format string, args ...any) wire.Exit {
		tree.end(0, tree.all, nil)
		<-tree.exited
		cause := "the script never ran, because " + fmt.Sprintf(format, args...)
		out.note("aloft: " + cause)
		return wire.Exit{Code: cmp.Or(tree.code, 1), Cause: cause}
	}
	var exit wire.Exit
	select {
	case file := <-watchStartup(job, tree.exited):
		return neverRan("%s did not finish within %s; remove what waits there", file, job.StartupLimit)
	case <-tree.exited:
		if exit.Stopped = wasTerminatedToo(terminated, continued, tree.code); exit.Stopped {
			break
		}
		if file := job.Startup.Pending(); file != "" {
			return neverRan("the shell ended in %s; look there for exec, exit or a read-only variable, and run that only if `[ -t 0 ]`", file)
		}
		if job.KeepsBackground && tree.code == 0 {
			tree.await(detachTime, tree.attached, nil) // a `tee` may still be passing on the script's last lines
		} else if n := tree.endLeftovers(terminated); n > 0 {
			out.note(fmt.Sprintf("aloft: stopped %d background process(es) that the script left running; start one with setsid to keep it", n))
		}
		if _, err := os.Stat(files.stopFile()); err != nil {
			return wire.Exit{Code: tree.code}
		}
	case <-terminated:
		exit.Stopped = true
	}
	terms, err := atomicfile.ReadJSON[stop](files.stopFile())
	if err != nil {
		terms = stop{Grace: DefaultGrace, Cause: "the job was sent SIGTERM from outside aloft"}
	}
	if job.Startup.Pending() != "" { // the shell may ignore SIGTERM and run the script, which has nothing to save yet
		terms.Grace = 0
	}
	tree.end(terms.Grace, tree.all, nil)
	<-tree.exited
	exit.Code, exit.Cause = tree.code, terms.Cause
	return exit
}

// wasTerminatedToo reports whether a script that has just ended shared a SIGTERM with the shim, as when a scheduler signals every process.
// The script may have been the quicker of the two, and its exit code then says nothing about its work.
func wasTerminatedToo(terminated, continued <-chan os.Signal, code int) bool {
	flush := make(chan os.Signal, 1)
	signal.Notify(flush, syscall.SIGTERM)
	signal.Stop(flush) // it waits for the signals that are on their way to a channel

	// The shim's own signal may not have been sent yet.
	var patience time.Duration
	switch {
	case len(terminated) > 0:
		return true
	case len(continued) > 0: // Slurm sends this to every process before it sends SIGTERM to any
		patience = 2 * time.Second
	case code == 128+int(syscall.SIGTERM):
		patience = 100 * time.Millisecond
	}
	select {
	case <-terminated:
		return true
	case <-time.After(patience):
		return false
	}
}

// watchStartup sends the name of a start-up file in which the shell has stayed for longer than its limit.
func watchStartup(job launch, exited <-chan struct{}) <-chan string {
	stuck := make(chan string, 1)
	go func() {
		for before := ""; ; {
			now := job.Startup.Pending()
			if now == "" {
				return
			}
			if now == before {
				stuck <- now
				return
			}
			select {
			case <-time.After(job.StartupLimit):
				before = now
			case <-exited:
				return
			}
		}
	}()
	return stuck
}

func startScript(job launch, stdout *os.File) (*processTree, error) {
	defer stdout.Close()
	adopts := proctree.AdoptOrphans()
	cmd := exec.Command(job.Argv[0], job.Argv[1:]...) //nolint:noctx // the tree ends it
	cmd.Env, cmd.Dir, cmd.Stdout = job.Env, job.Dir, stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		if errors.Is(err, syscall.E2BIG) {
			return nil, errors.New("the job's variables are too large for the system to pass on; put large values in a file")
		}
		return nil, fmt.Errorf("starting the shell: %w", err)
	}
	return watchTree(proctree.Identify(cmd.Process.Pid), adopts), nil
}

// notify tells the agent that the script has started or printed more. If the FIFO is full, the agent has been told already.
func notify() { _, _ = syscall.Write(fifoDescriptor, []byte{0}) }
