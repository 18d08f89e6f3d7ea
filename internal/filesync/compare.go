package filesync

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// ownerAccess is what a folder needs while it is being filled.
const ownerAccess = 0o700

func (r *receiver) openRoot() (err error) {
	root := r.in.entries[0]
	existing, missing := os.Stat(r.destination)
	if !root.Mode.IsDir() {
		if r.onlyFile = filepath.Base(r.destination); !isName(r.onlyFile) {
			return unix.EISDIR
		}
		r.tree, err = openTree(filepath.Dir(r.destination))
		return err
	}
	if missing == nil && !existing.IsDir() {
		return errors.New("a file is there and the source is a folder; remove the file, or choose another destination")
	}
	if r.tree, err = openTree(r.destination); err != nil {
		return err
	}
	r.touched["."] = missing != nil || existing.ModTime().UnixNano() != root.ModTime
	if missing == nil {
		// It may be a home folder or /tmp, whose mode is not the source's to change.
		if root.Mode = fs.ModeDir | existing.Mode().Perm(); root.Mode&ownerAccess != ownerAccess {
			r.touched["."] = r.tree.top().setMode(root.Mode|ownerAccess) == nil
		}
	}
	r.folders = append(r.folders, root)
	return nil
}

// compare brings a folder or link up to date, or notes that a file is wanted.
func (r *receiver) compare(index int) error {
	e := r.in.entries[index]
	if index == 0 && e.Mode.IsDir() {
		return nil
	}
	if r.mirroring.Declines.has(e.Path) {
		r.gone[e.Path] = true
		return nil
	}
	folder, name, err := r.locate(e.Path)
	if err != nil {
		return err
	}
	old, oldStamp, err := folder.inspect(name)
	if errors.Is(err, fs.ErrNotExist) {
		old.Mode = fs.ModeIrregular
	} else if err != nil {
		return err
	}
	if old.Mode.Type() == e.Mode.Type() && old.Link == e.Link {
		if e.Mode.IsDir() {
			return r.keepFolder(folder, name, old, e)
		}
		if e.isLink() || r.isKnownCopy(index, old, oldStamp, folder) {
			return keepFile(folder, name, old, e)
		}
	}

	if old.Mode.IsRegular() && e.Mode.IsDir() && r.mirroring.Keeps.has(e.Path) {
		return errors.New("it holds work done on the node, and the source has a folder there; rename or delete it on the node")
	}

	above, _ := split(e.Path)
	r.touched[above] = true
	if old.Mode.IsDir() {
		switch err := folder.removeEmptyFolder(name); {
		case err == nil:
		case !errors.Is(err, fs.ErrExist) && !errors.Is(err, unix.EBUSY):
			return err
		case r.onlyFile != "":
			return errors.New("a folder is there and the source is a file; give the destination the file's name")
		default:
			r.conflicts.add(r.shown(e.Path))
			return nil
		}
	}
	switch {
	case e.Mode.IsDir():
		r.folders, r.touched[e.Path] = append(r.folders, e), true
		return makeFolder(folder, name, e.Mode)
	case e.isLink():
		r.journal.note(above)
		return makeLink(folder, r.journal.draftName, name, e)
	}
	w := wanted{index: index, chunked: min(old.Size, e.Size) >= minChunked}
	if r.looksSame(old, e) {
		w.chunked, w.candidate = true, &candidate{}
	}
	r.wants = append(r.wants, w)
	return nil
}

// isKnownCopy reports whether a file has an entry's contents without reading it, and if so renews its receipt.
func (r *receiver) isKnownCopy(index int, old Entry, oldStamp stamp, folder descriptor) bool {
	e := r.in.entries[index]
	if !r.looksSame(old, e) || e.Size > 0 && !r.receipts.prove(r.in.entries, index, oldStamp) {
		return false
	}
	r.recordCopy(index, oldStamp, folder)
	return true
}

