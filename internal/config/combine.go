package config

import (
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// maxTexts bounds the sources that one client sends.
const maxTexts = 256

// Texts is a configuration as YAML, one text for each source, lowest priority first.
type Texts struct {
	Files []string `json:"files,omitempty"`
	// Overrides are a task's config and the values of --config.
	Overrides []string `json:"overrides,omitempty"`
}

// Texts returns the sources of a configuration, less the named sections and those that say how to reach a server.
func (c *Config) Texts(without ...string) Texts {
	texts := func(ls Values) (all []string) {
		for _, n := range ls {
			n = n.Clone(&yamlfile.Report{})
			n.Delete(append(without, "api_server", "db")...)
			if n.Is(yamlfile.Map) && len(n.Children) > 0 {
				all = append(all, n.YAML())
			}
		}
		return all
	}
	return Texts{texts(c.sources.files), texts(c.sources.overrides)}
}

// Trust is how far a client's configuration may go.
type Trust int

// The levels of trust.
const (
	// Member may set only what cannot reach beyond their own nodes.
	Member Trust = iota
	// Admin may set all but the server's own rules.
	Admin
	// Owner is the only user of their own server.
	Owner
)

// Combination is what a client adds to a server's configuration.
type Combination struct {
	Texts
	Trust Trust
	// Workspace, if set, beats active_workspace, and Preferred beats only the server's.
	Workspace, Preferred string
	Controller           Controller
}

// Combine puts a client's configuration on top of c, the server's.
func (c *Config) Combine(client Combination) (*Config, error) {
	if len(client.Files)+len(client.Overrides) > maxTexts {
		return nil, fmt.Errorf("the config is over the limit of %d sources", maxTexts)
	}
	l := loader{Sources: Sources{Providers: c.providers, Vars: c.vars, Controller: client.Controller}, keys: keySet{}}
	var theirs stack
	for _, text := range client.Files {
		// On the server's own machine, a client reads the server's files.
		if !slices.Contains(c.Texts().Files, text) && !slices.Contains(c.Texts("admin_policy").Files, text) {
			theirs.files = append(theirs.files, l.parseFile("your config", []byte(text)))
		}
	}
	for _, text := range client.Overrides {
		theirs.overrides = append(theirs.overrides, l.parseFile("your config", []byte(text)))
	}
	if err := l.report.Err(); err != nil {
		return nil, err
	}

	for _, workspace := range []string{client.Workspace, theirs.all().Top("active_workspace").Word(), client.Preferred} {
		if l.Workspace == "" {
			l.Workspace = workspace
		}
	}
	if err := client.Trust.check(c.providers, theirs, l.keys); err != nil {
		return nil, err
	}
	for _, key := range c.ownKeys {
		l.keys[key] = true
	}
	// Listing a cloud can opt in to the machine's own credentials for it, so a client's list only narrows.
	var only []string
	if client.Trust != Owner {
		only = theirs.all().Top("allowed_clouds").Texts()
		for _, n := range theirs.all() {
			n.Delete("allowed_clouds")
		}
	}
	combined := l.finish(stack{slices.Concat(c.sources.all(), theirs.files), theirs.overrides})
	combined.only = only
	return combined, nil
}

// Empty is the configuration of one who has no files.
func Empty(providers Providers, vars environ.Vars) *Config {
	l := loader{Sources: Sources{Providers: providers, Vars: vars}, keys: keySet{}}
	return l.finish(stack{})
}

// In returns the configuration with another workspace active.
func (c *Config) In(workspace string) *Config {
	l := loader{Sources: Sources{Providers: c.providers, Vars: c.vars, Workspace: workspace}, keys: keySet{}}
	for _, key := range c.ownKeys {
		l.keys[key] = true
	}
	other := l.finish(c.sources)
	other.only = c.only
	return other
}

// Allows reports whether allowed_clouds and the active workspace let a cloud be used.
func (c *Config) Allows(cloud string) bool {
	lists := func(clouds []string) bool {
		return clouds == nil || slices.ContainsFunc(clouds, func(listed string) bool { return c.providers.Canonical(listed) == cloud })
	}
	return lists(c.AllowedClouds) && lists(c.only) && !slices.Contains(c.Server.Workspaces[c.ActiveWorkspace()].Disabled, cloud)
}
