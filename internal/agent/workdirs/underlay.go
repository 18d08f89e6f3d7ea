package workdirs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// What is larger than these, such as a model or a data set, is linked to and not copied.
const (
	largestCopy = 64 << 20
	mostCopied  = 2000
	// copyBudget bounds the bytes of one job's copies. Small files, which may be code, are copied beyond it.
	copyBudget, smallFile = 256 << 20, 1 << 20
)

// underlay gives a job's folder all that the worker's has and the job's lacks. It copies where
// it can, so that a job's writes stay its own, and a script finds the job's files beside itself.
type underlay struct {
	mountPoints map[string]bool
	copied      int64
}

// merge fills the folder own from shared. With linkAll it copies nothing.
func (u *underlay) merge(shared, own string, linkAll bool) error {
	entries, err := os.ReadDir(shared)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		from, to := filepath.Join(shared, entry.Name()), filepath.Join(own, entry.Name())
		has, missing := os.Lstat(to)
		switch {
		case entry.Name() == "__pycache__": // Python would trust it for any source of the same size and time
		case missing != nil && linkAll:
			err = os.Symlink(from, to)
		case missing != nil:
			err = u.bring(from, to)
		case has.Mode().IsRegular() && !isSame(from, to): // so that make builds again what setup built from the worker's version
			err = os.Chtimes(to, time.Time{}, time.Now())
		case !has.IsDir() || !isFolder(from) || entry.Name() == ".git":
		case u.isMount(from):
			err = moveInto(from, to)
		default:
			err = u.merge(from, to, linkAll || !u.isWorthCopying(from))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // another job may have deleted it meanwhile
			return err
		}
	}
	return nil
}

func (u *underlay) bring(from, to string) error {
	info, err := os.Lstat(from)
	switch {
	case err != nil:
		return err
	case info.IsDir() && u.isWorthCopying(from):
		return errors.Join(os.Mkdir(to, info.Mode().Perm()|0o700), u.merge(from, to, false))
	case info.Mode().IsRegular() && (info.Size() <= smallFile || info.Size() <= min(largestCopy, copyBudget-u.copied)):
		u.copied += info.Size()
		return errors.Join(copyFile(from, to, info.Mode()), os.Chtimes(to, time.Time{}, info.ModTime()))
	case info.Mode()&fs.ModeSymlink != 0:
		if target, err := os.Readlink(from); err == nil && filepath.IsLocal(target) {
			return os.Symlink(target, to) // it leads to the job's version of its neighbour
		}
	}
	return os.Symlink(from, to)
}

// moveInto replaces a job's folder with a link to the mount of that name, since what the job writes there must reach the mount.
func moveInto(mount, own string) error {
	err := fs.WalkDir(os.DirFS(own), ".", func(name string, entry fs.DirEntry, err error) error {
		from, to := filepath.Join(own, name), filepath.Join(mount, name)
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.MkdirAll(to, 0o755)
		case isSame(from, to):
			return nil
		}
		info, err := os.Stat(from)
		if err != nil {
			return err
		}
		return copyFile(from, to, info.Mode())
	})
	if err != nil {
		return fmt.Errorf("the workdir has files for %s, where the worker has a mount: %w", mount, err)
	}
	return errors.Join(os.RemoveAll(own), os.Symlink(mount, own))
}

func copyFile(from, to string, mode fs.FileMode) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode.Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// isSame reports whether two files have the same contents. Large ones are taken to differ.
func isSame(a, b string) bool {
	var contents [2][]byte
	for i, path := range []string{a, b} {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() || info.Size() > smallFile {
			return false
		} else if contents[i], err = os.ReadFile(path); err != nil {
			return false
		}
	}
	return bytes.Equal(contents[0], contents[1])
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// isWorthCopying is false for a large folder, a mount, and a Python environment, which works only where it was made.
func (u *underlay) isWorthCopying(folder string) bool {
	if u.isMount(folder) || exists(filepath.Join(folder, "pyvenv.cfg")) {
		return false
	}
	count := 0
	_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if count++; count > mostCopied {
			return fs.SkipAll
		} else if err == nil && entry.IsDir() && u.isMount(path) {
			return fs.SkipDir
		}
		return nil
	})
	return count <= mostCopied
}

// isMount is also true of a link, which is how a node mounts buckets and volumes below its home.
func (u *underlay) isMount(folder string) bool {
	if target, err := os.Readlink(folder); err == nil && filepath.IsAbs(target) {
		return true
	}
	// A volume may be a folder of the same disk, which only the table of mounts shows.
	if resolved, err := filepath.EvalSymlinks(folder); err == nil && u.mountPoints[resolved] {
		return true
	}
	var own, parent syscall.Stat_t
	return syscall.Stat(folder, &own) == nil && syscall.Stat(filepath.Dir(folder), &parent) == nil && own.Dev != parent.Dev
}

// mountPoints is empty where there is no /proc.
func mountPoints() map[string]bool {
	points := map[string]bool{}
	table, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 1 {
			points[strings.ReplaceAll(fields[1], `\040`, " ")] = true
		}
	}
	return points
}
