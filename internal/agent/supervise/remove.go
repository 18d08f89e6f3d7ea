package supervise

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/mounts"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/proc"
	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/base/wake"
)

const removeTimeout = time.Minute

// Remove kills every process of a node that shares its machine, and deletes the
// node's folder. It can be interrupted and repeated, and run from inside the node.
func Remove(ctx context.Context, dir nodedir.Dir) error {
	ctx, cancel := context.WithTimeout(ctx, removeTimeout)
	defer cancel()
	lock, err := filelock.Acquire(ctx, dir.Path("start.lock"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()

	// Without this file no supervisor starts, nor restarts its agent.
	if err := os.Remove(dir.IdentityFile()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("removing the node: %w", err)
	}
	if err := killAll(ctx, dir); err != nil {
		return err
	}
	if err := mounts.UnmountAll(ctx, dir); err != nil {
		return err
	}
	if os.RemoveAll(string(dir)) == nil {
		return nil
	}
	// Tools such as Go's leave folders that even their owner cannot write to.
	_ = filepath.WalkDir(string(dir), func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	if err := os.RemoveAll(string(dir)); err != nil {
		return fmt.Errorf("deleting the node's files: %w", err)
	}
	return nil
}

func killAll(ctx context.Context, dir nodedir.Dir) error {
	for {
		supervisor, _ := atomicfile.ReadJSON[record](recordFile(dir))
		roots := append(proc.Roots(dir.Path("procs")), supervisor.Process)
		// The roots die last and are frozen until then, as orphans are found through them.
		for _, root := range roots {
			root.Signal(syscall.SIGSTOP)
		}
		left := proctree.Descendants(roots...)
		if len(left) == 0 {
			left = proctree.Describe(roots...)
		}
		if len(left) == 0 && !supervisorIsStarting(dir) {
			return nil
		}
		for _, process := range slices.Backward(left) {
			process.Signal(syscall.SIGKILL)
		}
		if err := wake.After(ctx, 2*time.Millisecond); err != nil {
			return fmt.Errorf("%d process(es) of the node would not die: %w", len(left), err)
		}
	}
}

func supervisorIsStarting(dir nodedir.Dir) bool {
	lock, err := filelock.Try(dir.Path("supervisor.lock"))
	if err == nil {
		_ = lock.Close()
	}
	return errors.Is(err, filelock.ErrHeld)
}
