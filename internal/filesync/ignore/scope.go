package ignore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/aloft-run/aloft/internal/base/event"
)

// Scope is the rules in force inside one folder. A nil Scope ignores nothing.
type Scope struct {
	dialect Dialect
	// folder, and top at which the rules start, are absolute and end in a slash.
	top, folder string
	// files go from the weakest to the strongest.
	files []ruleFile
	repo  *repository
	// onlyTracked is set inside an ignored folder, which is entered for the files that git tracks there.
	onlyTracked bool
	// ignoredBy is set inside a folder that a .skyignore ignores, which is entered for what a ! rule names there.
	ignoredBy int
	events    event.Sink
	// warnOfUnread is shared by the scopes of one source.
	warnOfUnread func(file string)
}

type ruleFile struct {
	folder string
	rules  Rules
}

// Within returns the scope of the folder at the absolute path root, by the ignore files in and below it.
func Within(ctx context.Context, root string, events event.Sink) (*Scope, error) {
	s := &Scope{dialect: Git, top: withSlash(root), folder: withSlash(root), events: events, warnOfUnread: unreadWarning(root, events)}
	if _, err := os.Stat(s.folder + string(Sky)); err == nil {
		s.dialect = Sky
	}
	return s, s.load(ctx, func(string) bool { return true })
}

// InRepository is Within, but also heeds the rules of a git repository around root.
// It does not if they ignore root itself, which the user has asked for by name.
func InRepository(ctx context.Context, root string, events event.Sink) (*Scope, error) {
	own, err := Within(ctx, root, events)
	top, found := enclosingRepository(root)
	if err != nil || own.dialect == Sky || own.repo != nil || !found {
		return own, err
	}
	s := &Scope{dialect: Git, top: withSlash(top), folder: withSlash(top), events: events, warnOfUnread: own.warnOfUnread}
	if err := s.load(ctx, func(string) bool { return true }); err != nil {
		return nil, err
	}
	for name := range strings.SplitSeq(strings.TrimPrefix(root, s.folder), "/") {
		if name == gitFolder || s.matches(name, true) {
			return own, nil
		}
		if s, err = s.Enter(ctx, name, []string{string(Git)}); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// unreadWarning tells of the first .skyignore that has no effect, as one fix serves them all.
func unreadWarning(root string, events event.Sink) func(file string) {
	var once sync.Once
	return func(file string) {
		once.Do(func() {
			events.Warnf("%s is not read, as the source has no .skyignore at its top. Move its patterns to a .gitignore, "+
				"or create %s, after which .gitignore files no longer apply.", file, filepath.Join(root, string(Sky)))
		})
	}
}

func withSlash(folder string) string { return strings.TrimSuffix(folder, "/") + "/" }

// Enter returns the scope of a subfolder that holds the given names.
func (s *Scope) Enter(ctx context.Context, name string, holds []string) (*Scope, error) {
	if s == nil || s.dialect == Git && name == gitFolder {
		return nil, nil // a pattern such as logs/ or *.pack must not damage the repository
	}
	inner := *s
	inner.folder, inner.files = s.folder+name+"/", slices.Clip(s.files)
	if s.dialect == Sky {
		inner.ignoredBy = s.matchSky(name, true).ignoredBy
	} else {
		inner.onlyTracked = s.matches(name, true)
	}
	if s.dialect == Git && slices.Contains(holds, string(Sky)) {
		s.warnOfUnread(inner.folder + string(Sky))
	}
	return &inner, inner.load(ctx, func(name string) bool { return slices.Contains(holds, name) })
}

// load adds the folder's own rules.
func (s *Scope) load(ctx context.Context, mayHold func(name string) bool) error {
	if s.dialect == Git && mayHold(gitFolder) {
		if repo, ok := openRepository(ctx, s.folder, s.events); ok {
			s.repo = repo
			global, err := repo.globalExcludeFile(ctx)
			if err := cmp.Or(err, s.read(global), s.read(repo.excludeFile)); err != nil {
				return err
			}
		}
	}
	if !mayHold(string(s.dialect)) {
		return nil
	}
	file := s.folder + string(s.dialect)
	if info, err := os.Lstat(file); err == nil && s.dialect == Git && !info.Mode().IsRegular() {
		return nil // git follows no link here
	}
	return s.read(file)
}

func (s *Scope) read(file string) error {
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EISDIR) {
		return nil
	} else if err != nil {
		return fmt.Errorf("reading ignore rules: %w", err)
	}
	if isUTF16 := slices.Contains(text, 0); isUTF16 && s.dialect == Sky {
		return fmt.Errorf("%s is UTF-16, wholly or in part, as PowerShell's > and >> write it, so what it lists would be sent; "+
			"save it as UTF-8", file)
	} else if isUTF16 { // git passes over such lines too, and its match is the one that counts
		s.events.Warnf("%s is UTF-16, wholly or in part, as PowerShell's > and >> write it, and such lines leave nothing behind; "+
			"save it as UTF-8.", file)
	}
	s.files = append(s.files, ruleFile{s.folder, Parse(string(text), s.dialect)})
	return nil
}

// Ignores reports whether one of the folder's entries stays behind.
func (s *Scope) Ignores(name string, isFolder bool) bool {
	if s != nil && s.dialect == Sky {
		match := s.matchSky(name, isFolder)
		return match.ignoredBy > 0 && !match.searched
	}
	return s != nil && s.matches(name, isFolder) && !s.repo.tracks(s.folder+name)
}

func (s *Scope) matches(name string, isFolder bool) bool {
	if s.onlyTracked || len(s.files) == 0 {
		return s.onlyTracked
	}
	path := s.folder[len(s.top):] + name
	for _, file := range slices.Backward(s.files) {
		if ignored, matched := file.rules.Match(path, len(file.folder)-len(s.top), isFolder); matched {
			return ignored
		}
	}
	return false
}

func enclosingRepository(folder string) (top string, found bool) {
	for top = folder; top != filepath.Dir(top); {
		top = filepath.Dir(top)
		if _, err := os.Stat(filepath.Join(top, gitFolder)); err == nil {
			return top, true
		}
	}
	return "", false
}
