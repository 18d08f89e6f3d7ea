package mounts

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// flushStallLimit is short, since whoever asks can ask again and nothing is lost meanwhile.
	flushStallLimit = 20 * time.Second
	// partialSuffix names the copy of a file that was still being written.
	partialSuffix = ".partial"
)

// FlushAll returns once the buckets have everything that would be lost with the node.
func FlushAll(ctx context.Context, dir nodedir.Dir, say func(string)) (err error) {
	for _, m := range load(dir) {
		if m.Mode != wire.MountCached || m.ReadOnly {
			continue
		}
		tell := func(format string, args ...any) { say(m.Destination + ": " + fmt.Sprintf(format, args...)) }
		err = errors.Join(err, m.copyOpenFiles(tell), m.flush(ctx, time.Time{}, flushStallLimit, tell))
	}
	return err
}

// copyOpenFiles saves what has been written to files that are still open, which rclone would upload only when they
// are closed. The copies get other names, so that half a checkpoint never replaces a whole one.
func (m *mount) copyOpenFiles(tell func(string, ...any)) error {
	writing := openForWriting()
	for name := range m.unsent(time.Time{}) {
		if path := filepath.Join(m.Point, name); writing[path] {
			if err := copyFile(path, path+partialSuffix); err != nil {
				return fmt.Errorf("saving %s in %s, which is still being written: %w", name, m.Destination, err)
			}
			tell("%s is still being written, so what it holds now is saved as %[1]s%s", name, partialSuffix)
		}
	}
	return nil
}

// copyFile copies as much as the file holds at the start, since its writer may never stop.
func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, io.LimitReader(source, info.Size()))
	return errors.Join(err, target.Close())
}
