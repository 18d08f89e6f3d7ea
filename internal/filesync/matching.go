package filesync

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/glob"
)

// Matching is a folder on this machine with only the paths that match a relative pattern, and all that is inside them.
// A link that matches is followed, as it would be if it were named. It fails with fs.ErrNotExist if nothing matches.
func Matching(ctx context.Context, folder, pattern string) (Source, error) {
	names, err := glob.Expand(ctx, folder, pattern)
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		info, err := os.Stat(filepath.Join(folder, name))
		return err != nil || !info.IsDir() && !info.Mode().IsRegular()
	})
	switch {
	case len(names) == 0:
		return nil, fmt.Errorf("nothing matches %s: %w", filepath.Join(folder, pattern), fs.ErrNotExist)
	case names[0] == ".":
		return Local(folder), nil
	}
	m := matching{folder: folder, names: names, sources: map[string]Source{}}
	for _, name := range names {
		m.sources[name] = Local(filepath.Join(folder, name))
	}
	return m, nil
}

type matching struct {
	folder string
	// names are the matches in the order of Walk, and sources has the source of each.
	names   []string
	sources map[string]Source
}

func (m matching) Walk(ctx context.Context, events event.Sink, visit func(Entry) error) error {
	visited := map[string]bool{}
	var visitFolder func(name string) error
	visitFolder = func(name string) error {
		if visited[name] {
			return nil
		}
		visited[name] = true
		above, _ := split(name)
		if err := visitFolder(above); err != nil {
			return err
		}
		info, err := os.Stat(filepath.Join(m.folder, name))
		if err != nil {
			return err
		}
		return visit(Entry{Path: name, Mode: fs.ModeDir | info.Mode().Perm(), ModTime: info.ModTime().UnixNano()})
	}
	for _, name := range m.names {
		above, _ := split(name)
		if err := visitFolder(above); err != nil {
			return err
		}
		err := m.sources[name].Walk(ctx, events, func(e Entry) error {
			e.Path = filepath.Join(name, e.Path)
			return visit(e)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (m matching) Open(path string) (File, error) {
	for name := path; name != "."; name, _ = split(name) {
		if source := m.sources[name]; source != nil {
			inside, _ := filepath.Rel(name, path) // the name is above the path
			return source.Open(inside)
		}
	}
	return nil, fs.ErrNotExist
}
