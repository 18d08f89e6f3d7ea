package config

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// Flat returns the configuration as one YAML document, for an admin policy. The server's own rules are left out.
func (c *Config) Flat() string { return c.flat().YAML() }

func (c *Config) flat() *yamlfile.Node {
	report := &yamlfile.Report{}
	flat := report.NewMap(yamlfile.Pos{})
	for _, n := range c.sources.all() {
		overlay(flat, n.Clone(report))
	}
	flat.Delete("api_server", "db", "limits", "queue", "rbac", "workspaces")
	flat.Set("active_workspace", report.NewText(flat.Pos, c.ActiveWorkspace()))
	return flat
}

func overlay(base, top *yamlfile.Node) {
	if !top.Is(yamlfile.Map) {
		return
	}
	for _, entry := range top.Children {
		if below := base.Get(entry.Name()); below.Is(yamlfile.Map) && entry.Is(yamlfile.Map) {
			overlay(below, entry)
		} else {
			base.Set(entry.Name(), entry)
		}
	}
}

// Rewrite returns the configuration with the changes that an admin policy has made to the text
// of Flat, and then a task's config. What it left alone merges as it did, which Flat cannot show.
func (c *Config) Rewrite(text string, fromTask Layer, controller Controller) (*Config, error) {
	l := loader{Sources: Sources{Providers: c.providers, Vars: c.vars, Controller: controller, Workspace: c.Workspace}, keys: keySet{}}
	changes := l.parseFile("the admin policy's config", []byte(text))
	if changes == nil {
		changes = l.report.NewMap(yamlfile.Pos{})
	}
	rewritten := stack{cloneAll(c.sources.files), cloneAll(c.sources.overrides)}
	keepChanges(c.flat(), changes, rewritten.all())
	rewritten.overrides = append(rewritten.overrides, changes, l.parseFile("the task's config", []byte(fromTask.YAML)))
	l.keys = keySet{}
	for _, n := range rewritten.all() {
		if n.Is(yamlfile.Map) {
			l.check(n)
		}
	}
	if err := l.report.Err(); err != nil {
		return nil, err
	}
	result := l.finish(rewritten)
	result.only = c.only
	return result, nil
}

func cloneAll(ls Values) Values {
	clones := make(Values, len(ls))
	for i, n := range ls {
		clones[i] = n.Clone(&yamlfile.Report{})
	}
	return clones
}

// keepChanges removes from after all that is as before, and from the sources all that is not.
func keepChanges(before, after *yamlfile.Node, sources Values) {
	for _, old := range slices.Clone(before.Children) {
		name := old.Name()
		switch now := after.Get(name); {
		case old.Is(yamlfile.Map) && now.Is(yamlfile.Map):
			keepChanges(old, now, sources.At(name))
			if len(now.Children) == 0 {
				after.Delete(name)
			}
		case now != nil && sameJSON(old.JSON(), now.JSON()):
			after.Delete(name)
		default:
			for _, source := range sources {
				source.Delete(name)
			}
		}
	}
}

// sameJSON ignores the order of keys, which a policy in another language may not keep.
func sameJSON(a, b json.RawMessage) bool {
	var left, right any
	return bytes.Equal(a, b) || json.Unmarshal(a, &left) == nil && json.Unmarshal(b, &right) == nil && reflect.DeepEqual(left, right)
}
