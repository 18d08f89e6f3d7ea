package task

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
)

// maxTasks is the most documents that one file may hold.
const maxTasks = 256

// File is a task file: one task, a pipeline or a job group.
type File struct {
	// Name is the job's name, from a header or from -n.
	Name  string
	Tasks []Document
	// Group is nil unless the tasks run side by side.
	Group *Group
	// Sweep is that of the options, with its substituted axes marked. Tasks has the values of its first point,
	// and Variants has the tasks for each further point of Sweep.Variants.
	Sweep    Sweep
	Variants [][]Document
	// Warnings may need action. Notes say where the file means something else to SkyPilot.
	Warnings, Notes []string
}

// Document is one task of a file.
type Document struct {
	*Task
	// YAML is the task with its flags applied, for display. Secrets, envs that
	// look like credentials and credentials in URLs are masked.
	YAML string
	// Source is YAML with only the secrets masked, so that it means the same task.
	Source Secret
}

// Group is the header of a job group.
type Group struct {
	// PrimaryTasks is empty if all the tasks are primary.
	PrimaryTasks []string `json:"primary_tasks,omitempty"`
	// TerminationDelay is keyed by a task's name, or by "default".
	TerminationDelay map[string]time.Duration `json:"termination_delay,omitempty"`
}

// TaskName returns a task's name, or the one that its place in the file gives it.
func (f *File) TaskName(index int) string {
	if name := f.Tasks[index].Name; name != "" || len(f.Tasks) == 1 || f.Name == "" {
		return cmp.Or(name, f.Name)
	}
	return fmt.Sprintf("%s-%d", f.Name, index)
}

// Options is all that parsing knows beyond the file.
type Options struct {
	Overrides
	// Sweep must have passed its Check.
	Sweep Sweep
	// Locate returns the absolute form of a local path and whether it is a folder,
	// or an error that does not repeat the path. If nil, paths stay as written.
	Locate func(path string) (absolute string, isFolder bool, err error)
	// Providers is those that this program has. A file may also name the clouds that only SkyPilot has.
	Providers config.Providers
	// RefuseUnsupported makes it a fault if a task names only such clouds.
	RefuseUnsupported bool
	// Inspect asks for tasks to show rather than to run: secrets are masked wherever
	// they were copied, local paths stay as written, and missing ones are only warnings.
	Inspect bool
}

// Parse reads a task file, which messages call name. Faults come as yamlfile.Problems.
func Parse(name string, data []byte, options Options) (*File, error) {
	p := newParser(options)
	documents := p.report.Parse(name, data)
	if len(documents) == 0 && p.report.Err() == nil {
		p.report.Errorf(yamlfile.Pos{Source: name}, "there is no task in the file; the shortest is `run: echo hello`")
	}
	return p.file(documents)
}

// ParseCommand makes the task that runs a command, or nothing if that is empty.
func ParseCommand(command string, options Options) (*File, error) {
	p := newParser(options)
	at := yamlfile.Pos{Source: "the command"}
	root := p.report.NewMap(at)
	root.Add("name", p.report.NewText(at, "sky-cmd"))
	if command != "" {
		root.Add("run", p.report.NewText(at, command))
	}
	return p.file([]*yamlfile.Node{root})
}

type parser struct {
	Options
	report *yamlfile.Report
	notes  []string
	// placeless is set once a task names only infrastructure that is not among Providers.
	placeless error
	// expanded counts the bytes that substitution and inheritance have produced, and candidates the candidates.
	expanded, candidates int
	// substituted has the variables that the file names outside its scripts.
	substituted map[string]bool
	// onCandidate, if set, is told of each candidate that a task gets.
	onCandidate func(draft, Resources)
}

func newParser(options Options) *parser {
	return &parser{Options: options, report: &yamlfile.Report{}, substituted: map[string]bool{}}
}

