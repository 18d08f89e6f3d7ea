package filesync

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// draft is a file that is being received. It has a temporary name until it is
// whole, and is then renamed. A mount point cannot be replaced, so it is rewritten.
type draft struct {
	folder          descriptor
	name, draftName string
	mayBeMounted    bool

	file  descriptor // -1 until there is something to write
	place draftPlace
	size  int64
	// inode is set once a draft beside the name is whole.
	inode uint64
}

type draftPlace int

const (
	beside    draftPlace = iota
	elsewhere            // nameless in the folder for temporary files, as the name's own is read-only
	inPlace              // the file itself, as nothing else can be written
)

func (d *draft) open() (err error) {
	if d.file >= 0 {
		return nil
	}
	d.place = beside
	if d.file, err = d.folder.create(d.draftName); err == nil || !isDenied(err) || !d.mayBeMounted {
		return err
	}
	target, unwritable := d.openTarget(0)
	if unwritable != nil {
		return err
	}
	_ = target.Close()
	temporary := filepath.Join(os.TempDir(), d.draftName)
	if d.file, err = currentFolder.create(temporary); err == nil {
		d.place = elsewhere
		return currentFolder.remove(temporary)
	}
	d.place = inPlace
	d.file, err = d.openTarget(unix.O_TRUNC)
	return err
}

// openTarget opens the file that has the name, though an earlier version may have made it read-only.
func (d *draft) openTarget(flags int) (descriptor, error) {
	if old, err := d.folder.lstat(d.name); err == nil && old.Mode.IsRegular() && old.Mode&0o200 == 0 {
		_ = chmodAt(d.folder, d.name, old.Mode|0o200) // opening reports a failure
	}
	return d.folder.open(d.name, unix.O_WRONLY|flags)
}

func (d *draft) write(data []byte) error {
	if err := d.open(); err != nil {
		return err
	}
	n, err := d.file.Write(data)
	d.size += int64(n)
	return err
}

func (d *draft) commit(e Entry) error {
	if err := d.open(); err != nil {
		return err
	}
	if d.place != beside {
		return d.rewrite(e)
	}
	_, whole, _ := d.file.stat() // without it, the file only gets no receipt
	d.inode = whole.inode
	// Closing comes first: NFS reports a failed write only then, and sets the time anew.
	err := errors.Join(ignoreIfNotAllowed(d.file.setMode(e.Mode)), d.file.Close())
	d.file = -1
	if err == nil {
		err = ignoreIfNotAllowed(d.folder.setTime(d.draftName, e.ModTime))
	}
	if err == nil {
		if err = d.folder.rename(d.draftName, d.name); err == nil {
			return nil
		}
	}
	if d.mayBeMounted && (errors.Is(err, unix.EBUSY) || isDenied(err)) {
		if d.file, err = d.folder.open(d.draftName, unix.O_RDONLY); err == nil {
			return d.rewrite(e)
		}
	}
	_ = d.folder.remove(d.draftName)
	return err
}

// rewrite gives the draft's contents to the file that has the name.
func (d *draft) rewrite(e Entry) error {
	if d.place != inPlace {
		if _, err := unix.Seek(int(d.file), 0, io.SeekStart); err != nil {
			return err
		}
		target, err := d.openTarget(unix.O_TRUNC)
		if err != nil {
			return err
		}
		_, err = io.Copy(target, d.file)
		if err := errors.Join(err, target.Close()); err != nil {
			return err
		}
	}
	return errors.Join(chmodAt(d.folder, d.name, e.Mode), ignoreIfNotAllowed(d.folder.setTime(d.name, e.ModTime)))
}

// discard drops what has been written and not committed.
func (d *draft) discard() {
	if d.file >= 0 {
		_ = d.file.Close()
		_ = d.folder.remove(d.draftName)
	}
	d.file, d.size = -1, 0
}
