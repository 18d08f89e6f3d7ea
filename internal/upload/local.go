package upload

import (
	"context"
	"os"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/filesync/gitrepo"
	"github.com/aloft-run/aloft/internal/task"
)

// LocalFiles is this machine's file system, and its git.
type LocalFiles struct {
	// Vars is the environment in which git runs.
	Vars environ.Vars
}

// Workdir implements cluster.Files.
func (LocalFiles) Workdir(path string) filesync.Source { return filesync.Project(path) }

// Source implements cluster.Files.
func (LocalFiles) Source(path string) filesync.Source { return filesync.Mount(path) }

// IsFile implements cluster.Files.
func (LocalFiles) IsFile(path string) (bool, error) {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir(), err
}

// Fetch implements cluster.Files. A task's own secret GIT_TOKEN beats the variable.
func (f LocalFiles) Fetch(ctx context.Context, t *task.Task) (*cluster.Checkout, error) {
	vars := f.Vars
	if token := t.Secrets["GIT_TOKEN"]; token != "" {
		vars = vars.With(environ.Vars{"GIT_TOKEN": string(token)})
	}
	revision, err := gitrepo.Fetch(ctx, t.Workdir.URL, t.Workdir.Ref, vars)
	if err != nil {
		return nil, err
	}
	use := func(ctx context.Context, use func(filesync.Source) error) error {
		return revision.Use(ctx, func(folder string) error { return use(filesync.Local(folder)) })
	}
	return &cluster.Checkout{Commit: revision.Commit, Env: revision.Env, Secrets: revision.Secrets, Use: use}, nil
}

// Peek implements cluster.Files.
func (LocalFiles) Peek(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > 1<<20 {
		return ""
	}
	text, _ := os.ReadFile(path)
	return string(text)
}