// looksSame reports whether a file has the size and time of an entry, which does not prove that it has its contents.
// With Touch, a later time may be one that an earlier transfer gave it.
func (r *receiver) looksSame(old, e Entry) bool {
	return old.Mode.IsRegular() && old.Size == e.Size && (sameTime(old.ModTime, e.ModTime) || r.mirroring.Touch && old.ModTime > e.ModTime)
}

// timeAfter returns the time for a file that replaces another. Python tells files of one size apart only by whole seconds.
func timeAfter(old, e Entry) int64 {
	const second = int64(time.Second)
	fresh := max(time.Now().UnixNano(), e.ModTime)
	if old.Size == e.Size {
		return max(fresh, (old.ModTime/second+1)*second)
	}
	return fresh
}

// sameTime allows for a destination that keeps times less finely than the source.
func sameTime(kept, sent int64) bool {
	for _, unit := range []time.Duration{1, 100, time.Microsecond, time.Second} {
		if kept == sent-sent%int64(unit) {
			return true
		}
	}
	return false
}

func keepFile(folder descriptor, name string, old, e Entry) error {
	switch {
	case e.isLink() && old.ModTime != e.ModTime:
		_ = folder.setTime(name, e.ModTime) // as in makeLink
	case !e.isLink() && old.Mode != e.Mode:
		return chmodAt(folder, name, e.Mode)
	}
	return nil
}

// chmodAt is for an entry that was just seen not to be a link, and that may be closed to its owner.
func chmodAt(folder descriptor, name string, mode fs.FileMode) error {
	if file, err := folder.open(name, unix.O_RDONLY); !isDenied(err) {
		if err != nil {
			return err
		}
		defer file.Close()
		return ignoreIfNotAllowed(file.setMode(mode))
	}
	return ignoreIfNotAllowed(unix.Fchmodat(int(folder), name, uint32(mode.Perm()), 0))
}

func (r *receiver) keepFolder(parent descriptor, name string, old, e Entry) error {
	r.folders = append(r.folders, e)
	closed := old.Mode&ownerAccess != ownerAccess
	if closed || old.Mode != e.Mode || old.ModTime != e.ModTime {
		r.touched[e.Path] = true
	}
	if closed {
		return chmodAt(parent, name, old.Mode|ownerAccess)
	}
	return nil
}

func makeFolder(parent descriptor, name string, mode fs.FileMode) error {
	mkdir := func() error { return unix.Mkdirat(int(parent), name, uint32(mode.Perm()|ownerAccess)) }
	err := retryOnEINTR(mkdir)
	if errors.Is(err, fs.ErrExist) {
		// A file or link in the way is replaced. A folder in the way was just made by another transfer, and stays.
		_ = parent.remove(name)
		if err = retryOnEINTR(mkdir); errors.Is(err, fs.ErrExist) {
			if there, _ := parent.lstat(name); there.Mode.IsDir() {
				return nil
			}
		}
	}
	return err
}

func makeLink(folder descriptor, draftName, name string, e Entry) error {
	if err := unix.Symlinkat(e.Link, int(folder), draftName); err != nil {
		return err
	}
	_ = folder.setTime(draftName, e.ModTime) // not every file system keeps a time for links
	err := folder.rename(draftName, name)
	if err != nil {
		_ = folder.remove(draftName)
	}
	return err
}

// finishFolders gives folders their modes and times, innermost first, now that nothing more goes into them.
func (r *receiver) finishFolders() (first error) {
	for _, e := range slices.Backward(r.folders) {
		if !r.touched[e.Path] {
			continue
		}
		folder, err := r.tree.folder(e.Path)
		if err == nil {
			err = errors.Join(ignoreIfNotAllowed(folder.setTime(".", e.ModTime)), ignoreIfNotAllowed(folder.setMode(e.Mode)))
		}
		if err != nil && !isGone(err) && first == nil {
			first = r.cannotWrite(e.Path, err)
		}
	}
	return first
}
