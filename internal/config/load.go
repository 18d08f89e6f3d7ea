package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// maxKeyParts bounds the dotted key of one --config.
const maxKeyParts = 32

const projectFile = ".sky.yaml"

// Sources is where configuration comes from.
type Sources struct {
	Providers Providers
	Vars      environ.Vars
	// ReadFile takes paths that are absolute or relative to the current folder.
	ReadFile func(path string) ([]byte, error)
	// Layers rank above the files, and Flags, the values of --config, above those.
	Layers     []Layer
	Flags      []string
	Controller Controller
	// Workspace, if set, beats active_workspace.
	Workspace string
}

// Load reads, checks and merges every source. Faults in them come as yamlfile.Problems.
func Load(s Sources) (*Config, error) {
	l := loader{Sources: s, keys: keySet{}}
	var stack stack
	for _, file := range s.files() {
		data, err := s.ReadFile(file.path)
		switch absent := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR); {
		case err == nil:
			parsed := l.parseFile(file.path, data)
			if file.path == projectFile && file.variable == "" {
				refusePythonPolicy(parsed)
			}
			stack.files = append(stack.files, parsed)
		case file.variable != "":
			return nil, fmt.Errorf("reading the config file that %s names: %w", file.variable, err)
		case !absent:
			return nil, fmt.Errorf("reading a config file: %w", err)
		}
	}
	for _, layer := range s.Layers {
		if layer.YAML != "" {
			stack.overrides = append(stack.overrides, l.parseFile("the task's config", []byte(layer.YAML)))
		}
	}
	for _, flag := range s.Flags {
		stack.overrides = append(stack.overrides, l.parseFlag(flag))
	}
	if err := l.report.Err(); err != nil {
		return nil, err
	}

	return l.finish(stack), nil
}

// finish merges sources that have been checked.
func (l *loader) finish(sources stack) *Config {
	ownKeys := slices.Sorted(maps.Keys(l.keys))
	workspace := cmp.Or(l.Workspace, sources.all().Top("active_workspace").Word())
	applied, vars := sources.within(l.Providers, cmp.Or(workspace, DefaultWorkspace))
	for _, n := range applied.overrides[:len(applied.overrides)-len(sources.overrides)] {
		l.check(n) // for its keys
	}
	c := applied.merge(l.Providers)
	c.providers, c.Settings = l.Providers, applied.settings(l.Providers, l.Vars)
	c.Workspace, c.Vars, c.Server = workspace, vars, sources.server(l.Providers, l.Vars)
	c.sources, c.ownKeys, c.vars = sources, ownKeys, l.Vars
	for variable, key := range map[string]string{
		"SKYPILOT_API_SERVER_ENDPOINT":   "api_server.endpoint",
		"SKYPILOT_SERVICE_ACCOUNT_TOKEN": "api_server.service_account_token",
		"SKYPILOT_DB_CONNECTION_URI":     "db",
	} {
		if l.Vars[variable] != "" {
			l.keys[key] = true
		}
	}
	c.Keys = slices.Sorted(maps.Keys(l.keys))
	return c
}

// TaskLayer checks a task's config section. The keys named in others are the caller's to read.
func TaskLayer(n *yamlfile.Node, providers Providers, others ...string) Layer {
	if !n.Expect(yamlfile.Map) {
		return Layer{}
	}
	schema := taskSchema(providers)
	for _, name := range others {
		schema[name] = unchecked{}
	}
	keys := keySet{}
	schema.check(n, "", keys)
	rest := n.Clone(&yamlfile.Report{})
	rest.Delete(others...)
	if len(rest.Children) == 0 {
		return Layer{}
	}
	return Layer{YAML: rest.YAML(), Keys: slices.Sorted(maps.Keys(keys))}
}

// configFile is a file to read. One that a variable names must exist.
type configFile struct{ path, variable string }

// files lists the files from the lowest priority up.
func (s Sources) files() []configFile {
	named := func(variable, fallback string) configFile {
		if path := s.Vars[variable]; path != "" {
			return configFile{s.Vars.ExpandHome(path), variable}
		}
		return configFile{path: fallback}
	}
	if only := named("SKYPILOT_CONFIG", ""); only.path != "" {
		return []configFile{only}
	}
	return []configFile{
		named("SKYPILOT_GLOBAL_CONFIG", filepath.Join(s.Vars.Home(), ".sky", "config.yaml")),
		{path: filepath.Join(s.Vars.StateDir(), "config.yaml")},
		named("SKYPILOT_PROJECT_CONFIG", projectFile),
	}
}

type loader struct {
	Sources
	report yamlfile.Report
	keys   keySet
	schema Section
}

func (l *loader) check(root *yamlfile.Node) *yamlfile.Node {
	if l.schema == nil {
		l.schema = fileSchema(l.Providers, l.Controller)
	}
	l.schema.check(root, "", l.keys)
	return root
}

func (l *loader) parseFile(path string, data []byte) *yamlfile.Node {
	documents := l.report.Parse(path, data)
	if len(documents) == 0 {
		return nil
	}
	if len(documents) > 1 {
		documents[1].Errorf("a config file holds one document; remove the --- above")
	}
	root := documents[0]
	if db := root.Get("db"); db != nil && len(root.Children) > 1 {
		db.Errorf("a file that sets db can set nothing else")
	}
	return l.check(root)
}

// parseFlag reads one --config: KEY.PATH=VALUE, or a file.
func (l *loader) parseFlag(flag string) *yamlfile.Node {
	at := yamlfile.Pos{Source: yamlfile.ConfigFlag}
	key, text, isPair := strings.Cut(flag, "=")
	data, err := l.ReadFile(l.Vars.ExpandHome(flag))
	switch {
	case err == nil && len(l.Flags) > 1:
		l.report.Errorf(at, "a file cannot be combined with another --config; move the other settings into %s", flag)
		return nil
	case err == nil:
		return l.parseFile(flag, data)
	case !isPair:
		l.report.Errorf(at, "expected a config file or KEY.PATH=VALUE: %v", err)
		return nil
	}
	if strings.Count(key, ".") >= maxKeyParts {
		l.report.Errorf(at, "the key is over the limit of %d parts", maxKeyParts)
		return nil
	}
	values := l.report.Parse(at.Source, []byte(text))
	if len(values) != 1 {
		l.report.Errorf(at, "%s needs one value after the =", key)
		return nil
	}
	root := values[0]
	for _, name := range slices.Backward(strings.Split(key, ".")) {
		parent := l.report.NewMap(at)
		parent.Add(strings.TrimSpace(name), root)
		root = parent
	}
	return l.check(root)
}
