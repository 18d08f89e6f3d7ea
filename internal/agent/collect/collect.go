// Package collect finds the files that a managed job has named as its artifacts, and writes them as a tar archive.
package collect

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/aloft-run/aloft/internal/base/glob"
	"github.com/aloft-run/aloft/internal/wire"
)

// listedFactor bounds the entries that are held in memory, as a multiple of those that may be sent.
const listedFactor = 2

// entry is a file, a folder or a link.
type entry struct {
	// name is its name in the archive, and path is where it is on the node.
	name, path string
	info       fs.FileInfo
}

func (e entry) size() int64 {
	if e.info.Mode().IsRegular() {
		return e.info.Size()
	}
	return 0
}

type collection struct {
	wire.ArtifactsRequest
	result wire.ArtifactsResult
	found  []entry
}

// Write writes the archive. Folders says where each base is on this node.
func Write(
	ctx context.Context, w io.Writer, req wire.ArtifactsRequest, folders map[wire.ArtifactBase]string,
) (wire.ArtifactsResult, error) {
	c := &collection{ArtifactsRequest: req}
	matches := map[wire.ArtifactBase][]string{}
	for _, pattern := range req.Patterns {
		base, rest := wire.SplitArtifactPath(pattern)
		names := match(ctx, folders[base], rest)
		if len(names) == 0 {
			c.result.Unmatched = append(c.result.Unmatched, pattern)
		}
		matches[base] = append(matches[base], names...)
	}
	for _, base := range slices.Sorted(maps.Keys(matches)) {
		for _, name := range glob.Outermost(matches[base]) {
			c.list(ctx, base.Name(name), filepath.Join(folders[base], name))
		}
	}
	if ctx.Err() != nil {
		return c.result, context.Cause(ctx)
	}

	buffered := bufio.NewWriterSize(w, 256<<10)
	archive, buffer := tar.NewWriter(buffered), make([]byte, 256<<10)
	for _, e := range c.choose() {
		if err := c.write(archive, e, buffer); err != nil {
			return c.result, err
		}
	}
	return c.result, cmp.Or(archive.Close(), buffered.Flush())
}

// match prefers a file that has the pattern's very name. A variable's value may lead out of the folder.
func match(ctx context.Context, folder, pattern string) []string {
	if !filepath.IsLocal(pattern) {
		return nil
	}
	for _, name := range []string{pattern, glob.UnescapeBrackets(pattern)} {
		if _, err := os.Stat(filepath.Join(folder, name)); err == nil {
			return []string{name}
		}
	}
	if !glob.HasWildcard(pattern) {
		return nil
	}
	names, _ := glob.Expand(ctx, folder, pattern) // the pattern is then reported as unmatched
	return names
}

// list adds what a pattern has named, and all that is inside it. As with cp -H, only a link that was itself named is followed.
func (c *collection) list(ctx context.Context, name, named string) {
	root, err := filepath.EvalSymlinks(named)
	if err != nil {
		c.result.Unreadable.Add(name, 0)
		return
	}
	_ = filepath.Walk(root, func(at string, info fs.FileInfo, err error) error { // it fails only when ctx ends
		inside, _ := filepath.Rel(root, at) // both are absolute
		switch e := (entry{path.Join(name, inside), at, info}); {
		case err != nil:
			c.result.Unreadable.Add(e.name, 0)
		case e.name == ".", !info.Mode().IsRegular() && !info.IsDir() && info.Mode()&fs.ModeSymlink == 0:
		case len(c.found) >= listedFactor*c.MaxEntries:
			c.result.TooMany.Add(e.name, e.size())
		default:
			c.found = append(c.found, e)
		}
		return ctx.Err()
	})
}

// choose returns the entries to send, in order. Small files win, so that one large checkpoint does not cost a job its metrics.
func (c *collection) choose() (chosen []entry) {
	slices.SortStableFunc(c.found, func(a, b entry) int { return cmp.Compare(a.size(), b.size()) })
	room, small := c.MaxBytes, 0
	for _, e := range c.found {
		switch {
		case e.size() > room:
			c.result.TooLarge.Add(e.name, e.size())
		case len(chosen) >= c.MaxEntries:
			c.result.TooMany.Add(e.name, e.size())
		default:
			chosen, room = append(chosen, e), room-e.size()
			if e.size() < c.LargeFile {
				small++
			}
		}
	}
	slices.SortStableFunc(chosen[:small], func(a, b entry) int { return glob.Compare(a.name, b.name) })
	return chosen
}

// write adds one entry to the archive, or notes that it could not be read. An error means that the archive is broken.
func (c *collection) write(archive *tar.Writer, e entry, buffer []byte) error {
	header := &tar.Header{Format: tar.FormatPAX, Name: e.name, Mode: int64(e.info.Mode().Perm()), ModTime: e.info.ModTime()}
	var file *os.File
	var err error
	switch {
	case e.info.IsDir():
		header.Typeflag = tar.TypeDir
	case e.info.Mode().IsRegular():
		header.Typeflag, header.Size = tar.TypeReg, e.size()
		file, err = os.OpenFile(e.path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a process that is still running may have put a pipe there
	default:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(e.path)
	}
	if err != nil {
		c.result.Unreadable.Add(e.name, e.size())
		return nil
	} else if file == nil {
		return archive.WriteHeader(header)
	}
	defer file.Close()
	if now, err := file.Stat(); err == nil {
		header.Size = min(header.Size, now.Size())
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	// If the file ends early, the archive fails at its next entry, and the caller asks again.
	_, err = io.CopyBuffer(archive, io.LimitReader(file, header.Size), buffer)
	return err
}
