package config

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
		"`make docs` writes this page; [configuration](../config.md) says what the keys do, and [migrating](../migrating.md) which are refused.\n\n" +
		"| Section | Keys |\n|---|---|\n")
	inTask, all := keysOf("", taskSchema()), fileSchema(Controller{})
	for _, name := range slices.Sorted(maps.Keys(all)) {
		var keys []string
		for _, key := range keysOf(name, all[name]) {
			shown := "`" + strings.TrimPrefix(key, name+".") + "`"
			if slices.Contains(inTask, key) {
				shown = "**" + shown + "**"
			}
			keys = append(keys, shown)
		}
		fmt.Fprintf(&page, "| `%s` | %s |\n", name, strings.Join(keys, ", "))
	}
	golden.Check(t, "../../docs/reference/config-keys.md", page.String())
}

func keysOf(path string, r rule) (keys []string) {
	switch r := r.(type) {
	case requiring:
		return keysOf(path, r.section)
	case section:
		for _, name := range slices.Sorted(maps.Keys(r)) {
			keys = append(keys, keysOf(strings.TrimPrefix(path+"."+name, "."), r[name])...)
		}
		return keys
	}
	return []string{path}
}
