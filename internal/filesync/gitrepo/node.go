package gitrepo

import (
	"bytes"
	"io/fs"
	"os"
	"strings"
)

// Ledger lists, inside a git workdir, what the latest checkout brought.
const Ledger = ".git/aloft-files"

// IsNodesOwn reports whether a path in a git workdir is for the node's git alone to write.
func IsNodesOwn(path string) bool {
	for _, own := range []string{"config", "packed-refs", "hooks", "info", "logs", "objects/info", "objects/pack/multi-pack-index"} {
		if within(path, ".git/"+own) {
			return true
		}
	}
	return false
}

// KeptIn tells which paths of a node's workdir must outlive their absence from a
// checkout. That is most of .git, as the node's commits may rest on any object.
func KeptIn(folder string) func(path string) bool {
	moved := movedBranches(os.DirFS(folder))
	return func(path string) bool {
		return moved[path] || within(path, ".git") && !within(path, ".git/refs")
	}
}

// movedBranches returns the files of the loose branches that are not known to be where origin has them.
func movedBranches(workdir fs.FS) map[string]bool {
	const heads = ".git/refs/heads"
	moved := map[string]bool{}
	_ = fs.WalkDir(workdir, heads, func(path string, entry fs.DirEntry, err error) error { // a new workdir has none
		if err == nil && entry.Type().IsRegular() {
			own, _ := fs.ReadFile(workdir, path)
			origins, missing := fs.ReadFile(workdir, ".git/refs/remotes/origin"+strings.TrimPrefix(path, heads))
			moved[path] = missing != nil || !bytes.Equal(own, origins)
		}
		return nil
	})
	return moved
}

func within(path, top string) bool { return path == top || strings.HasPrefix(path, top+"/") }
