package workdirs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// What is larger than these, such as a model or a data set, is linked to and not copied.
const (
	largestCopy = 1 << 20
	mostCopied  = 2000
)

// underlay gives the folder own all that shared has and own lacks. Code and settings are copied, so
// that a job's writes stay its own, and so that a script finds the job's files beside itself.
func underlay(shared, own string) error {
	entries, err := os.ReadDir(shared)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		from, to := filepath.Join(shared, entry.Name()), filepath.Join(own, entry.Name())
		has, missing := os.Lstat(to)
		switch {
		case entry.Name() == "__pycache__": // Python would trust it for any source of the same size and time
		case missing != nil:
			err = bring(from, to)
		case has.IsDir() && isFolder(from) && entry.Name() != ".git":
			err = underlay(from, to)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // another job may have deleted it meanwhile
			return err
		}
	}
	return nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func bring(from, to string) error {
	info, err := os.Lstat(from)
	switch {
	case err != nil:
		return err
	case info.IsDir() && isWorthCopying(from):
		return errors.Join(os.Mkdir(to, info.Mode().Perm()|0o700), underlay(from, to))
	case info.Mode().IsRegular() && info.Size() <= largestCopy:
		data, err := os.ReadFile(from)
		if err != nil {
			return err
		}
		return errors.Join(os.WriteFile(to, data, info.Mode().Perm()), os.Chtimes(to, info.ModTime(), info.ModTime()))
	case info.Mode()&fs.ModeSymlink != 0:
		if target, err := os.Readlink(from); err == nil && filepath.IsLocal(target) {
			return os.Symlink(target, to) // it leads to the job's version of its neighbour
		}
	}
	return os.Symlink(from, to)
}

// isWorthCopying is false for a large folder, a mount, and a Python environment, which works only where it was made.
func isWorthCopying(folder string) bool {
	if isMount(folder) || exists(filepath.Join(folder, "pyvenv.cfg")) {
		return false
	}
	count := 0
	_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if count++; count > mostCopied {
			return fs.SkipAll
		} else if err == nil && entry.IsDir() && isMount(path) {
			return fs.SkipDir
		}
		return nil
	})
	return count <= mostCopied
}

func isMount(folder string) bool {
	var own, parent syscall.Stat_t
	return syscall.Stat(folder, &own) == nil && syscall.Stat(filepath.Dir(folder), &parent) == nil && own.Dev != parent.Dev
}
