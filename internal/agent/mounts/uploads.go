package mounts

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/tool/rclone"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// StallLimit is how long a job's end waits for uploads that make no progress.
	StallLimit = 10 * time.Minute

	pollEvery         = 50 * time.Millisecond
	startUploadsEvery = 2 * time.Second
	// attempts is how many times over the bytes may be sent and still count as progress.
	attempts = 3
)

// AwaitUploads returns once the buckets have all that was written through a node's
// mounts since a time. It also passes on why a mount failed, of which a script learns only an errno.
func AwaitUploads(ctx context.Context, dir nodedir.Dir, since time.Time, stallLimit time.Duration, say func(string)) (err error) {
	for _, m := range load(dir) {
		tell := func(format string, args ...any) { say("aloft: " + m.Destination + ": " + fmt.Sprintf(format, args...)) }
		if m.Started.After(since) {
			tell("it was mounted anew while the script ran; what the script wrote there just then may be missing")
		}
		if failure := m.lastFailure(since); failure != nil {
			tell("%v", failure)
		}
		if m.Mode == wire.MountCached && m.isDiskFull() { // and so rclone's log may lack that
			tell("the disk is full, and a file must fit on it to be cached; free some of it, or ask for more with disk_size or ephemeral_storage")
		}
		if m.Mode == wire.MountCached && !m.ReadOnly {
			err = errors.Join(err, m.flush(ctx, since, stallLimit, tell))
		}
	}
	return err
}

func (m *mount) isDiskFull() bool {
	const least = 1 << 20
	var disk syscall.Statfs_t
	return syscall.Statfs(m.file(), &disk) == nil && disk.Bavail*uint64(disk.Bsize) < least
}

// cacheMetadata is rclone's own record of a file in its cache. Those records are the truth
// here: its upload queue learns of a file only some time after close returns.
type cacheMetadata struct {
	Size  int64
	Dirty bool
}

func (m *mount) metadataDir() string {
	return m.file("cache", "vfsMeta", rclone.RemoteName, m.Remote.Path)
}

// isUnsent counts a record that is being rewritten, or that a full disk has cut short.
func (m *mount) isUnsent(name string) (size int64, unsent bool) {
	metadata, err := atomicfile.ReadJSON[cacheMetadata](filepath.Join(m.metadataDir(), name))
	return metadata.Size, metadata.Dirty || err != nil && !errors.Is(err, fs.ErrNotExist)
}

// unsent maps the files that were touched since a time, and that the bucket lacks, to their sizes.
func (m *mount) unsent(since time.Time) map[string]int64 {
	const clockStep = 2 * time.Second // the coarsest that file systems have
	sizes := map[string]int64{}
	_ = fs.WalkDir(os.DirFS(m.metadataDir()), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil && info.ModTime().Add(clockStep).After(since) {
				if size, unsent := m.isUnsent(name); unsent {
					sizes[name] = size
				}
			}
		}
		return nil
	})
	return sizes
}

func (m *mount) flush(ctx context.Context, since time.Time, stallLimit time.Duration, tell func(string, ...any)) error {
	waiting := m.unsent(since)
	if len(waiting) == 0 {
		return nil
	}
	var allowance, sent int64
	writing := openForWriting()
	for name, size := range waiting {
		allowance += attempts * size
		if writing[filepath.Join(m.Point, name)] {
			delete(waiting, name)
			if !since.IsZero() { // FlushAll has saved a copy, and said so
				tell("another process is still writing %s, which is uploaded when that closes it", name)
			}
		}
	}

	began, lastProgress := time.Now(), time.Now()
	var lastStarted time.Time
	var toldOfWait, toldOfFailure bool
	for {
		before := len(waiting)
		maps.DeleteFunc(waiting, func(name string, _ int64) bool { _, unsent := m.isUnsent(name); return !unsent })
		if len(waiting) == 0 {
			return nil
		} else if len(waiting) < before {
			lastProgress = time.Now()
		}
		if time.Since(lastStarted) > startUploadsEvery || time.Since(began) < time.Second {
			lastStarted = time.Now()
			total := m.startUploads(ctx)
			if total > sent && sent > 0 && allowance > 0 {
				lastProgress, allowance = time.Now(), allowance-(total-sent)
			}
			sent = total
		}
		if !toldOfWait && time.Since(began) > time.Second {
			toldOfWait = true
			tell("waiting for %d file(s) to reach %s", len(waiting), m.Remote.URI)
		}
		if failure := m.lastFailure(began); failure != nil && !toldOfFailure {
			toldOfFailure = true
			tell("still trying to upload to %v", failure)
		}
		if time.Since(lastProgress) > stallLimit {
			return fmt.Errorf("%d file(s) in %s, such as %s, have not reached %s after %s; "+
				"they stay in the node's cache, and are tried again while it is up",
				len(waiting), m.Destination, slices.Min(slices.Collect(maps.Keys(waiting))), m.Remote.URI, stallLimit)
		}
		if err := wake.After(ctx, min(pollEvery+time.Since(began)/10, time.Second)); err != nil {
			return err
		}
	}
}

// openForWriting is the paths that any process in sight can write through a descriptor.
func openForWriting() map[string]bool {
	paths := map[string]bool{}
	links, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, link := range links {
		if info, err := os.Lstat(link); err == nil && info.Mode()&0o200 != 0 {
			path, _ := os.Readlink(link)
			paths[path] = true
		}
	}
	return paths
}
