package filesync

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/filesync/ignore"
)

// Local is a path on this machine, sent whole. Sockets, pipes and devices stay behind.
func Local(path string) Source { return local{path, nil, newVersioner(path)} }

// Project is a workdir on this machine, without the files that its own ignore files,
// or the ignore files of its repository, leave out.
func Project(path string) Source { return local{path, ignore.InRepository, newVersioner(path)} }

// Mount is like Project, but uses only the path's own ignore files. A task often
// mounts exactly what its repository ignores, such as data.
func Mount(path string) Source { return local{path, ignore.Within, newVersioner(path)} }

type local struct {
	path     string
	rules    func(ctx context.Context, root string, events event.Sink) (*ignore.Scope, error)
	versions *versioner
}

func (l local) Walk(ctx context.Context, events event.Sink, visit func(Entry) error) error {
	root, err := resolve(l.path)
	var top Entry
	if err == nil {
		top, err = currentFolder.lstat(root)
	}
	switch top.Path = "."; {
	case err != nil:
		return fmt.Errorf("reading %s: %w", l.path, err)
	case top.Mode.IsRegular():
		if file, err := l.Open("."); err == nil { // otherwise sending it reports the failure
			opened, _ := file.Stat()
			top.Version, _ = opened.Version, file.Close()
		}
		return visit(top)
	case !top.Mode.IsDir():
		return fmt.Errorf("%s is neither a file nor a folder", l.path)
	}

	var scope *ignore.Scope
	if l.rules != nil {
		if scope, err = l.rules(ctx, root, events); err != nil {
			return err
		}
	}
	found := sourceWarnings{root: l.path, sizes: map[string]int64{}}
	w := walker{root: root, versions: l.versions, began: time.Now(), visit: func(e Entry) error {
		found.note(e)
		return visit(e)
	}}
	if err := w.folder(ctx, currentFolder, root, top, scope); err != nil {
		return err
	}
	found.warnOfLinks(events)
	if l.rules != nil {
		found.warnOfSize(events)
		found.warnOfWorktree(events)
	}
	return nil
}

// Root returns where on this machine a source is, for a program that reads its files itself.
func Root(source Source) (path string, ok bool) {
	onDisk, ok := source.(local)
	path, err := resolve(onDisk.path)
	return path, ok && err == nil
}

func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func (l local) Open(path string) (File, error) {
	file, err := l.open(path)
	if err != nil {
		return nil, err
	}
	return localFile{file, func(s stamp, now time.Time) uint64 { return l.versions.version(path, s, file, now) }}, nil
}

func (l local) open(path string) (descriptor, error) {
	var err error
	if path != "." {
		path = l.path + "/" + path
	} else if path, err = resolve(l.path); err != nil {
		return -1, err
	}
	file, err := currentFolder.open(path, unix.O_RDONLY)
	if isGone(err) {
		err = fs.ErrNotExist
	}
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return file, nil
}

type localFile struct {
	descriptor
	version func(s stamp, now time.Time) uint64
}

func (f localFile) Stat() (Entry, error) {
	now := time.Now()
	e, s, err := f.stat()
	e.Version = f.version(s, now)
	return e, err
}

type walker struct {
	root     string
	versions *versioner
	began    time.Time
	visit    func(Entry) error
}

// folder visits a folder and what it holds. The scope is its parent's, or for the root its own.
func (w walker) folder(ctx context.Context, parent descriptor, name string, self Entry, scope *ignore.Scope) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	folder, err := parent.openFolder(name)
	if err != nil {
		return w.ignoreIfGone(self.Path, err)
	}
	defer folder.Close()
	names, err := folder.names()
	if err != nil {
		return w.ignoreIfGone(self.Path, err)
	}
	slices.Sort(names)
	if self.Path != "." {
		if scope, err = scope.Enter(ctx, name, names); err != nil {
			return err
		}
	}
	if err := w.visit(self); err != nil {
		return err
	}
	for _, name := range names {
		e, s, err := folder.inspect(name)
		switch e.Path = join(self.Path, name); {
		case err != nil:
			err = w.ignoreIfGone(e.Path, err)
		case e.Mode&fs.ModeIrregular != 0, strings.HasPrefix(name, scratchPrefix), scope.Ignores(name, e.Mode.IsDir()):
		case e.Mode.IsDir():
			err = w.folder(ctx, folder, name, e, scope)
		case e.isLink():
			err = w.visit(e)
		default:
			e.Version = w.versions.version(e.Path, s, folder, w.began)
			err = w.visit(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ignoreIfGone passes over an entry that was deleted while its folder was being read.
func (w walker) ignoreIfGone(path string, err error) error {
	if isGone(err) && path != "." {
		return nil
	}
	return unreadable(filepath.Join(w.root, path), err)
}

func unreadable(path string, err error) error {
	if isDenied(err) {
		return fmt.Errorf("cannot read %q: %w; make it readable, or leave it out", path, fs.ErrPermission)
	}
	return fmt.Errorf("reading %q: %w", path, err)
}
