package filesync

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/seeded"
)

// list returns a source's paths, but for the root, and its warnings.
func list(t failer, source Source) (paths []string, said string) {
	t.Helper()
	must(t, source.Walk(context.Background(), func(e event.Event) { said += e.Text }, func(e Entry) error {
		paths = append(paths, e.Path)
		return nil
	}))
	return paths[1:], said
}

func outsideGit(paths []string) []string {
	return slices.DeleteFunc(paths, func(path string) bool { return path == ".git" || strings.HasPrefix(path, ".git/") })
}

func needTools(t *testing.T, names ...string) {
	testenv.NeedPrograms(t, names...)
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
}

func runIn(t failer, dir, stdin string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(context.Background(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil && len(out) > 0 { // check-ignore fails in silence when nothing is ignored
		t.Fatalf("%q: %v: %s", argv, err, out)
	}
	return string(out)
}

// drawTree plants files, and ignore files whose patterns are likely to match them.
func drawTree(t *rapid.T, scratch string, ignoreFiles []string, line *rapid.Generator[string]) string {
	root, err := os.MkdirTemp(scratch, "")
	must(t, err)
	folders := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "data"}), 0, 3)
	names := rapid.SampledFrom([]string{"x.log", "y.py", "ab", "B", "7", "é", "s p", "t ", "#c", "!n", "[a]", "-"})
	files := map[string]string{"a/b/data/x.log": ""}
	for range 25 {
		files[filepath.Join(append(folders.Draw(t, "folders"), names.Draw(t, "name"))...)] = ""
	}
	for _, name := range ignoreFiles {
		files[name] = strings.Join(rapid.SliceOfN(line, 0, 4).Draw(t, name), rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "ending"))
	}
	return plant(t, root, files)
}

func patterns(starts, ends []string, more ...string) *rapid.Generator[string] {
	parts := rapid.SliceOfN(rapid.SampledFrom(append([]string{
		"a", "b", "data", "*", "**", "?", "??", "*.log", "*.*", "a*", "*a*", "[a-c]", "[!a]", "[^ab]*", "[[:upper:][:digit:]]", "[a-]", "[]a]",
		"[a",
		"y.py", "s p", "t ", "#c", "é", `\[a]`, "**a", ".",
	}, more...)), 1, 3)
	return rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom(starts).Draw(t, "start") + strings.Join(parts.Draw(t, "parts"), "/") + rapid.SampledFrom(ends).Draw(t, "end")
	})
}

