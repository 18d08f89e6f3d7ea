package mounts

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/agent/fuse"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/stores"
	"github.com/aloft-run/aloft/internal/tool/rclone"
	"github.com/aloft-run/aloft/internal/wire"
)

// TestMain lets the test's own binary stand in for fusermount, as the agent does.
func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == fuse.Command {
		os.Exit(fuse.Main(context.Background(), nodedir.Dir(os.Args[2]), os.Args[3:]))
	}
	os.Exit(m.Run())
}

// mounted is a node on which the real rclone has mounted a folder that plays a bucket.
type mounted struct {
	*Manager
	bucket  wire.Bucket
	path    string
	program rclone.Program
	busy    bool
	t       *testing.T
}

func mountFolder(t *testing.T, mode wire.BucketMode, linked bool) *mounted {
	t.Parallel()
	testenv.Need(t, os.Geteuid() == 0 && syscall.Access("/dev/fuse", 0) == nil, "this test needs root and /dev/fuse")
	remote := rclone.Remote{URI: "s3://results", Path: t.TempDir(), Settings: map[string]string{"type": "local"}}
	n := &mounted{
		bucket:  wire.Bucket{Remote: remote, Destination: "~/out", Mode: mode},
		path:    filepath.Join(t.TempDir(), "out"),
		program: rclone.Program{Path: stores.Rclone(t), Env: environ.Vars{"PATH": os.Getenv("PATH"), "HOME": t.TempDir()}},
		t:       t,
	}
	if mode == wire.MountCached {
		n.bucket.Tuning = []string{"--vfs-write-back=1h"} // so that only aloft starts an upload
	}
	n.Manager = &Manager{
		Dir: nodedir.Dir(t.TempDir()), IsBusy: func() bool { return n.busy },
		Rclone: func(context.Context, event.Sink) (rclone.Program, error) { return n.program, nil },
	}
	t.Cleanup(func() { n.must(UnmountAll(context.Background(), n.Dir)) })
	own, err := os.Executable()
	n.must(errors.Join(err, os.Symlink(own, n.Dir.Binary()), os.WriteFile(filepath.Join(remote.Path, "old"), []byte("kept"), 0o600)))
	n.must(n.Mount(t.Context(), n.program, n.bucket, n.path, linked, nil))
	return n
}

func (n *mounted) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *mounted) wantFile(folder, name, want string) {
	n.t.Helper()
	if got, err := os.ReadFile(filepath.Join(folder, name)); string(got) != want {
		n.t.Errorf("%s holds %q, want %q: %v", name, got, want, err)
	}
}

func TestACachedWriteIsNotLost(t *testing.T) {
	n := mountFolder(t, wire.MountCached, false)
	n.must(os.WriteFile(filepath.Join(n.path, "model"), []byte("weights"), 0o600))
	if err := n.Release(t.Context(), n.path); err == nil || !strings.Contains(err.Error(), "1 file(s) written there have yet to reach") {
		t.Fatalf("unmounting before the upload: %v", err)
	}
	n.must(AwaitUploads(t.Context(), n.Dir, time.Time{}, time.Minute, func(string) {}))
	n.wantFile(n.bucket.Remote.Path, "model", "weights")

	log, err := os.Create(filepath.Join(n.path, "log"))
	n.must(err)
	defer log.Close()
	_, err = log.WriteString("epoch 1")
	n.must(errors.Join(err, FlushAll(t.Context(), n.Dir, func(string) {})))
	n.wantFile(n.bucket.Remote.Path, "log.partial", "epoch 1")
}

func TestAMountComesBackAfterRcloneDies(t *testing.T) {
	n := mountFolder(t, wire.Mount, false)
	began, first := time.Now(), n.at(n.path).Process
	n.must(errors.Join(n.Restore(t.Context()), n.Mount(t.Context(), n.program, n.bucket, n.path, false, nil)))
	if n.at(n.path).Process != first {
		t.Fatal("a sound mount was replaced")
	}
	first.Signal(syscall.SIGKILL)
	testenv.Eventually(t, time.Minute, func() error {
		n.must(n.Restore(t.Context()))
		_, err := os.ReadFile(filepath.Join(n.path, "old"))
		return err
	})
	var said string
	n.must(AwaitUploads(t.Context(), n.Dir, began, time.Minute, func(line string) { said += line }))
	testenv.Match(t, said, "~/out: it was mounted anew while the script ran")
}

func TestOnlyAnIdleNodeUnmountsAndTheBucketStaysWhole(t *testing.T) {
	n := mountFolder(t, wire.Mount, true)
	n.wantFile(n.path, "old", "kept")
	point := n.at(n.path).Point

	n.busy, n.bucket.ReadOnly = true, true
	if err := n.Mount(t.Context(), n.program, n.bucket, n.path, true, nil); err == nil || !strings.Contains(err.Error(), "a job is running") {
		t.Errorf("changing the mount under a job: %v", err)
	}
	n.busy = false
	n.must(n.Release(t.Context(), n.path))
	if _, err := os.Lstat(n.path); err == nil || fuse.IsMounted(point) || n.Has(n.path) {
		t.Error("the link, the mount or its record is left")
	}
	n.wantFile(n.bucket.Remote.Path, "old", "kept")
}
