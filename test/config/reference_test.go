package config_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv/golden"
)

func TestReferenceIsCurrent(t *testing.T) {
	var page strings.Builder
	page.WriteString("# Config keys\n\nEvery key that a config file may hold. Those in bold may also stand in a task's `config`.\n" +
		"`make docs` writes this page; [configuration](../config.md) says what the keys do, and " +
		"[another page](../unsupported.md) which are refused.\n\n" +
		"| Section | Keys |\n|---|---|\n")
	inFile, inTask := rules().Keys()
	sections := map[string][]string{}
	for _, key := range inFile {
		name, _, _ := strings.Cut(key, ".")
		shown := "`" + strings.TrimPrefix(key, name+".") + "`"
		if slices.Contains(inTask, key) {
			shown = "**" + shown + "**"
		}
		sections[name] = append(sections[name], shown)
	}
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		fmt.Fprintf(&page, "| `%s` | %s |\n", name, strings.Join(sections[name], ", "))
	}
	golden.Check(t, "../../docs/reference/config-keys.md", page.String())
}
