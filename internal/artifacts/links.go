package artifacts

import (
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// maxLinks bounds the links that one path leads through, as Linux does.
const maxLinks = 40

// tree is a job's artifacts by their paths.
type tree map[string]*File

func newTree(files []File) tree {
	all := make(tree, len(files))
	for i := range files {
		all[files[i].Path] = &files[i]
	}
	return all
}

// follow returns the file or folder that a path leads to through any links, or nil if that is not among the artifacts.
func (t tree) follow(name string) *File {
	at, left := ".", strings.Split(name, "/")
	for links := 0; len(left) > 0; {
		next := path.Join(at, left[0])
		left = left[1:]
		switch f := t[next]; {
		case f == nil && next != ".":
			return nil
		case f == nil || f.Mode&fs.ModeSymlink == 0:
			at = next
		case path.IsAbs(f.Link) || links == maxLinks:
			return nil
		default:
			links, left = links+1, append(strings.Split(f.Link, "/"), left...)
		}
	}
	return t[at]
}

// mayLeadOut reports whether a link at a relative path could lead above the folder that the path starts from.
// A .. after a name could lead anywhere, since that name may be a link too.
func mayLeadOut(name, target string) bool {
	steps := strings.Split(target, "/")
	firstName := slices.IndexFunc(steps, func(step string) bool { return step != ".." && step != "." })
	return path.IsAbs(target) || !filepath.IsLocal(path.Join(path.Dir(name), target)) ||
		firstName >= 0 && slices.Contains(steps[firstName:], "..")
}
