package api

import (
	"os"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/filesync"
)

// Files resolves the local paths that a task names.
type Files = cluster.Files

// LocalFiles is this machine's file system.
type LocalFiles struct{}

// Source implements Files.
func (LocalFiles) Source(path string) filesync.Source { return filesync.Project(path) }

// IsFile implements Files.
func (LocalFiles) IsFile(path string) (bool, error) {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir(), err
}
