package task

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/credentials/bundle"
)

// maxNodes is above the largest cluster that any provider makes.
const maxNodes = 10_000

func topLevelKeys() []string {
	return strings.Fields(`name num_nodes setup run workdir envs secrets managed_secrets resources file_mounts volumes
		config service pool event_callback api_server_access inputs outputs max_duration schedule credentials artifacts keep_failed notify
		preemptible burst_after deadline duration budget`)
}

// pattern compiles an expression on first use, so that commands that read no task do not pay for it.
func pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// document writes the flags into the tree, fills in its variables and reads it.
func (p *parser) document(root *yamlfile.Node, given givenVariables) Document {
	checkTopLevel(root)
	p.override(root)
	pinDeadline(root)
	vars := p.variables(root, given)
	hideWebhookVariables(root, vars)

	written := root.Clone(&yamlfile.Report{})
	p.substitute(root, vars.values(maskNothing), vars.values(maskSecrets))
	t := p.read(root)
	p.checkClouds(root, t)
	if p.report.Err() != nil {
		return Document{Task: t}
	}
	// Masked values may be invalid where the real ones are not, so faults in the copies are dropped.
	quiet := newParser(Options{Providers: p.Providers})
	quiet.maskWebhooks(written, t.Notify)
	if p.Inspect {
		t = quiet.read(quiet.masked(written, vars, maskSecrets))
		t.Envs, t.Secrets = vars.split(maskSecrets)
	} else {
		t.Envs, t.Secrets = vars.split(maskNothing)
	}
	t.SecretReferences = vars.references
	shown, source := quiet.masked(written, vars, maskCredentials), quiet.masked(written, vars, maskSecrets)
	return Document{Task: t, YAML: shown.YAML(), Source: Secret(source.YAML())}
}

func checkTopLevel(root *yamlfile.Node) {
	root.Children = slices.DeleteFunc(root.Children, func(entry *yamlfile.Node) bool {
		switch name := entry.Name(); {
		case strings.HasPrefix(name, "x-"), name == "_metadata", name == "file_mounts_mapping":
			// An x- key holds anchors. The others are SkyPilot's notes to itself.
		case slices.Contains(topLevelKeys(), name), name == "volume_mounts":
			return false
		case slices.Contains(resourceKeys(), name):
			entry.Key.Errorf("%s belongs under resources; indent it there", name)
		default:
			entry.Key.Errorf("unknown key %s%s", entry.Key.Show(), yamlfile.Suggest(name, topLevelKeys()))
		}
		return true
	})
}

// read returns all of a task but its variables.
func (p *parser) read(root *yamlfile.Node) *Task {
	t := &Task{
		Name:            readName(root.Get("name")),
		NumNodes:        root.Get("num_nodes").IntOr(1, 1, maxNodes),
		Setup:           readScript(root.Get("setup")),
		Run:             readScript(root.Get("run")),
		Workdir:         p.workdir(root.Get("workdir")),
		Credentials:     p.credentials(root.Get("credentials")),
		Volumes:         readVolumes(root),
		Hooks:           readHooks(root.Get("config").Get("hooks")),
		Config:          config.TaskLayer(root.Get("config"), p.Providers, "hooks"),
		EventCallback:   readScript(root.Get("event_callback")),
		Schedule:        readSchedule(root.Get("schedule")),
		APIServerAccess: root.Get("api_server_access").OptionalBool(),
		Inputs:          readDataset(root.Get("inputs")),
		Outputs:         readDataset(root.Get("outputs")),
		Preemptible:     root.Get("preemptible").Bool(),
	}
	if limit := root.Get("max_duration"); limit != nil {
		t.MaxDuration = limit.Duration(time.Minute)
		if t.MaxDuration < time.Second && p.report.Err() == nil {
			limit.Errorf("must be at least a second; remove it for no limit")
		}
	}
	if wait := root.Get("burst_after"); wait != nil {
		t.BurstAfter = new(wait.Duration(time.Minute))
	}
	t.FileMounts = p.fileMounts(root.Get("file_mounts"), t.Workdir != Workdir{})
	p.resources(cmp.Or(root.Get("resources"), p.report.NewMap(root.Pos)), t)
	p.serviceOrPool(root, t)
	p.results(root, t)
	p.deadline(root, t)
	return t
}

