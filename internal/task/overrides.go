package task

import (
	"slices"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// Overrides is what the command line says about a task.
type Overrides struct {
	Name                    string
	Workdir, GitURL, GitRef string
	// Fields replace a key of the task, or a key of resources in every candidate.
	Fields []Field

	// Envs and Secrets hold NAME=VALUE, or NAME to take the value from Environment.
	Envs, Secrets       []string
	EnvFile, SecretFile *Dotenv
	Environment         environ.Vars

	// IdleMinutes below 0 cancels autostop.
	IdleMinutes *int
	Down        bool
	WaitFor     string
}

// Field is a flag that replaces one key. The value "none" removes it.
type Field struct{ Flag, Key, Value string }

func (p *parser) flag(name, value string) *yamlfile.Node {
	return p.report.NewScalar(yamlfile.Pos{Source: name}, value)
}

// override writes the flags into a task's tree, so that one reader checks both
// and the displayed YAML is what runs.
func (p *parser) override(root *yamlfile.Node) {
	if p.Name != "" {
		root.Set("name", p.flag("--name", p.Name))
	}
	p.overrideWorkdir(root)
	for _, field := range p.Fields {
		if slices.Contains(topLevelKeys(), field.Key) {
			root.Set(field.Key, p.flag(field.Flag, field.Value))
		} else {
			p.overrideResources(p.resourceMaps(root), field)
		}
	}
	p.overrideAutostop(root)
}

func (p *parser) overrideWorkdir(root *yamlfile.Node) {
	workdir := root.Get("workdir")
	isGit := workdir.Is(yamlfile.Map)
	switch {
	case p.Workdir != "" && isGit:
		p.flag("--workdir", "").Warnf("ignored, as the task's workdir is a git repository")
	case p.Workdir != "":
		root.Set("workdir", p.flag("--workdir", p.Workdir))
	case p.GitURL != "" && !isGit:
		workdir, isGit = p.report.NewMap(yamlfile.Pos{Source: "--git-url"}), true
		root.Set("workdir", workdir)
	}
	if p.GitURL != "" && isGit {
		workdir.Set("url", p.flag("--git-url", p.GitURL))
	}
	ref := p.flag("--git-ref", p.GitRef)
	if p.GitRef != "" && isGit {
		workdir.Set("ref", ref)
	} else if p.GitRef != "" {
		ref.Errorf("there is no repository to take it from; add --git-url")
	}
}

// resourceMaps returns the resources section, made if need be, and then its candidates.
func (p *parser) resourceMaps(root *yamlfile.Node) []*yamlfile.Node {
	outer := root.Get("resources")
	if outer == nil {
		outer = p.report.NewMap(root.Pos)
		root.Set("resources", outer)
	}
	all := slices.Concat([]*yamlfile.Node{outer}, outer.Get("any_of").Items(), outer.Get("ordered").Items())
	return slices.DeleteFunc(all, func(n *yamlfile.Node) bool { return !n.Is(yamlfile.Map) })
}

func (p *parser) overrideResources(maps []*yamlfile.Node, field Field) {
	for _, n := range maps {
		switch field.Key {
		case "infra":
			n.Delete("cloud", "region", "zone")
		case "cloud", "region", "zone":
			p.spellOutInfra(n)
		case "accelerators":
			n.Delete("gpus")
		case "priority", "priority_class":
			n.Delete("priority", "priority_class")
		}
		n.Delete(field.Key)
	}
	if len(maps) > 0 && !strings.EqualFold(field.Value, "none") {
		maps[0].Add(field.Key, p.flag(field.Flag, field.Value))
	}
}

// spellOutInfra replaces infra with cloud, region and zone, so that a flag can change one of them.
func (p *parser) spellOutInfra(n *yamlfile.Node) {
	infra := n.Get("infra")
	if infra == nil {
		return
	}
	cloud, region, zone := readInfra(infra, p.Providers)
	n.Delete("infra")
	for _, part := range [][2]string{{"cloud", cloud}, {"region", region}, {"zone", zone}} {
		if part[1] != "" {
			n.Set(part[0], p.report.NewText(infra.Pos, part[1]))
		}
	}
}

func (p *parser) overrideAutostop(root *yamlfile.Node) {
	if p.IdleMinutes == nil && !p.Down {
		if p.WaitFor != "" {
			p.flag("--wait-for", "").Warnf("ignored without -i or --down")
		}
		return
	}
	maps := p.resourceMaps(root)
	for i, n := range maps {
		setting := n.Get("autostop")
		if setting == nil && i > 0 {
			continue
		}
		if on, isBool := setting.AsBool(); isBool && !on {
			setting.Warnf("false wins over -i and --down, so the cluster will stay up")
			continue
		}
		if p.IdleMinutes != nil && *p.IdleMinutes < 0 {
			n.Set("autostop", p.flag("-i", "false"))
			continue
		}
		if !setting.Is(yamlfile.Map) {
			short := setting
			setting = p.report.NewMap(n.Pos)
			n.Set("autostop", setting)
			if _, isBool := short.AsBool(); short != nil && !isBool {
				setting.Set("idle_minutes", short)
			}
		}
		if p.IdleMinutes != nil {
			setting.Set("idle_minutes", p.flag("-i", strconv.Itoa(*p.IdleMinutes)))
		}
		if p.Down {
			setting.Set("down", p.flag("--down", "true"))
		}
		if p.WaitFor != "" {
			setting.Set("wait_for", p.flag("--wait-for", p.WaitFor))
		}
	}
}