func TestGitignoreAgreesWithGit(t *testing.T) {
	needTools(t, "git")
	scratch := t.TempDir()
	line := patterns([]string{"", "", "/", "!", "!", "!/", "\ufeff"}, []string{"", "", "/", "  "}, `\#c`,
		`\!n`, `t\ `, `a\`, "***", "[[:nope:]]", "")
	seeded.Check(t, func(t *rapid.T) {
		top := drawTree(t, scratch, []string{".gitignore", "a/.gitignore", "a/b/.gitignore", ".git/info/exclude", ".git/global"}, line)
		runIn(t, top, "", "git", "init", "--quiet", "--template=")
		runIn(t, top, "", "git", "config", "core.ignoreCase", "false")
		runIn(t, top, "", "git", "config", "core.excludesFile", ".git/global")
		if rapid.Bool().Draw(t, "tracks a file") {
			runIn(t, top, "", "git", "add", "--force", "a/b/data/x.log")
		}
		roots := []string{top}
		if runIn(t, top, "", "git", "check-ignore", "--no-index", "a") == "" {
			roots = append(roots, top+"/a")
		}
		for _, root := range roots {
			all, _ := list(t, Local(root))
			all = outsideGit(all)
			ignored := strings.Split(runIn(t, root, strings.Join(all, "\x00"), "git", "check-ignore", "--stdin", "-z"), "\x00")
			want := slices.DeleteFunc(all, func(path string) bool { return slices.Contains(ignored, path) })
			got, _ := list(t, Project(root))
			if got = outsideGit(got); !slices.Equal(got, want) {
				t.Fatalf("in %s, sent\n%q\nand git keeps\n%q", root, got, want)
			}
		}
	})
}

func TestGlobalExcludesAreFoundWhereGitFindsThem(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"by default": {".config/git/ignore": ".env"},
		"by config":  {".gitconfig": "[core]\nexcludesFile = ~/mine", "mine": ".env", ".config/git/ignore": "main.py"},
		"by include": {".gitconfig": "[includeIf \"gitdir:project/\"]\npath = work", "work": "[core]\nexcludesFile = ~/mine", "mine": ".env"},
	} {
		needTools(t, "git")
		t.Setenv("XDG_CONFIG_HOME", "")
		top := plant(t, filepath.Join(plant(t, os.Getenv("HOME"), files), "project"), map[string]string{".env": "", "main.py": ""})
		runIn(t, top, "", "git", "init", "--quiet", "--template=")
		want := strings.Fields(runIn(t, top, "", "git", "ls-files", "--others", "--exclude-standard"))
		if got, _ := list(t, Project(top)); !slices.Equal(outsideGit(got), want) || slices.Contains(want, ".env") {
			t.Errorf("%s: sent %q, and git keeps %q", name, got, want)
		}
	}
}

func TestSkyignoreAgreesWithRsync(t *testing.T) {
	needTools(t, "rsync")
	scratch := t.TempDir()
	line := patterns([]string{"", "", "/"}, []string{"", "", "/"}, ";c", "d**g")
	seeded.Check(t, func(t *rapid.T) {
		root := drawTree(t, scratch, []string{".skyignore", "a/.skyignore", ".gitignore"}, line)
		runIn(t, root, "", "rsync", "-a", "--filter=dir-merge,- .skyignore", "./", root+".copy")
		want, _ := list(t, Local(root+".copy"))
		if got, _ := list(t, Project(root)); !slices.Equal(got, want) {
			t.Fatalf("sent\n%q\nand rsync sends\n%q", got, want)
		}
	})
}

func TestWhatAProjectSends(t *testing.T) {
	needTools(t, "git")
	for name, c := range map[string]struct {
		files      map[string]string
		source     func(string) Source
		root, want string
	}{
		"a pattern with a slash is anchored": {
			map[string]string{".gitignore": "data/*", "data/a": "", "src/pkg/data/b": ""}, Project, "", ".gitignore src/pkg/data/b",
		},
		".git is safe from patterns": {
			map[string]string{".gitignore": "logs/\n*.pack", ".git/logs/HEAD": "", ".git/a.pack": "", "logs/a": ""}, Project, "",
			".git/a.pack .git/logs/HEAD .gitignore",
		},
		".git can be listed": {map[string]string{".gitignore": ".git", ".git/HEAD": ""}, Project, "", ".gitignore"},
		"an ignored folder that is asked for": {
			map[string]string{".git/": "", ".gitignore": "out/\n*.bin", "out/a.bin": ""}, Project, "out", "a.bin",
		},
		"a mount heeds only its own files": {
			map[string]string{".git/": "", ".gitignore": "*.csv", "data/a.csv": "", "data/.gitignore": "b", "data/b": ""}, Mount, "data",
			".gitignore a.csv",
		},
		"a linked worktree has the repository's excludes": {
			map[string]string{"r/info/exclude": "a", "r/worktrees/w/commondir": "../..\n", "w/.git": "gitdir: ../r/worktrees/w\n", "w/a": "",
				"w/b": ""}, Project, "w", ".git b",
		},
		"cp sends everything": {map[string]string{".gitignore": "a", "a": ""}, Local, "", ".gitignore a"},
	} {
		root := filepath.Join(plant(t, t.TempDir(), c.files), c.root)
		got, _ := list(t, c.source(root))
		got = slices.DeleteFunc(got, func(path string) bool {
			info, _ := fs.Stat(os.DirFS(root), path)
			return info.IsDir()
		})
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: sent %q, want %s", name, got, c.want)
		}
	}
}

func TestSkyignoreBringsFilesBack(t *testing.T) {
	tree := map[string]string{"a.py": "", "a.log": "", "data/b.py": "", "data/b.log": "", "data/sub/c.py": "", "data/sub/c.log": ""}
	for rules, want := range map[string]string{
		"*.log\r\n!b.log \r\n":            "a.py data/b.log data/b.py data/sub/c.py",
		"!b.log\n*.log":                   "a.py data/b.py data/sub/c.py",
		"*\n!*/\n!*.py":                   "a.py data/b.py data/sub/c.py",
		"/*\n!/data\n*.log":               "data/b.py data/sub/c.py",
		"data/*\n!data/sub":               "a.log a.py data/sub/c.log data/sub/c.py",
		"data/\n!data/sub/c.py":           "a.log a.py data/sub/c.py",
		"data/\n!./data/sub/\nc.log":      "a.log a.py data/sub/c.py",
		"*.log\ndata/\n!data/sub/":        "a.py data/sub/c.py",
		"*\n!data/sub/*.py":               "data/sub/c.py",
		"data/\n!*.py":                    "a.log a.py",
		"data/\n!*.py\n!data/b.log":       "a.log a.py data/b.log",
		"!data/sub/c.py\ndata/":           "a.log a.py",
		"data\n!data/sub/c.py\ndata/sub/": "a.log a.py",
	} {
		tree[".skyignore"] = rules
		got, said := list(t, Project(plant(t, t.TempDir(), tree)))
		got = slices.DeleteFunc(got, func(path string) bool { return path == ".skyignore" || filepath.Ext(path) == "" })
		if strings.Join(got, " ") != want || said != "" {
			t.Errorf("with %q, sent %q and said %q; want %s", rules, got, said, want)
		}
	}
}

func TestAnIgnoreFileInUTF16IsNamed(t *testing.T) {
	const mixed = "a\nb\x00\r\x00\n\x00"
	got, said := list(t, Project(plant(t, t.TempDir(), map[string]string{".gitignore": mixed, "a": ""})))
	if slices.Contains(got, "a") || !strings.Contains(said, ".gitignore is UTF-16") {
		t.Errorf("sent %q, and said %q", got, said)
	}
	source := Project(plant(t, t.TempDir(), map[string]string{".skyignore": mixed, "b": ""}))
	if err := source.Walk(t.Context(), nil, func(Entry) error { return nil }); err == nil ||
		!strings.Contains(err.Error(), ".skyignore is UTF-16") {
		t.Errorf("a .skyignore that cannot be read gave %v", err)
	}
}

func TestUnreadSkyignoreDrawsOneWarning(t *testing.T) {
	root := plant(t, t.TempDir(), map[string]string{"a/.skyignore": "x", "a/x": "", "b/.skyignore": "x"})
	got, said := list(t, Project(root))
	if !slices.Contains(got, "a/x") || strings.Count(said, "is not read") != 1 || !strings.Contains(said, "/a/.skyignore") ||
		!strings.Contains(said, "or create ") {
		t.Errorf("sent %q, and said %q", got, said)
	}
	if got, said = list(t, Project(plant(t, root, map[string]string{".skyignore": ""}))); slices.Contains(got, "a/x") || said != "" {
		t.Errorf("with one at the top, sent %q, and said %q", got, said)
	}
}

func TestLinkedWorktreeDrawsOneWarning(t *testing.T) {
	for target, want := range map[string]int{"/absent/.git/worktrees/w": 1, "../.git/modules/m": 1, ".bare": 0} {
		_, said := list(t, Project(plant(t, t.TempDir(), map[string]string{".git": "gitdir: " + target + "\n", "a": ""})))
		if got := strings.Count(said, "git will not work"); got != want {
			t.Errorf("for %s, said %q, want %d warnings", target, said, want)
		}
	}
}
