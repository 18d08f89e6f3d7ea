package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/server/client"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	startTimeout = 2 * time.Minute
	stopTimeout  = 15 * time.Minute
	pollEvery    = 10 * time.Millisecond
	// maxLogBytes is the size past which a log is set aside when its server next starts.
	maxLogBytes = 16 << 20
)

// Instance is a place for one server on this machine, with its files in aloft's folder.
type Instance struct{ dir, name string }

// Started is the server that `aloft api start` starts.
func Started(vars environ.Vars) Instance {
	return Instance{filepath.Join(vars.StateDir(), "server"), "server"}
}

// Private is the one that aloft starts by itself, for work that outlives a command.
func Private(vars environ.Vars) Instance {
	return Instance{filepath.Join(vars.StateDir(), "server"), "private"}
}

func (i Instance) path(extension string) string { return filepath.Join(i.dir, i.name+extension) }

// LogPath is where the server logs when it runs in the background.
func (i Instance) LogPath() string { return i.path(".log") }

// TokenLabel labels the token that the server makes for its owner each time it starts.
func (i Instance) TokenLabel() string {
	host, _ := os.Hostname()
	return "the " + strings.Replace(i.name, "private", "private server", 1) + " in " + i.dir + " on " + host
}

// RunFile is the file in which a running server says how to reach it.
type RunFile struct {
	client.Login
	PID int `json:"pid"`
	// Schema is the server's store.Schema.
	Schema int64 `json:"schema"`
}

// ErrRunning means that the instance already has a server.
var ErrRunning = errors.New("an API server is already running from this folder; `aloft api stop` stops it")

// Claim makes this process the instance's server until release is called.
func (i Instance) Claim(ctx context.Context) (release func(), err error) {
	if err := os.MkdirAll(i.dir, 0o700); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second) // one who only looks holds the lock for an instant
	defer cancel()
	lock, err := filelock.Acquire(ctx, i.path(".lock"))
	if errors.Is(err, filelock.ErrHeld) {
		return nil, ErrRunning
	} else if err != nil {
		return nil, err
	}
	i.Withdraw()
	return func() {
		i.Withdraw()
		_ = lock.Close()
	}, nil
}

// Publish says that the server is ready.
func (i Instance) Publish(login client.Login) error {
	text, _ := json.Marshal(RunFile{login, os.Getpid(), store.Schema()}) // plain structs always encode
	return atomicfile.Write(i.path(".json"), text, 0o600)
}

// Withdraw undoes Publish.
func (i Instance) Withdraw() { _ = os.Remove(i.path(".json")) }

// isClaimed uses a shared lock, so that two who look at once do not take each other for a server.
func (i Instance) isClaimed() bool {
	file, err := os.Open(i.path(".lock"))
	if err != nil {
		return false
	}
	defer file.Close()
	return errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// Find returns the run file of a server that is ready. A dead server's file is never
// trusted, as anyone may now have its port or its process ID.
func (i Instance) Find() (notice RunFile, ready bool) {
	if !i.isClaimed() {
		return notice, false
	}
	text, _ := os.ReadFile(i.path(".json"))
	return notice, json.Unmarshal(text, &notice) == nil
}

// Spawn runs this program in the background with arguments that make it claim the instance, and waits until a server is ready there.
// It first stops a server of an earlier version, which would refuse this one's requests. The new server carries on with its work.
func (i Instance) Spawn(ctx context.Context, vars environ.Vars, args ...string) (RunFile, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout,
		fmt.Errorf("the API server did not start within %s; see %s", startTimeout, i.LogPath()))
	defer cancel()
	if err := os.MkdirAll(i.dir, 0o700); err != nil {
		return RunFile{}, err
	}
	turn, err := filelock.Acquire(ctx, i.path(".spawn"))
	if err != nil {
		return RunFile{}, err
	}
	defer turn.Close()
	for told := false; i.isClaimed(); { // by one that is starting, ready or stopping
		if notice, ready := i.Find(); ready && notice.Schema >= store.Schema() {
			return notice, nil
		} else if ready && !told {
			told = true
			_ = syscall.Kill(notice.PID, syscall.SIGTERM) // it may just have gone
		}
		if err := wake.After(ctx, pollEvery); err != nil {
			return RunFile{}, err
		}
	}
	i.Withdraw()

	exited, logged, err := i.execute(ctx, vars, args)
	for err == nil {
		if notice, ready := i.Find(); ready {
			return notice, nil
		}
		select {
		case <-exited:
			text, _ := os.ReadFile(i.LogPath())
			return RunFile{}, errors.New(strings.TrimPrefix(strings.TrimSpace(string(text[min(logged, int64(len(text))):])), "Error: "))
		default:
			err = wake.After(ctx, pollEvery)
		}
	}
	return RunFile{}, err
}

// execute also returns how much the log held before.
func (i Instance) execute(ctx context.Context, vars environ.Vars, args []string) (exited <-chan struct{}, logged int64, err error) {
	if info, err := os.Stat(i.LogPath()); err == nil && (info.Size() < maxLogBytes || os.Rename(i.LogPath(), i.path(".old.log")) != nil) {
		logged = info.Size()
	}
	log, err := os.OpenFile(i.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, 0, err
	}
	defer log.Close()
	program, err := os.Executable()
	if err != nil {
		return nil, 0, err
	}
	cmd := exec.CommandContext(context.WithoutCancel(ctx), program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = vars.List(), log, log, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, 0, fmt.Errorf("starting the API server: %w", err)
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = cmd.Wait() // the log says why
	}()
	return ended, logged, nil
}

// Stop stops the instance's server and waits for it to go. It reports whether there was one.
func (i Instance) Stop(ctx context.Context) (found bool, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, stopTimeout,
		fmt.Errorf("the API server is still running after %s; see %s", stopTimeout, i.LogPath()))
	defer cancel()
	for told := false; err == nil && i.isClaimed(); err = wake.After(ctx, pollEvery) {
		found = true
		if notice, ready := i.Find(); ready && !told {
			told = true
			_ = syscall.Kill(notice.PID, syscall.SIGTERM) // it may just have gone
		}
	}
	return found, err
}
