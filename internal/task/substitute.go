package task

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/mask"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// maxExpanded bounds the text that variables and inherited resources add to one file.
const maxExpanded = 16 << 20

const braced = `\$\{([a-zA-Z_]\w*)(:-[^}$]*)?\}`

var (
	bracedReference = pattern(braced)
	anyReference    = pattern(braced + `|\$[a-zA-Z_]\w*`)
)

// expand replaces references in one pass. An unknown name with no default stays as written.
func (p *parser) expand(at yamlfile.Pos, text string, references *regexp.Regexp, lookUp func(string) (string, bool)) string {
	return references.ReplaceAllStringFunc(text, func(reference string) string {
		name, fallback, hasFallback := strings.Cut(strings.Trim(reference, "${}"), ":-")
		value, known := lookUp(name)
		switch {
		case hasFallback && value == "":
			return fallback
		case !known || p.expanded > maxExpanded:
			return reference
		}
		if p.expanded += len(value); p.expanded > maxExpanded {
			p.report.Errorf(at, "variables expand to over the limit of %d MB", maxExpanded>>20)
		}
		return value
	})
}

// substitute fills variables into the sections that take them. Messages get the shown values.
func (p *parser) substitute(root *yamlfile.Node, values, shown map[string]string) {
	fill := func(n *yamlfile.Node, from map[string]string) string {
		return p.expand(n.Pos, n.Value, anyReference(), func(name string) (string, bool) {
			p.substituted[name] = true
			value, ok := from[name]
			return value, ok
		})
	}
	for _, section := range []string{"file_mounts", "service", "workdir", "volumes"} {
		root.Get(section).Scalars(func(n *yamlfile.Node) {
			if !strings.ContainsAny(n.Value, "$@") {
				return
			}
			n.Rewrite(fill(n, values), mask.URL(fill(n, shown)))
		})
	}
	for _, n := range webhookURLs(root) {
		n.Rewrite(fill(n, values), Redacted)
	}
}

// masked returns a copy of a task as written, with masked variables filled in.
func (p *parser) masked(written *yamlfile.Node, vars taskVariables, level masking) *yamlfile.Node {
	root := written.Clone(p.report)
	values := vars.values(level)
	p.substitute(root, values, values)
	root.Get("workdir").Scalars(func(n *yamlfile.Node) { n.Value = mask.URL(n.Value) })

	write := func(key string, set variableSet) {
		section := p.report.NewMap(root.Pos)
		for _, name := range slices.Sorted(maps.Keys(set)) {
			section.Add(name, p.report.NewText(root.Pos, set[name].masked(name, level)))
		}
		root.Delete(key)
		if len(set) > 0 {
			root.Add(key, section)
		}
	}
	write("envs", vars.envs)
	write("secrets", vars.secrets)
	if len(vars.references) > 0 {
		root.Set("managed_secrets", p.referenceList(root.Pos, vars.references))
	}
	return root
}

func (p *parser) referenceList(at yamlfile.Pos, references []SecretReference) *yamlfile.Node {
	list := p.report.NewMap(at)
	list.Kind = yamlfile.List
	for _, reference := range references {
		item := p.report.NewText(at, reference.Name)
		if reference.MountPath != "" {
			options := p.report.NewMap(at)
			options.Add("mount_path", p.report.NewText(at, reference.MountPath))
			item = p.report.NewMap(at)
			item.Add(reference.Name, options)
		}
		list.Children = append(list.Children, item)
	}
	return list
}
