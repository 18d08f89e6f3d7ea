// Package daemon keeps one program running on a node, through its own crashes and the agent's.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	restartPause = time.Second
	// stopGrace is less than the time that a pod gets to end.
	stopGrace = 20 * time.Second
	pollEvery = 100 * time.Millisecond
)

// Runner runs a node's daemon.
type Runner struct {
	Dir string
	Env environ.Vars
	// MarkBusy keeps the node from being idle until done is called.
	MarkBusy func() (done func())

	// mu keeps a program from starting while it is being replaced.
	mu    sync.Mutex
	asked wake.Signal
}

func (r *Runner) specFile() string    { return filepath.Join(r.Dir, "resident.json") }
func (r *Runner) processFile() string { return filepath.Join(r.Dir, "process.json") }

func (r *Runner) spec() wire.Daemon {
	spec, _ := atomicfile.ReadJSON[wire.Daemon](r.specFile()) // most nodes have none
	return spec
}

func (r *Runner) process() proctree.Process {
	process, _ := atomicfile.ReadJSON[proctree.Process](r.processFile()) // absent until the first start
	return process
}

// Find implements wire.FindDaemon.
func (r *Runner) Find(context.Context, wire.None) (wire.DaemonStatus, error) {
	return wire.DaemonStatus{Dir: r.Dir, Arch: runtime.GOARCH, Daemon: r.spec(), LogTail: r.logTail()}, nil
}

// Set implements wire.RunDaemon.
func (r *Runner) Set(ctx context.Context, spec wire.Daemon) (wire.None, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.asked.Broadcast()
	if reflect.DeepEqual(spec, r.spec()) {
		return wire.None{}, nil
	}
	// Stopped first, or an agent that died in between would leave the old program running as the new.
	r.stopLocked(context.WithoutCancel(ctx))
	if err := errors.Join(os.MkdirAll(r.Dir, 0o700), atomicfile.WriteJSON(r.specFile(), spec)); err != nil {
		return wire.None{}, fmt.Errorf("saving the daemon: %w", err)
	}
	return wire.None{}, nil
}

// Stop ends the program, which a Run that goes on starts again.
func (r *Runner) Stop(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopLocked(ctx)
}

func (r *Runner) stopLocked(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stopGrace)
	defer cancel()
	process := r.process()
	process.Signal(syscall.SIGTERM)
	awaitExit(ctx, process)
	process.Signal(syscall.SIGKILL)
}

func awaitExit(ctx context.Context, process proctree.Process) {
	for process.Alive() && ctx.Err() == nil {
		_ = wake.After(ctx, pollEvery) // the loop asks ctx
	}
}

// Run starts the program as often as it ends, until ctx does.
func (r *Runner) Run(ctx context.Context) {
	for ctx.Err() == nil {
		r.mu.Lock()
		asked := r.asked.Next()
		r.mu.Unlock()
		var retry <-chan time.Time
		if len(r.spec().Command) > 0 && !r.runOnce(ctx) {
			retry = time.After(restartPause)
		}
		select {
		case <-asked:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

func (r *Runner) runOnce(ctx context.Context) (idle bool) {
	defer r.MarkBusy()()
	running, ended := context.WithCancel(ctx)
	defer ended()
	go r.keepLogShort(running)
	awaitExit(ctx, r.process())
	if ctx.Err() != nil { // an earlier agent may have left it running
		return false
	}
	cmd, err := r.start(ctx)
	if err != nil {
		slog.Error("starting the daemon", "error", err)
		return false
	}
	_ = cmd.Wait() // its log says why
	return cmd.ProcessState.ExitCode() == wire.DaemonIdleExit
}

func (r *Runner) start(ctx context.Context) (*exec.Cmd, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := ctx.Err(); err != nil { // the last Stop may be over, and nothing else would end it
		return nil, err
	}
	r.trimLog()
	log, err := os.OpenFile(r.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	spec := r.spec()
	if len(spec.Command) == 0 {
		return nil, errors.New("it has been removed")
	}
	cmd := exec.Command(spec.Command[0], spec.Command[1:]...) //nolint:noctx // it outlives an agent that is replaced
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = r.Dir, r.Env.With(spec.Env).List(), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		_, _ = fmt.Fprintln(log, err)
		return nil, err
	}
	if err := atomicfile.WriteJSON(r.processFile(), proctree.Identify(cmd.Process.Pid)); err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait()) // nothing could find it again
	}
	return cmd, nil
}
