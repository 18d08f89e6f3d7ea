// Package mounts keeps a node's buckets mounted. Each mount is an rclone that
// outlives the agent, and a folder that holds all that is needed to start it again.
package mounts

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/fuse"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/tool/rclone"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// startTimeout allows for fuse.Main's wait for its helper.
	startTimeout = 90 * time.Second
	logTail      = 64 << 10
)

// mount is the record of one mount.
type mount struct {
	wire.Bucket
	// Path is where jobs find it. If Linked, that is a link to Point; otherwise it is Point.
	Path   string `json:"path"`
	Linked bool   `json:"aside,omitempty"`
	Point  string `json:"point,omitempty"`

	Process proctree.Process `json:"process"`
	Started time.Time        `json:"started"`

	node nodedir.Dir
}

func (m *mount) file(names ...string) string {
	return m.node.Path(append([]string{"mounts", fmt.Sprintf("%.6x", sha256.Sum256([]byte(m.Path)))}, names...)...)
}

func (m *mount) save() error { return atomicfile.WriteJSON(m.file("mount.json"), m) }

// load returns a node's mounts, each after any that it is inside.
func load(node nodedir.Dir) (all []*mount) {
	folders, _ := os.ReadDir(node.Path("mounts"))
	for _, folder := range folders {
		if m, err := atomicfile.ReadJSON[mount](node.Path("mounts", folder.Name(), "mount.json")); err == nil {
			m.node = node
			all = append(all, &m)
		}
	}
	slices.SortFunc(all, func(a, b *mount) int { return len(a.Path) - len(b.Path) })
	return all
}

func (m *mount) isUp() bool { return m.Process.Alive() && fuse.IsMounted(m.Point) }

func (m *mount) args() []string {
	args := []string{
		"mount", m.Remote.Arg(), m.Point, "--config=" + m.file("rclone.conf"), "--cache-dir=" + m.file("cache"), "--use-json-log",
		"--allow-non-empty", "--file-perms=0777", "--dir-cache-time=5s", "--poll-interval=0", "--use-server-modtime",
		"--contimeout=10s", "--timeout=1m", "--low-level-retries=5",
	}
	if m.ReadOnly {
		args = append(args, "--read-only")
	}
	if m.Mode == wire.MountCached {
		args = append(args, "--vfs-cache-mode=full", "--vfs-write-back=1s", "--vfs-cache-max-size=10G", "--vfs-cache-poll-interval=10s",
			"--vfs-fast-fingerprint", "--rc", "--rc-addr=unix://"+controlSocket)
	}
	return slices.Concat(args, m.Remote.Filter(), m.Tuning)
}

// start mounts the bucket, in the place of whatever an earlier rclone left.
func (m *mount) start(ctx context.Context, program rclone.Program) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("that took over %s", startTimeout))
	defer cancel()
	if err := m.stop(ctx); err != nil {
		return err
	}
	// Markers keep empty folders. An upload has at most 10,000 chunks, and a stream's size is not known in advance.
	config, err := m.Remote.WithMarkers().With("chunk_size", "32Mi").ConfigFile()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(m.file(), 0o700); err != nil {
		return err
	}
	_ = os.Remove(m.file(controlSocket))
	err = atomicfile.Write(m.file("rclone.conf"), config, 0o600)
	if err := errors.Join(err, fuse.Install(m.node, m.file(), program.Env["PATH"]), m.makePoint()); err != nil {
		return err
	}
	log, err := os.Create(m.file("rclone.log"))
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(program.Path, m.args()...) //nolint:noctx // it must outlive the agent
	cmd.Env = program.Env.With(map[string]string{"PATH": m.file() + ":" + program.Env["PATH"]}).List()
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = m.file(), log, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting rclone: %w", err)
	}
	m.Process, m.Started = proctree.Identify(cmd.Process.Pid), time.Now()
	go func() { _ = cmd.Wait() }()
	for err = m.save(); err == nil && !fuse.IsMounted(m.Point); err = wake.After(ctx, 10*time.Millisecond) {
		if !m.Process.Alive() {
			return m.exitReason()
		}
	}
	if err != nil {
		m.Process.Signal(syscall.SIGKILL)
	}
	return err
}

func (m *mount) exitReason() error {
	if reason := fuse.LastRefusal(m.file()); reason != "" {
		return fmt.Errorf("this node cannot mount: %s. `mode: COPY` needs no mount", reason)
	}
	if err := m.lastFailure(time.Time{}); err != nil {
		return err
	}
	return errors.New("rclone ended, and gave no reason")
}

func (m *mount) makePoint() (err error) {
	if !m.Linked {
		if err = os.MkdirAll(m.Path, 0o755); err == nil {
			m.Point, err = filepath.EvalSymlinks(m.Path)
		}
		if err != nil {
			return fmt.Errorf("%w; use a path under ~/. A pod or container gets a writable place for an absolute path only when it is created", err)
		}
		if fuse.IsMounted(m.Point) {
			m.Point = ""
			return errors.New("another cluster on this machine has a bucket there; use a path under ~/")
		}
		return nil
	}
	if info, err := os.Lstat(m.Path); err == nil && (info.Mode().IsRegular() || os.Remove(m.Path) != nil) {
		return errors.New("there are files at that path; move them, or choose another")
	}
	point, err := os.MkdirTemp("", "aloft-bucket-")
	if err == nil {
		m.Point, err = filepath.EvalSymlinks(point)
	}
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(filepath.Dir(m.Path), 0o755), os.Symlink(m.Point, m.Path))
}

// stop ends rclone and unmounts. What it has not uploaded stays in the cache.
func (m *mount) stop(ctx context.Context) error {
	for m.Process.Signal(syscall.SIGKILL); m.Process.Alive(); {
		if err := wake.After(ctx, 2*time.Millisecond); err != nil {
			return fmt.Errorf("waiting for rclone to end: %w", err)
		}
	}
	if fuse.IsMounted(m.Point) {
		if err := fuse.Unmount(ctx, m.node, m.Point); err != nil {
			return fmt.Errorf("unmounting %s: %w", m.Destination, err)
		}
	}
	if m.Linked {
		_ = os.Remove(m.Point) // a reboot may have done that
	}
	return nil
}

// remove leaves nothing of the mount.
func (m *mount) remove(ctx context.Context) error {
	if err := m.stop(ctx); err != nil {
		return err
	}
	if target, _ := os.Readlink(m.Path); m.Linked && target == m.Point {
		_ = os.Remove(m.Path) // what takes its place will say if that failed
	}
	return os.RemoveAll(m.file())
}

// lastFailure is the latest thing that rclone has complained of since a time, if there is one.
func (m *mount) lastFailure(since time.Time) (failure error) {
	log, err := os.Open(m.file("rclone.log"))
	if err != nil {
		return nil
	}
	defer log.Close()
	size, _ := log.Seek(0, io.SeekEnd)
	tail, _ := io.ReadAll(io.NewSectionReader(log, max(size-logTail, 0), logTail))
	for line := range bytes.Lines(tail) {
		if entry := rclone.ParseEntry(line); entry.IsFailure() && !entry.Time.Before(since) {
			failure = m.Remote.Explain(entry.Object + ": " + entry.Message)
		}
	}
	return failure
}
