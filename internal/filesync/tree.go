package filesync

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// tree reaches the folders below a root one name at a time, never through a
// link. It keeps the way to the latest folder open, as the next is usually near.
type tree struct {
	root    string
	current string
	names   []string
	open    []descriptor // the root, and then each of names
}

// openTree makes the root if need be. Links on the way to it are followed, as the user named it.
func openTree(root string) (*tree, error) {
	if err := os.MkdirAll(root, 0o755); err != nil {
		return nil, err
	}
	top, err := currentFolder.openFolder(root + "/.")
	if err != nil {
		return nil, err
	}
	return &tree{root: root, current: ".", open: []descriptor{top}}, nil
}

// folder returns a descriptor that is valid until the next call.
func (t *tree) folder(path string) (descriptor, error) {
	if path == t.current {
		return t.open[len(t.names)], nil
	}
	var names []string
	if path != "." {
		names = strings.Split(path, "/")
	}
	shared := 0
	for shared < min(len(names), len(t.names)) && names[shared] == t.names[shared] {
		shared++
	}
	for _, d := range t.open[shared+1:] {
		_ = d.Close()
	}
	t.current, t.names, t.open = "", t.names[:shared], t.open[:shared+1]
	for _, name := range names[shared:] {
		if !isName(name) {
			return -1, fs.ErrInvalid
		}
		d, err := t.open[len(t.names)].openFolder(name)
		if err != nil {
			return -1, err
		}
		t.names, t.open = append(t.names, name), append(t.open, d)
	}
	t.current = path
	return t.open[len(t.names)], nil
}

// parent returns the folder that holds a path, and the path's name there.
func (t *tree) parent(path string) (descriptor, string, error) {
	above, name := split(path)
	if !isName(name) {
		return -1, "", fs.ErrInvalid
	}
	folder, err := t.folder(above)
	return folder, name, err
}

func (t *tree) top() descriptor { return t.open[0] }

func (t *tree) close() {
	for _, d := range t.open {
		_ = d.Close()
	}
}

// Inside returns where a source of that name lands in a folder. It refuses a
// link there, which would lead the transfer out of the folder that the user named.
func Inside(folder, name string) (string, error) {
	path := filepath.Join(folder, name)
	if target, err := os.Readlink(path); err == nil && name != "" {
		return "", fmt.Errorf("%q is a link to %q, and aloft writes through no link inside a destination; "+
			"remove it, or copy to where it leads", path, target)
	}
	return path, nil
}
