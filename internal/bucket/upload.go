package bucket

import (
	"context"
	"fmt"
	"strings"

	"github.com/aloft-run/aloft/internal/event"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/rclone"
)

// Upload sends the files of a source that the bucket lacks, or that have changed, and returns how many that was. It deletes nothing.
func Upload(ctx context.Context, program rclone.Program, source filesync.Source, to rclone.Remote, events event.Sink) (int, error) {
	root, err := filesync.Root(source)
	if err != nil {
		return 0, err
	}
	names, links := []string{}, 0
	// The walk's own warnings are about syncing to a node, which this is the way to avoid.
	err = source.Walk(ctx, nil, func(e filesync.Entry) error {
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
	stats, err := program.Upload(ctx, root, names, to, events)
	return stats.Transfers, err
}
