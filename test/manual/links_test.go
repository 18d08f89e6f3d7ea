package manual_test

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

var (
	link        = regexp.MustCompile(`\]\(([^):]+)\)`) // one with a colon leads outside
	fencedCode  = regexp.MustCompile("(?ms)^```.*?^```")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// anchors names the headings as GitHub does.
func anchors(markdown string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(fencedCode.ReplaceAllString(markdown, ""), -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestLinksResolveAndReachEveryPage(t *testing.T) {
	pages, linked := readPages(t), map[string]bool{}
	for _, p := range pages {
		for _, match := range link.FindAllStringSubmatch(p.text, -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			target := p.name
			if file != "" {
				target = path.Join(path.Dir(p.name), file)
				linked[target] = true
			}
			onDisk := filepath.Join(testenv.Root(), target)
			if _, err := os.Stat(onDisk); err != nil {
				t.Errorf("%s links to %s, which does not exist", p.name, target)
			} else if text, _ := os.ReadFile(onDisk); anchor != "" && !slices.Contains(anchors(string(text)), anchor) {
				t.Errorf("%s links to %s, which has no heading #%s", p.name, target, anchor)
			}
		}
	}
	for _, p := range pages {
		if strings.HasPrefix(p.name, "docs/") && !linked[p.name] {
			t.Errorf("nothing links to %s", p.name)
		}
	}
}
