package hosting

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/aloft-run/aloft/internal/agent/account"
	"github.com/aloft-run/aloft/internal/agent/fuse"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/supervise"
	"github.com/aloft-run/aloft/internal/wire"
)

// This file is what runs inside a node's container.

func endingFile(dir nodedir.Dir) string { return dir.Path("ending.json") }

// PrepareInside runs as root. It tests that the image can run scripts, and lets
// the image's own user write in each of the folders, and mount buckets.
func PrepareInside(ctx context.Context, dir nodedir.Dir, folders []string) error {
	if err := supervise.AwaitStub(ctx, dir); err != nil {
		return err
	}
	if _, err := exec.LookPath("sh"); err != nil {
		if _, err := os.Stat("/bin/sh"); err != nil {
			return errors.New("the image has no sh, which a task's commands need; choose an image that has one")
		}
	}
	user, err := statOf(dir.Path("stub.pid"))
	if err != nil {
		user, err = statOf(dir.IdentityFile())
	}
	if err != nil || user.Uid == 0 {
		return err
	}
	_ = grant(account.SocketFolder, user) // only a user with no name or no home would miss it
	for _, folder := range folders {
		if err := grant(folder, user); err != nil {
			return fmt.Errorf("file_mounts: opening %s to the image's user: %w", folder, err)
		}
	}
	return fuse.StartHelper(dir)
}

// grant changes only the container's own files, never a folder of the host's that is mounted in it.
func grant(folder string, user *syscall.Stat_t) error {
	root, err := statOf("/")
	if err != nil {
		return err
	}
	existing := folder
	nearest, err := statOf(existing)
	for ; errors.Is(err, fs.ErrNotExist); nearest, err = statOf(existing) {
		existing = filepath.Dir(existing)
	}
	if err != nil || nearest.Dev != root.Dev || existing == folder && nearest.Mode&0o002 != 0 {
		return err
	}
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	return os.Chown(folder, int(user.Uid), int(user.Gid))
}

func statOf(path string) (*syscall.Stat_t, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	return info.Sys().(*syscall.Stat_t), nil
}

// EndInside stops the container for good, and leaves the reason for its monitor.
func EndInside(dir nodedir.Dir, ending wire.Ending) error {
	file, err := os.Create(endingFile(dir))
	if err != nil {
		return fmt.Errorf("noting the node's end: %w", err)
	}
	_, _ = json.NewEncoder(file).Encode(ending), file.Close() // a full disk must not keep a node alive
	return supervise.Stop(dir)
}
