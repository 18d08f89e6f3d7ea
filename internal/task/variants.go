package task

import (
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// checkSweptReferences refuses a swept variable where it would stay as written, and so be the same in every job.
func (p *parser) checkSweptReferences(root *yamlfile.Node) {
	if len(p.Sweep) == 0 {
		return
	}
	visit := func(section *yamlfile.Node, report func(*yamlfile.Node, string)) {
		section.Scalars(func(n *yamlfile.Node) {
			for _, reference := range anyReference().FindAllString(n.Value, -1) {
				name, _, _ := strings.Cut(strings.Trim(reference, "${}"), ":-")
				if slices.ContainsFunc(p.Sweep, func(axis Axis) bool { return axis.Name == name }) {
					report(n, name)
				}
			}
		})
	}
	fixed := []*yamlfile.Node{root.Get("name"), root.Get("num_nodes"), root.Get("max_duration"), root.Get("schedule")}
	fixed = append(fixed, root.Get("deadline"), root.Get("duration"), root.Get("budget"))
	for _, entry := range root.Get("resources").Entries() {
		if entry.Name() != "autostop" { // its hook is a script
			fixed = append(fixed, entry)
		}
	}
	for _, section := range fixed {
		visit(section, func(n *yamlfile.Node, name string) {
			n.Errorf("the swept variable %s cannot be used here, as this is the same for all the jobs; launch each value by itself", name)
		})
	}
	for _, address := range webhookURLs(root) {
		visit(address, func(n *yamlfile.Node, name string) {
			n.Errorf("the swept variable %s cannot be part of a webhook's URL, which is a secret; each message has the job's values", name)
		})
	}
	visit(root.Get("envs"), func(n *yamlfile.Node, name string) { // a script may yet expand it
		n.Warnf("the swept variable %s is not filled in here; set this variable in run instead", name)
	})
}

// tasks reads the documents as they are at the sweep's first point, and then once more for each further variant.
func (p *parser) tasks(f *File, documents []*yamlfile.Node) {
	given, sweepFlag := p.givenVariables(), yamlfile.Pos{Source: "--sweep"}
	for _, axis := range p.Sweep {
		if other, taken := given.envs[axis.Name]; taken {
			p.report.Errorf(sweepFlag, "%s is also set by %s; remove one of the two", axis.Name, other.at.Source)
		}
	}
	for _, document := range documents {
		p.checkSweptReferences(document)
	}
	read := func(point map[string]string) (tasks []Document) {
		for name, value := range point {
			given.envs[name] = variable{value: value, at: sweepFlag, given: true}
		}
		for _, document := range documents {
			if len(p.Sweep) > 0 {
				document = document.Clone(p.report) // reading changes it
			}
			if document.Expect(yamlfile.Map) {
				tasks = append(tasks, p.document(document, given))
			}
		}
		return tasks
	}
	f.Tasks, f.Sweep = read(p.Sweep.Point(0)), slices.Clone(p.Sweep)
	for i, axis := range f.Sweep {
		f.Sweep[i].Substituted = p.substituted[axis.Name]
	}
	variants, notes := f.Sweep.Variants(), p.notes
	if count := variants.Size() * len(documents); count > MaxVariantTasks {
		var names []string
		for _, axis := range variants {
			names = append(names, axis.Name)
		}
		p.report.Errorf(sweepFlag, "the file's workdir, mounts or volumes use %s, which makes %d different tasks, and the limit is %d; "+
			"use those variables only in the scripts, or split the sweep", strings.Join(names, ", "), count, MaxVariantTasks)
	}
	for rank := 1; rank < variants.Size() && p.report.Err() == nil; rank++ {
		p.candidates = 0 // the limit is for one job
		f.Variants = append(f.Variants, read(variants.Point(rank)))
	}
	p.notes = notes
}
