package filesync

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// descriptor is an open file or folder. Its methods take the name of one entry
// of a folder, and follow no link. It spares each small file the several system
// calls that an os.File spends on the poller.
type descriptor int

// currentFolder resolves whole paths.
const currentFolder descriptor = unix.AT_FDCWD

// retryOnEINTR repeats a call that a signal cut short, as happens on FUSE and network file systems.
func retryOnEINTR(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (d descriptor) open(name string, flags int) (descriptor, error) {
	var fd int
	err := retryOnEINTR(func() (err error) {
		// Without O_NONBLOCK, a pipe that has taken a file's place would hang this.
		fd, err = unix.Openat(int(d), name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC|unix.O_NONBLOCK, 0o600)
		return err
	})
	return descriptor(fd), err
}

func (d descriptor) openFolder(name string) (descriptor, error) {
	return d.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
}

func (d descriptor) create(name string) (descriptor, error) {
	return d.open(name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
}

// names lists a folder.
func (d descriptor) names() ([]string, error) {
	own, err := d.openFolder(".")
	if err != nil {
		return nil, err
	}
	folder := os.NewFile(uintptr(own), ".")
	defer folder.Close()
	return folder.Readdirnames(-1)
}

// lstat describes an entry, without setting its Path.
func (d descriptor) lstat(name string) (Entry, error) {
	e, _, err := d.inspect(name)
	return e, err
}

// inspect is lstat with the entry's stamp.
func (d descriptor) inspect(name string) (Entry, stamp, error) {
	var stat unix.Stat_t
	if err := retryOnEINTR(func() error { return unix.Fstatat(int(d), name, &stat, unix.AT_SYMLINK_NOFOLLOW) }); err != nil {
		return Entry{}, stamp{}, err
	}
	e := describe(&stat)
	if !e.isLink() {
		return e, stampOf(&stat), nil
	}
	target := make([]byte, MaxPathLength)
	n, err := unix.Readlinkat(int(d), name, target)
	e.Link = string(target[:max(n, 0)])
	return e, stamp{}, err
}

// The latest time is the last second that fits in an Entry. The earliest is the first that
// ext4 and XFS keep: a file that is older would never match its copy.
const (
	earliestSecond = math.MinInt32
	latestSecond   = math.MaxInt64 / int64(time.Second)
)

// clampedTime is the nearest time that a transfer can carry, in Unix nanoseconds.
func clampedTime(t unix.Timespec) int64 {
	switch seconds, _ := t.Unix(); {
	case seconds <= earliestSecond:
		return earliestSecond * int64(time.Second)
	case seconds >= latestSecond:
		return latestSecond * int64(time.Second)
	}
	return t.Nano()
}

func describe(stat *unix.Stat_t) Entry {
	e := Entry{Mode: fs.FileMode(stat.Mode).Perm(), ModTime: clampedTime(stat.Mtim)}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		e.Size = stat.Size
	case unix.S_IFDIR:
		e.Mode |= fs.ModeDir
	case unix.S_IFLNK:
		e.Mode |= fs.ModeSymlink
	default:
		e.Mode |= fs.ModeIrregular
	}
	return e
}

func (d descriptor) setTime(name string, modTime int64) error {
	t := unix.NsecToTimespec(modTime)
	return retryOnEINTR(func() error { return unix.UtimesNanoAt(int(d), name, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW) })
}

func (d descriptor) rename(from, to string) error {
	return retryOnEINTR(func() error { return unix.Renameat(int(d), from, int(d), to) })
}

func (d descriptor) remove(name string) error {
	return retryOnEINTR(func() error { return unix.Unlinkat(int(d), name, 0) })
}

func (d descriptor) removeEmptyFolder(name string) error {
	return retryOnEINTR(func() error { return unix.Unlinkat(int(d), name, unix.AT_REMOVEDIR) })
}

// setMode sets the permissions of the open file itself. A folder keeps its setgid bit.
func (d descriptor) setMode(mode fs.FileMode) error {
	var stat unix.Stat_t
	if mode.IsDir() {
		_ = unix.Fstat(int(d), &stat) // Fchmod reports a bad descriptor
	}
	kept := uint32(stat.Mode) & (unix.S_ISGID | unix.S_ISVTX) //nolint:unconvert // it has 16 bits on macOS
	return retryOnEINTR(func() error { return unix.Fchmod(int(d), uint32(mode.Perm())|kept) })
}

// stat describes the open file itself.
func (d descriptor) stat() (Entry, stamp, error) {
	var stat unix.Stat_t
	err := retryOnEINTR(func() error { return unix.Fstat(int(d), &stat) })
	return describe(&stat), stampOf(&stat), err
}

func (d descriptor) Read(p []byte) (n int, err error) {
	err = retryOnEINTR(func() error {
		n, err = unix.Read(int(d), p)
		return err
	})
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

func (d descriptor) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		err = retryOnEINTR(func() error {
			n, err := unix.Write(int(d), p[written:])
			written += max(n, 0)
			return err
		})
	}
	return written, err
}

func (d descriptor) Close() error { return unix.Close(int(d)) }

// isGone reports whether an error means that the entry, is not there or is now of another type.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func isDenied(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS)
}

// ignoreIfNotAllowed ignores a failure to set a mode or time: the entry may be another
// user's, or lie on a file system that keeps neither.
func ignoreIfNotAllowed(err error) error {
	if isDenied(err) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
