package artifacts

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/wire"
)

// Destination is where on this machine an archive goes.
type Destination struct {
	// Folder is made if need be. Links on the way to it are followed, as the user named it.
	Folder string
	// Inside, if set, is a folder in Folder that takes the entries.
	Inside string
	// Rename, if set, replaces the first name of each entry's path.
	Rename string
}

// extraction writes only into folders that it has itself made or found to be real, so it never writes through a link.
type extraction struct {
	Destination
	root    *os.Root
	folders map[string]bool
	// written counts the files, and outward the links that were not made.
	written, outward wire.FileSet
}

// Extract writes an archive's entries, and counts the files. Whatever the archive holds, it writes nothing outside the destination.
func Extract(stream io.Reader, to Destination, events event.Sink) (wire.FileSet, error) {
	x := &extraction{Destination: to, folders: map[string]bool{".": true}}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return x.written, err
		}
		if x.root == nil { // a request that fails has made no folder
			if x.root, err = openFolder(to.Folder); err != nil {
				return x.written, err
			}
			defer x.root.Close()
		}
		if err := x.add(header, archive); err != nil {
			return x.written, fmt.Errorf("writing %q into %s: %w", header.Name, to.Folder, err)
		}
	}
	if x.outward.Count > 0 {
		events.Warnf("Skipped %d link(s) that would lead out of the destination, such as %s.", x.outward.Count, x.outward.Names[0])
	}
	return x.written, nil
}

func openFolder(folder string) (*os.Root, error) {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return nil, err
	}
	return os.OpenRoot(folder)
}

func (x *extraction) add(header *tar.Header, contents io.Reader) error {
	name := path.Clean(header.Name)
	if !filepath.IsLocal(name) || name == "." {
		return errors.New("its path leads out of the destination")
	}
	// A link's target is judged from the top of what the user named, which under Rename is the entry's first name.
	fromTop := name
	if x.Rename != "" {
		_, fromTop, _ = strings.Cut(name, "/")
		name = path.Join(x.Rename, fromTop)
	}
	name = path.Join(x.Inside, name)
	if header.Typeflag == tar.TypeSymlink && (fromTop == "" || mayLeadOut(fromTop, header.Linkname)) {
		x.outward.Add(fmt.Sprintf("%q → %q", header.Name, header.Linkname), 0)
		return nil
	}
	if err := x.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return x.makeFolder(name)
	case tar.TypeSymlink:
		return x.replace(name, header, func(draft string) error { return x.root.Symlink(header.Linkname, draft) })
	case tar.TypeReg:
		return x.replace(name, header, func(draft string) error { return x.writeFile(draft, header, contents) })
	}
	return errors.New("it is not a file, a folder or a symbolic link")
}

func (x *extraction) makeFolder(name string) error {
	if x.folders[name] {
		return nil
	}
	if err := x.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	switch there, err := x.root.Lstat(name); {
	case errors.Is(err, fs.ErrNotExist):
		if err := x.root.Mkdir(name, 0o755); err != nil {
			return err
		}
	case err != nil:
		return err
	case !there.IsDir():
		return fmt.Errorf("%q is a file or a link, where a folder is needed; remove it, or choose another destination", name)
	}
	x.folders[name] = true
	return nil
}

// replace makes a draft and renames it, so that an interrupted copy leaves no half file, and a link at the name is not followed.
func (x *extraction) replace(name string, header *tar.Header, makeDraft func(draft string) error) error {
	draft := path.Join(path.Dir(name), ".aloft-"+rand.Text())
	err := makeDraft(draft)
	if err == nil {
		err = x.root.Rename(draft, name)
	}
	if err != nil {
		_ = x.root.Remove(draft) // it may never have been made
		return err
	}
	x.written.Add(name, header.Size)
	return nil
}

func (x *extraction) writeFile(name string, header *tar.Header, contents io.Reader) error {
	file, err := x.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(header.Mode).Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, contents)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return x.root.Chtimes(name, header.ModTime, header.ModTime)
}
