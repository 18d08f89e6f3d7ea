// Package filesync copies a tree over a byte stream, sending only what changed.
//
// The two sides take turns, so the number of round trips does not grow with the
// tree. The sender lists every entry. The receiver makes the folders and links,
// and answers with the files it wants, with the chunks it already has of large
// ones. The sender sends those. The exchange ends when the receiver wants nothing.
//
// A file is skipped only if the receiver has a receipt for the version that the sender lists.
// Without one, a file with the right size and time is compared chunk by chunk.
//
// Neither side watches its context while it waits on the stream: close the stream to end that.
package filesync

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/event"
)

// The limits of one transfer. Both sides hold the listing in memory, and a descriptor for each level.
const (
	MaxEntries    = 5_000_000
	MaxPathLength = 4096
	MaxDepth      = 200
	maxPathBytes  = 512 << 20
)

// Entry is one file, folder or link. The source's root has the path ".".
type Entry struct {
	Path    string
	Mode    fs.FileMode // the type and the permissions
	Size    int64
	ModTime int64 // Unix nanoseconds
	Link    string
	// Version identifies a file's contents: at one path, the same version always has the same contents.
	// It is zero where the source cannot promise that.
	Version uint64
}

func (e Entry) isLink() bool { return e.Mode&fs.ModeSymlink != 0 }

// IsUnchangedIn reports whether a later description of an open file shows no write since this one.
func (e Entry) IsUnchangedIn(later Entry) bool {
	return later.Size == e.Size && later.ModTime == e.ModTime && (e.Version == 0 || later.Version == e.Version)
}

// depth is 0 for the root, and 1 for what it holds.
func (e Entry) depth() int {
	if e.Path == "." {
		return 0
	}
	return strings.Count(e.Path, "/") + 1
}

// Source is a tree, or a single file, that can be sent.
type Source interface {
	// Walk visits the root first, and what a folder holds straight after the folder.
	Walk(ctx context.Context, events event.Sink, visit func(Entry) error) error
	// Open fails with fs.ErrNotExist if there is no longer a file at the path.
	Open(path string) (File, error)
}

// File is an open file of a Source.
type File interface {
	io.ReadCloser
	// Stat describes the file as it is now, without setting its Path.
	Stat() (Entry, error)
}

// listing is the entries of one transfer, in the order of Walk.
type listing struct {
	entries   []Entry
	pathBytes int
}

func (l *listing) add(e Entry) error {
	l.pathBytes += len(e.Path) + len(e.Link)
	switch {
	case len(l.entries) == MaxEntries || l.pathBytes > maxPathBytes:
		return fmt.Errorf("the source is over the limit of %d entries or %d MB of names; leave some out, or pack them into an archive",
			MaxEntries, maxPathBytes>>20)
	case len(e.Path) > MaxPathLength || e.depth() > MaxDepth:
		return fmt.Errorf("the path that starts %.80q is over the limit of %d bytes or %d levels; shorten it, or leave it out",
			e.Path, MaxPathLength, MaxDepth)
	}
	if len(l.entries) == cap(l.entries) { // append grows by a quarter, and its copies would be half of the garbage of an unchanged sync
		l.entries = slices.Grow(l.entries, min(len(l.entries), 1<<16))
	}
	l.entries = append(l.entries, e)
	return nil
}

// join and split work like path.Join and path.Split, for paths that are already clean.
func join(folder, name string) string {
	if folder == "." {
		return name
	}
	return folder + "/" + name
}

func split(path string) (folder, name string) {
	if i := strings.LastIndexByte(path, '/'); i >= 0 {
		return path[:i], path[i+1:]
	}
	return ".", path
}

func isName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}
