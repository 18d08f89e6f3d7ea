package ignore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
)

const (
	gitFolder  = ".git"
	gitTimeout = time.Minute
)

// repository is a git working tree.
type repository struct {
	top, gitDir string // top ends in a slash
	excludeFile string
	// tracked is sorted. Git is asked only once some path has matched a pattern.
	tracked func() []string
}

func openRepository(ctx context.Context, top string, events event.Sink) (*repository, bool) {
	dir := top + gitFolder
	if _, err := os.Stat(dir); err != nil {
		return nil, false
	}
	dir = follow(dir, "gitdir: ", top, dir) // in a submodule or a linked worktree, .git is a file
	common := follow(filepath.Join(dir, "commondir"), "", dir, dir)
	return &repository{
		top: top, gitDir: dir, excludeFile: filepath.Join(common, "info", "exclude"),
		tracked: sync.OnceValue(func() []string {
			if _, err := os.Stat(filepath.Join(dir, "index")); err != nil {
				return nil
			}
			paths, err := listTracked(ctx, top, dir)
			if err != nil && ctx.Err() == nil {
				events.Warnf("git could not list the files of %s (%v), so tracked files that match .gitignore stay behind too.", top, err)
			}
			return paths
		}),
	}, true
}

// follow returns the path that a file names after a label, or otherwise if there is no such file.
func follow(file, label, base, otherwise string) string {
	text, err := os.ReadFile(file)
	target, ok := strings.CutPrefix(strings.TrimRight(string(text), "\r\n"), label)
	switch {
	case err != nil || !ok:
		return otherwise
	case filepath.IsAbs(target):
		return target
	}
	return filepath.Join(base, target)
}

func runGit(ctx context.Context, top, gitDir string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, gitTimeout)
	defer cancel()
	// A repository's own config could name a program to run as its fsmonitor.
	cmd := exec.CommandContext(ctx, "git", append([]string{"--git-dir", gitDir, "--work-tree", top, "-c", "core.fsmonitor="}, args...)...)
	cmd.Dir = top
	return cmd.Output()
}

// globalExcludeFile returns the file of patterns that the user has for every repository, or "".
// Git is asked, because its config can include other files on conditions.
func (r *repository) globalExcludeFile(ctx context.Context) (string, error) {
	out, err := runGit(ctx, r.top, r.gitDir, "config", "--null", "--path", "--get", "core.excludesFile")
	failure, failed := errors.AsType[*exec.ExitError](err)
	switch file := strings.TrimSuffix(string(out), "\x00"); {
	case err == nil && (file == "" || filepath.IsAbs(file)):
		return file, nil
	case err == nil:
		return r.top + file, nil
	case errors.Is(err, exec.ErrNotFound), failed && failure.ExitCode() == 1: // git is not installed, or the key is not set
		return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config")), "git", "ignore"), nil
	case failed:
		err = fmt.Errorf("%w: %s", err, bytes.TrimSpace(failure.Stderr))
	}
	return "", fmt.Errorf("asking git what it ignores in %s: %w; mend git's config, or list what stays behind in a .skyignore", r.top, err)
}

func listTracked(ctx context.Context, top, gitDir string) ([]string, error) {
	out, err := runGit(ctx, top, gitDir, "ls-files", "-z")
	paths := strings.Split(string(out), "\x00")
	slices.Sort(paths)
	return paths, err
}

// tracks reports whether git tracks the file at an absolute path, or any file below it.
func (r *repository) tracks(path string) bool {
	if r == nil {
		return false
	}
	tracked, path := r.tracked(), path[len(r.top):]
	if _, found := slices.BinarySearch(tracked, path); found {
		return true
	}
	i, _ := slices.BinarySearch(tracked, path+"/")
	return i < len(tracked) && strings.HasPrefix(tracked[i], path+"/")
}
