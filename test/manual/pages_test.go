package manual_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

const reference = "docs/reference/commands.md"

// page is a Markdown file or an example, by its path in the repository.
type page struct{ name, text string }

func readPages(t *testing.T) (pages []page) {
	t.Helper()
	repository := os.DirFS(testenv.Root())
	for _, top := range []string{"README.md", "lab/README.md", "docs", "examples"} {
		err := fs.WalkDir(repository, top, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || path.Ext(name) != ".md" && path.Ext(name) != ".yaml" {
				return err
			}
			text, err := fs.ReadFile(repository, name)
			pages = append(pages, page{name, string(text)})
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return pages
}

// block is a piece of code. Its language is empty if the page names none.
type block struct {
	language string
	line     int
	lines    []string
}

func (b block) text() string { return strings.Join(b.lines, "\n") + "\n" }

// blocks finds fenced and indented code, or in an example the indented lines of comments.
func (p page) blocks() (blocks []block) {
	indent := "    "
	if path.Ext(p.name) == ".yaml" {
		indent = "#   "
	}
	var fenced, indented bool
	for i, line := range strings.Split(p.text, "\n") {
		language, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		code, isIndented := strings.CutPrefix(line, indent)
		switch {
		case isFence:
			if fenced = !fenced; fenced {
				blocks = append(blocks, block{language: language, line: i + 2})
			}
		case fenced:
			blocks[len(blocks)-1].lines = append(blocks[len(blocks)-1].lines, line)
		case isIndented && indented:
			blocks[len(blocks)-1].lines = append(blocks[len(blocks)-1].lines, code)
		case isIndented:
			blocks = append(blocks, block{line: i + 1, lines: []string{code}})
		}
		indented = isIndented && !fenced
	}
	for i, b := range blocks {
		if b.language == "" && yamlKey.MatchString(b.text()) {
			blocks[i].language = "yaml"
		}
	}
	return blocks
}

var (
	yamlKey  = regexp.MustCompile(`^(#.*\n)*\w+:\s`)
	flagHelp = regexp.MustCompile(`^ +--?\w`)
	comment  = regexp.MustCompile(`(^|\s+)#( .*)?$`)
)

// dataLanguages mark a block that holds no commands. Any other block is taken to hold nothing else.
var dataLanguages = []string{"yaml", "json", "csv", "go", "python", "text"}

type command struct{ place, text string }

func (p page) commands() (commands []command) {
	for _, b := range p.blocks() {
		if slices.Contains(dataLanguages, b.language) {
			continue
		}
		var continued string
		for i, line := range b.lines {
			if p.name == reference && continued == "" && (i == 0 || flagHelp.MatchString(line)) {
				continue // its examples stand between a line of usage and the flags
			}
			text := continued + strings.TrimSpace(comment.ReplaceAllString(line, ""))
			if start, goesOn := strings.CutSuffix(text, `\`); goesOn {
				continued = start
				continue
			}
			continued = ""
			if text != "" {
				commands = append(commands, command{fmt.Sprintf("%s:%d", p.name, b.line+i), text})
			}
		}
	}
	return commands
}

func TestCommandsAreFoundInEveryKindOfBlock(t *testing.T) {
	for p, want := range map[page][]command{
		{"a.md", "Text\n\n    one  # why\n    # only a comment\n    two \\\n      --more\n"}:      {{"a.md:3", "one"}, {"a.md:6", "two --more"}},
		{"a.md", "```sh\none\n```\n```yaml\n    a: b\n```\n```console\ntwo\n```\n\n    key: c\n"}: {{"a.md:2", "one"}, {"a.md:8", "two"}},
		{"a.yaml", "# Try:\n#   one\nrun: |\n    script\n"}:                                       {{"a.yaml:2", "one"}},
		{reference, "```\nusage [flags]\n\n  one -y\n\n  -y, --yes   agree\n      --no\n```\n"}:   {{reference + ":4", "one -y"}},
	} {
		if got := p.commands(); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q, from:\n%s", got, want, p.text)
		}
	}
}
