package proc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/agent/shell"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/credentials/bundle"
	"github.com/aloft-run/aloft/internal/wire"
)

// Table is the scripts of one node, those that an earlier agent started included.
type Table struct {
	dir   string
	login shell.Login
	shim  []string
	// startupLimit is launch.StartupLimit.
	startupLimit time.Duration
	// echo, if set, copies a script's output from an offset to where EchoTo said.
	echo func(files folder, offset int64)

	mu      sync.Mutex
	running map[folder]*watcher
}

// NewTable keeps its files in dir. Shim is the command that calls Shim, less
// the last argument.
func NewTable(dir string, login shell.Login, shim []string) *Table {
	return &Table{dir: dir, login: login, shim: shim, startupLimit: defaultStartupLimit, running: map[folder]*watcher{}}
}

func (t *Table) folder(id wire.ProcID) folder {
	return folder(filepath.Join(t.dir, strconv.Itoa(id.Job)+"-"+filepath.Base(id.Step)))
}

// Start runs a script unless it has been started before, and returns its process ID.
func (t *Table) Start(ctx context.Context, spec wire.ProcSpec) (int, error) {
	files := t.folder(spec.ID)
	t.mu.Lock()
	w := t.watchLocked(files)
	_, err := files.started()
	whyFailed := func() string { return "the shim ended" }
	if err != nil && w.hasEnded() {
		if w, whyFailed, err = t.spawnLocked(files, spec); err != nil {
			t.mu.Unlock()
			return 0, err
		}
		if t.echo != nil && spec.ID.Job > 0 { // hooks share their logs, so a copy would repeat earlier runs
			go t.echo(files, 0)
		}
	}
	t.mu.Unlock()

	s, err := w.awaitStart(ctx, files)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, errors.New(whyFailed())
	}
	return s.Script.PID, err
}

// spawnLocked starts a shim. WhyFailed returns why a shim that has ended failed.
func (t *Table) spawnLocked(files folder, spec wire.ProcSpec) (w *watcher, whyFailed func() string, err error) {
	if err := errors.Join(os.RemoveAll(string(files)), os.MkdirAll(string(files), 0o700), files.reserveExit()); err != nil {
		return nil, nil, fmt.Errorf("preparing the script's folder: %w", err)
	}
	if spec.Env, err = bundle.Unpack(spec.Env, files.credentials()); err != nil {
		return nil, nil, err
	}
	command, err := t.login.Script(string(files), spec)
	if err != nil {
		return nil, nil, err
	}
	job, err := json.Marshal(launch{
		Command: command, Log: filepath.Join(t.login.Own, spec.Log), KeepsBackground: spec.KeepsBackground, StartupLimit: t.startupLimit,
	})
	if err != nil {
		return nil, nil, fmt.Errorf("encoding the script: %w", err)
	}
	if err := syscall.Mkfifo(files.fifo(), 0o600); err != nil {
		return nil, nil, fmt.Errorf("making a FIFO: %w", err)
	}
	// Opened here and inherited, so that the fifo has a writer from before the shim exists.
	fifo, err := os.OpenFile(files.fifo(), os.O_RDWR, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("opening a FIFO: %w", err)
	}
	defer fifo.Close()
	stderr, err := os.Create(filepath.Join(string(files), "shim.log"))
	if err != nil {
		return nil, nil, fmt.Errorf("opening the shim's log: %w", err)
	}
	defer stderr.Close()

	cmd := exec.Command(t.shim[0], append(t.shim[1:len(t.shim):len(t.shim)], string(files))...) //nolint:noctx // it must outlive the agent
	cmd.Stdin, cmd.Stderr, cmd.ExtraFiles = bytes.NewReader(job), stderr, []*os.File{fifo}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, nil, fmt.Errorf("starting the shim: %w", err)
	}
	go func() { _ = cmd.Wait() }()
	return t.watchLocked(files), func() string {
		text, _ := os.ReadFile(stderr.Name())
		return "the script could not start: " + strings.TrimSpace(string(text))
	}, nil
}

// Follow copies a script's output from an offset to w, until the script has ended.
func (t *Table) Follow(ctx context.Context, req wire.FollowProcRequest, w io.Writer) (wire.Exit, error) {
	return t.follow(ctx, t.folder(req.ID), req.Offset, w)
}