var validName = pattern(`^[a-zA-Z0-9]+([._-]{1,2}[a-zA-Z0-9]+)*$`)

func readName(n *yamlfile.Node) string {
	name := n.Word()
	if name != "" && !validName().MatchString(name) {
		n.Errorf("%s cannot be a name; use the letters a-z and digits, joined by - _ or .", n.Show())
	}
	return name
}

func readScript(n *yamlfile.Node) string {
	switch {
	case n.Is(yamlfile.List):
		n.Errorf("expected a script, found a list; write `%s: |` and indent the commands below it, one a line", n.Name())
	case n.Is(yamlfile.Map):
		n.Errorf("expected a script, found a map; write `%s: |` and indent the commands below it", n.Name())
	case strings.Contains(n.Text(), "\x00"):
		n.Errorf("a script cannot hold a NUL character")
	default:
		return n.Text()
	}
	return ""
}

func (p *parser) credentials(n *yamlfile.Node) (names []string) {
	for _, item := range n.OneOrMore() {
		switch name := p.Providers.Canonical(item.Word()); {
		case !slices.Contains(bundle.Names(), name):
			item.Errorf("expected one of %s; pass any other credentials under secrets", strings.Join(bundle.Names(), ", "))
		case !slices.Contains(names, name):
			names = append(names, name)
		}
	}
	return names
}

func readDataset(n *yamlfile.Node) *Dataset {
	entries := n.Entries()
	if len(entries) == 0 {
		return nil
	}
	if len(entries) > 1 {
		n.Errorf("expected one entry, URI: SIZE_IN_GB")
	}
	return &Dataset{URI: entries[0].Name(), SizeGB: entries[0].Number(0)}
}

var gitURL = pattern(`^((https?|ssh)://[^/\s]+/|[^/\s@:]+@[^/\s:]+:)\S+$`)

func (p *parser) workdir(n *yamlfile.Node) Workdir {
	if !n.Is(yamlfile.Map) {
		if n.Is(yamlfile.Scalar) && strings.Contains(n.Value, "://") {
			n.Errorf("expected a local folder; for a git repository write `workdir: {url: …}` or pass --git-url")
			return Workdir{}
		}
		path, _ := p.localPath(n, folderOnly)
		return Workdir{Path: path}
	}
	n.Fields("url", "ref")
	url, ref := n.Require("url"), n.Get("ref")
	if url != nil && (!gitURL().MatchString(url.Word()) || strings.HasPrefix(url.Word(), "-")) {
		url.Errorf("expected https://HOST/PATH, ssh://HOST/PATH or USER@HOST:PATH")
	}
	if strings.HasPrefix(ref.Word(), "-") {
		ref.Errorf("%s is not a branch, tag or commit", ref.Show())
	}
	return Workdir{URL: url.Word(), Ref: ref.Word()}
}

// missing reports something that the user has yet to supply, which stops a launch but not a look at the file.
func (p *parser) missing(n *yamlfile.Node, format string, args ...any) {
	if p.Inspect {
		n.Warnf(format, args...)
	} else {
		n.Errorf(format, args...)
	}
}

type pathKind int

const (
	fileOrFolder pathKind = iota
	folderOnly
)

// localPath reads a path on the user's machine, and reports whether it is known to be a file.
func (p *parser) localPath(n *yamlfile.Node, kind pathKind) (path string, isFile bool) {
	if path = n.Word(); path == "" || p.Locate == nil {
		return path, false
	}
	if strings.Contains(path, "$") && p.report.Err() != nil {
		return path, false // Most likely its variable has no value, which has been said.
	}
	absolute, isFolder, err := p.Locate(path)
	switch {
	case err != nil:
		p.missing(n, "%s %v", n.Show(), err)
	case kind == folderOnly && !isFolder:
		p.missing(n, "%s is a file, and a folder is needed here", n.Show())
	}
	if !p.Inspect {
		path = absolute
	}
	return path, err == nil && !isFolder
}