func (p *parser) file(documents []*yamlfile.Node) (*File, error) {
	f := &File{}
	header, documents := splitHeader(documents)
	if len(documents) > maxTasks {
		documents[maxTasks].Errorf("the file is over the limit of %d tasks", maxTasks)
		return nil, p.report.Err()
	}
	if header != nil {
		f.Name = readName(header.Get("name"))
	}
	if len(documents) > 1 {
		p.narrowToVariables(f)
	}
	moveSchedule(header, documents)
	p.tasks(f, documents)
	if header.Get("execution").OneOf("serial", "parallel") == "parallel" {
		f.Group = readGroup(header, documents)
	} else {
		header.Fields("name", "execution")
	}
	// Mending the file's other faults would be wasted work.
	if err := cmp.Or(p.placeless, p.report.Err()); err != nil {
		return nil, err
	}
	for _, warning := range p.report.Warnings() {
		f.Warnings = append(f.Warnings, warning.String())
	}
	f.Notes = p.notes
	return f, nil
}

// narrowToVariables drops the flags that make sense for one task only. Every task takes --keep-failed.
func (p *parser) narrowToVariables(f *File) {
	if p.Name != "" {
		f.Name, p.Name = readName(p.flag("--name", p.Name)), ""
	}
	var shared []Field
	for _, flag := range p.Fields {
		if flag.Key == "keep_failed" {
			shared = append(shared, flag)
		} else {
			p.report.Warnf(yamlfile.Pos{Source: flag.Flag}, "ignored, as the file has several tasks; set it in each")
		}
	}
	p.Fields = shared
}

func splitHeader(documents []*yamlfile.Node) (header *yamlfile.Node, tasks []*yamlfile.Node) {
	if len(documents) == 0 {
		return nil, nil
	}
	first := documents[0]
	if len(documents) > 1 && first.Get("run") == nil && first.Get("setup") == nil {
		refuseResultsInHeader(first)
	}
	switch {
	case first.Get("execution") != nil && len(documents) == 1:
		first.Errorf("this header has no tasks after it; add them, each after a line of ---")
		return first, nil
	case len(documents) == 1:
	case first.Get("execution") != nil, hasOnlyHeaderKeys(first):
		return first, documents[1:]
	case first.Get("run") == nil && first.Get("setup") == nil:
		if shared := cmp.Or(first.Get("envs"), first.Get("secrets")); shared != nil {
			shared.Key.Errorf("the first document has %s but nothing to run; a header shares nothing, so move them into each task", shared.Name())
		}
	}
	return nil, documents
}

func hasOnlyHeaderKeys(n *yamlfile.Node) bool {
	return cmp.Or(n.Get("name"), n.Get("schedule")) != nil &&
		!slices.ContainsFunc(n.Children, func(entry *yamlfile.Node) bool { return entry.Name() != "name" && entry.Name() != "schedule" })
}

func readGroup(header *yamlfile.Node, documents []*yamlfile.Node) *Group {
	known := []string{"name", "execution", "primary_tasks", "termination_delay"}
	for _, entry := range header.Children {
		if !slices.Contains(known, entry.Name()) {
			entry.Key.Warnf("a job group's header ignores the key %s%s", entry.Key.Show(), yamlfile.Suggest(entry.Name(), known))
		}
	}
	var names []string
	for _, document := range append([]*yamlfile.Node{header}, documents...) {
		switch name := document.Require("name"); {
		case name == nil:
		case strings.Contains(name.Word(), "."):
			name.Errorf("names in a job group become host names, so they take no dots")
		case slices.Contains(names, name.Word()):
			name.Errorf("another task is named %s; each task of a job group needs its own name", name.Show())
		case document != header:
			names = append(names, name.Word())
		}
	}
	member := func(n *yamlfile.Node) string {
		if !slices.Contains(names, n.Word()) {
			n.Errorf("no task is named %s%s", n.Show(), yamlfile.Suggest(n.Word(), names))
		}
		return n.Word()
	}

	group := &Group{}
	for _, name := range bounded(header.Get("primary_tasks")).OneOrMore() {
		group.PrimaryTasks = append(group.PrimaryTasks, member(name))
	}
	switch delay := bounded(header.Get("termination_delay")); {
	case delay.Is(yamlfile.Map):
		group.TerminationDelay = map[string]time.Duration{}
		for _, entry := range delay.Children {
			if entry.Name() != "default" {
				member(entry.Key)
			}
			group.TerminationDelay[entry.Name()] = entry.Duration(time.Second)
		}
	case delay != nil:
		group.TerminationDelay = map[string]time.Duration{"default": delay.Duration(time.Second)}
	}
	return group
}