func (t *Table) follow(ctx context.Context, files folder, offset int64, w io.Writer) (wire.Exit, error) {
	watcher := t.watch(files)
	s, err := watcher.awaitStart(ctx, files)
	if errors.Is(err, fs.ErrNotExist) {
		return wire.Exit{Lost: true, Cause: "the node has no record of the job, so it must have been replaced"}, nil
	} else if err != nil {
		return wire.Exit{}, err
	}

	log, err := os.Open(s.Log)
	if err == nil { // the script may have deleted its own log
		defer log.Close()
	}
	buffer := make([]byte, 64<<10)
	for {
		changed, ended := watcher.changed.Next(), watcher.hasEnded()
		if log != nil {
			// Only up to the present size, as a daemon may write for ever.
			size, _ := log.Seek(0, io.SeekEnd)
			n, err := io.CopyBuffer(w, io.NewSectionReader(log, offset, max(size-offset, 0)), buffer)
			offset += n
			if err != nil {
				return wire.Exit{}, fmt.Errorf("passing on the log: %w", err)
			}
		}
		if ended {
			return exitOf(files, s), nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return wire.Exit{}, context.Cause(ctx)
		}
	}
}

func exitOf(files folder, s started) wire.Exit {
	if exit, err := atomicfile.ReadJSON[wire.Exit](files.exitFile()); err == nil {
		return exit
	}
	// With no shim, nothing else would end a script that still runs.
	for _, orphan := range proctree.Descendants(s.Script) {
		orphan.Signal(syscall.SIGKILL)
	}
	s.Script.Signal(syscall.SIGKILL)
	return wire.Exit{Lost: true, Cause: "the process that supervised the job vanished, as after a reboot"}
}

// Stop asks a script and all its descendants to end. It does not wait.
func (t *Table) Stop(ctx context.Context, req wire.StopProcRequest) error {
	return t.stop(ctx, t.folder(req.ID), stop{Grace: req.Grace})
}

func (t *Table) stop(ctx context.Context, files folder, terms stop) error {
	w := t.watch(files)
	s, err := w.awaitStart(ctx, files)
	if w.hasEnded() {
		return nil
	} else if err != nil {
		return err
	}
	// On a full disk the shim falls back on its default terms.
	_ = atomicfile.WriteJSON(files.stopFile(), terms)
	s.Shim.Signal(syscall.SIGTERM)
	return nil
}

// StopJobs ends the script of every job, giving a cause, and waits for them.
func (t *Table) StopJobs(ctx context.Context, grace time.Duration, cause string) {
	var stopping sync.WaitGroup
	stopping.Go(func() { endMarked(t.SSHProcMark(""), grace) })
	for files, job := range t.folders() {
		if w := t.watch(files); job > 0 && !w.hasEnded() {
			stopping.Go(func() {
				if t.stop(ctx, files, stop{Grace: grace, Cause: cause}) == nil {
					w.awaitEnd(ctx)
				}
			})
		}
	}
	stopping.Wait()
}

// State reports whether a script was ever started, and whether it still runs.
func (t *Table) State(id wire.ProcID) (started, running bool) {
	_, err := t.folder(id).started()
	return err == nil, !t.watch(t.folder(id)).hasEnded()
}

// Shim returns the process that all of a script's processes descend from.
func (t *Table) Shim(id wire.ProcID) proctree.Process {
	s, _ := t.folder(id).started() // the zero value is no process
	return s.Shim
}

// IsBusy reports whether any script runs.
func (t *Table) IsBusy() bool {
	for files := range t.folders() {
		if !t.watch(files).hasEnded() {
			return true
		}
	}
	return false
}

// LastJobID is the highest ID of a job that has had a script on this node.
func (t *Table) LastJobID() int {
	last := 0
	for _, job := range t.folders() {
		last = max(last, job)
	}
	return last
}

// folders maps each script's folder to its job's ID.
func (t *Table) folders() map[folder]int {
	entries, _ := os.ReadDir(t.dir)
	folders := make(map[folder]int, len(entries))
	for _, entry := range entries {
		job, _, _ := strings.Cut(entry.Name(), "-")
		folders[folder(filepath.Join(t.dir, entry.Name()))], _ = strconv.Atoi(job)
	}
	return folders
}
