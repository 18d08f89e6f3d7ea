// Package resident keeps one program running on a node, through its own crashes and the agent's.
package resident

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

// Keeper runs a node's resident.
type Keeper struct {
	Dir string
	Env environ.Vars
	// Occupy keeps the node from being idle until done is called.
	Occupy func() (done func())

	// mu keeps a program from starting while it is being replaced.
	mu    sync.Mutex
	asked wake.Signal
}

func (k *Keeper) specFile() string    { return filepath.Join(k.Dir, "resident.json") }
func (k *Keeper) processFile() string { return filepath.Join(k.Dir, "process.json") }

func (k *Keeper) spec() wire.Resident {
	spec, _ := atomicfile.ReadJSON[wire.Resident](k.specFile()) // most nodes have none
	return spec
}

func (k *Keeper) process() proctree.Process {
	process, _ := atomicfile.ReadJSON[proctree.Process](k.processFile()) // absent until the first start
	return process
}

// Find implements wire.FindResident.
func (k *Keeper) Find(context.Context, wire.None) (wire.Residence, error) {
	return wire.Residence{Dir: k.Dir, Arch: runtime.GOARCH, Resident: k.spec(), LastWords: k.lastWords()}, nil
}

// Set implements wire.Reside.
func (k *Keeper) Set(ctx context.Context, spec wire.Resident) (wire.None, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.asked.Broadcast()
	if reflect.DeepEqual(spec, k.spec()) {
		return wire.None{}, nil
	}
	// Stopped first, or an agent that died in between would leave the old program running as the new.
	k.stopLocked(context.WithoutCancel(ctx))
	if err := errors.Join(os.MkdirAll(k.Dir, 0o700), atomicfile.WriteJSON(k.specFile(), spec)); err != nil {
		return wire.None{}, fmt.Errorf("saving the resident: %w", err)
	}
	return wire.None{}, nil
}

// Stop ends the program, which a Run that goes on starts again.
func (k *Keeper) Stop(ctx context.Context) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stopLocked(ctx)
}

func (k *Keeper) stopLocked(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stopGrace)
	defer cancel()
	process := k.process()
	process.Signal(syscall.SIGTERM)
	outlast(ctx, process)
	process.Signal(syscall.SIGKILL)
}

func outlast(ctx context.Context, process proctree.Process) {
	for process.Alive() && ctx.Err() == nil {
		_ = wake.After(ctx, pollEvery) // the loop asks ctx
	}
}

// Run starts the program as often as it ends, until ctx does.
func (k *Keeper) Run(ctx context.Context) {
	for ctx.Err() == nil {
		k.mu.Lock()
		asked := k.asked.Next()
		k.mu.Unlock()
		var retry <-chan time.Time
		if len(k.spec().Command) > 0 && !k.runOnce(ctx) {
			retry = time.After(restartPause)
		}
		select {
		case <-asked:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

func (k *Keeper) runOnce(ctx context.Context) (rests bool) {
	defer k.Occupy()()
	running, ended := context.WithCancel(ctx)
	defer ended()
	go k.keepLogShort(running)
	outlast(ctx, k.process())
	if ctx.Err() != nil { // an earlier agent may have left it running
		return false
	}
	cmd, err := k.start(ctx)
	if err != nil {
		slog.Error("starting the resident", "error", err)
		return false
	}
	_ = cmd.Wait() // its log says why
	return cmd.ProcessState.ExitCode() == wire.ResidentRests
}

func (k *Keeper) start(ctx context.Context) (*exec.Cmd, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := ctx.Err(); err != nil { // the last Stop may be over, and nothing else would end it
		return nil, err
	}
	k.trimLog()
	log, err := os.OpenFile(k.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	spec := k.spec()
	if len(spec.Command) == 0 {
		return nil, errors.New("it has been removed")
	}
	cmd := exec.Command(spec.Command[0], spec.Command[1:]...) //nolint:noctx // it outlives an agent that is replaced
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = k.Dir, k.Env.With(spec.Env).List(), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		_, _ = fmt.Fprintln(log, err)
		return nil, err
	}
	if err := atomicfile.WriteJSON(k.processFile(), proctree.Identify(cmd.Process.Pid)); err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait()) // nothing could find it again
	}
	return cmd, nil
}
