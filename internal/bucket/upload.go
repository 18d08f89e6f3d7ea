package bucket

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/tool/rclone"
)

// Upload sends the files of a source that the bucket lacks, or that have changed, and returns how many that was. It deletes nothing.
func Upload(ctx context.Context, program rclone.Program, source filesync.Source, to rclone.Remote, events event.Sink) (int, error) {
	names, links := []string{}, 0
	// The walk's warnings are dropped, as they are about syncing to a node.
	err := source.Walk(ctx, nil, func(e filesync.Entry) error {
		switch {
		case e.Mode.IsDir(), e.Path == rclone.MarkFile:
		case !e.Mode.IsRegular():
			links++
		case e.Path == ".":
			names = nil
		case strings.ContainsAny(e.Path, "\r\n"):
			return fmt.Errorf("%q has a line break in its name; rename it, or leave it out with .skyignore", e.Path)
		case len(names) == filesync.MaxEntries:
			return fmt.Errorf("the source is over the limit of %d files; pack them into archives", filesync.MaxEntries)
		default:
			names = append(names, e.Path)
		}
		return nil
	})
	if links > 0 {
		events.Warnf("A bucket cannot hold symbolic links, so %d were left out of %s.", links, to.URI)
	}
	if err != nil || names != nil && len(names) == 0 {
		return 0, err
	}
	root, onDisk := filesync.Root(source)
	if !onDisk {
		scratch, err := os.MkdirTemp("", "aloft-upload-")
		if err != nil {
			return 0, err
		}
		defer os.RemoveAll(scratch)
		root = filepath.Join(scratch, "source")
		if names == nil {
			err = stage(source, ".", root)
		}
		for i := 0; err == nil && i < len(names); i++ {
			err = cmp.Or(ctx.Err(), stage(source, names[i], root))
		}
		if err != nil {
			return 0, fmt.Errorf("unpacking it: %w", err)
		}
	}
	stats, err := program.Upload(ctx, root, names, to, events)
	return stats.Transfers, err
}

// stage puts a file of a source, such as a server's snapshot, where rclone can read it.
func stage(source filesync.Source, name, root string) error {
	if !filepath.IsLocal(name) {
		return fmt.Errorf("%q leads out of the source", name)
	}
	file, err := source.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	path := filepath.Join(root, name)
	entry, err := file.Stat()
	if err = cmp.Or(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	staged, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(staged, file)
	return cmp.Or(err, staged.Close(), os.Chtimes(path, time.Time{}, time.Unix(0, entry.ModTime)))
}
