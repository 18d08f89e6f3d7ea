// Package filesync copies a tree over a byte stream, sending only what changed.
package filesync

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Entry is one file, folder or link. The source's root has the path ".".
type Entry struct {
	Path    string
	Mode    fs.FileMode
	Size    int64
	ModTime int64 // Unix nanoseconds
	Link    string
}

// Source is a tree, or a single file, that can be sent.
type Source interface {
	// Walk visits the root first, and each folder before what it holds.
	Walk(ctx context.Context, visit func(Entry) error) error
	Open(path string) (io.ReadCloser, error)
}

// Local is a path on this machine, sent whole.
type Local string

// Walk implements Source.
func (l Local) Walk(ctx context.Context, visit func(Entry) error) error {
	root, err := filepath.EvalSymlinks(string(l))
	if err != nil {
		return fmt.Errorf("reading %s: %w", string(l), err)
	}
	return filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		rel, _ := filepath.Rel(root, path)
		link, _ := os.Readlink(path)
		if err := ctx.Err(); err != nil {
			return err
		}
		return visit(Entry{Path: rel, Mode: info.Mode(), Size: info.Size(), ModTime: info.ModTime().UnixNano(), Link: link})
	})
}

// Open implements Source.
func (l Local) Open(path string) (io.ReadCloser, error) {
	return os.Open(filepath.Join(string(l), path))
}

// Project is a path on this machine that a task names.
func Project(path string) Source { return Local(path) }
