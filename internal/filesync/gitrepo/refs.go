package gitrepo

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// loosenRefs gives each packed ref of the clone a file, as a node keeps its own packed-refs.
func (r *Revision) loosenRefs() error {
	gitDir := filepath.Join(r.git.dir, ".git")
	packed := filepath.Join(gitDir, "packed-refs")
	text, err := os.ReadFile(packed)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for line := range strings.Lines(string(text)) {
		hash, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		if !strings.HasPrefix(name, "refs/") || !filepath.IsLocal(name) {
			continue // the header, or the commit of a tag
		}
		path := filepath.Join(gitDir, name)
		if info, err := os.Lstat(path); err == nil && !info.IsDir() {
			continue // a loose ref is the newer
		}
		// Git may leave empty folders where a ref of a longer name was.
		if err := errors.Join(os.RemoveAll(path), os.MkdirAll(filepath.Dir(path), 0o755)); err != nil {
			return err
		}
		draft := filepath.Join(gitDir, "aloft-ref")
		if err := os.WriteFile(draft, []byte(hash+"\n"), 0o644); err != nil {
			return err
		}
		if err := os.Rename(draft, path); err != nil {
			return err
		}
	}
	return os.Remove(packed)
}
