package filesync

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/event"
)

const (
	largeSource = 256 << 20
	// maxNamed is how many paths one warning spells out.
	maxNamed = 3
)

// sourceWarnings collects what a user should know about a folder that is being sent.
type sourceWarnings struct {
	root         string
	outsideLinks examples
	hasGitFile   bool
	total        int64
	sizes        map[string]int64 // by the names in the root
}

func (f *sourceWarnings) note(e Entry) {
	if e.isLink() && (path.IsAbs(e.Link) || !filepath.IsLocal(path.Join(path.Dir(e.Path), e.Link))) {
		f.outsideLinks.add(fmt.Sprintf("%q -> %q", e.Path, e.Link))
	}
	f.hasGitFile = f.hasGitFile || e.Path == ".git" && e.Mode.IsRegular()
	top, _, _ := strings.Cut(e.Path, "/")
	f.sizes[top] += e.Size
	f.total += e.Size
}

func (f *sourceWarnings) warnOfLinks(events event.Sink) {
	if f.outsideLinks.count > 0 {
		events.Warnf("Links that point outside %s arrive as links, and their targets are not sent: %s. "+
			"Send a target that is needed by itself, as with file_mounts.", f.root, f.outsideLinks)
	}
}

func (f *sourceWarnings) warnOfWorktree(events event.Sink) {
	if !f.hasGitFile {
		return
	}
	text, _ := os.ReadFile(filepath.Join(f.root, ".git")) // sending it reports a failure
	if target, ok := strings.CutPrefix(strings.TrimSpace(string(text)), "gitdir: "); ok && !filepath.IsLocal(target) {
		events.Warnf("%s is a linked git worktree or a submodule, whose repository (%s) stays on this machine, "+
			"so git will not work there on the nodes. "+
			"If the task needs git, use a full clone or --git-url.", f.root, target)
	}
}

func (f *sourceWarnings) warnOfSize(events event.Sink) {
	if f.total < largeSource {
		return
	}
	largest := slices.MaxFunc(slices.Collect(maps.Keys(f.sizes)), func(a, b string) int { return cmp.Compare(f.sizes[a], f.sizes[b]) })
	events.Warnf("%s holds %d MB, of which %q is %d MB. To leave something out, list it in a .gitignore or .skyignore there.",
		f.root, f.total>>20, largest, f.sizes[largest]>>20)
}

// examples keeps a warning short, however many paths it is about.
type examples struct {
	first []string
	count int
}

func (e *examples) add(text string) {
	if e.count++; e.count <= maxNamed {
		e.first = append(e.first, text)
	}
}

func (e examples) String() string {
	if e.count > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(e.first, ", "), e.count-maxNamed)
	}
	return strings.Join(e.first, ", ")
}
