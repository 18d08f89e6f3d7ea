package task

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
)

const (
	// maxCandidates is for a whole file, with accelerators crossed with any_of.
	maxCandidates = 2000
	// maxInherited bounds each list and map that every candidate gets a copy of.
	maxInherited = 256
)

func resourceKeys() []string {
	return strings.Fields(`infra cloud region zone accelerators gpus cpus memory instance_type use_spot disk_size
		ephemeral_storage disk_tier network_tier local_disk max_hourly_cost ports image_id labels accelerator_args
		priority priority_class autostop job_recovery volumes`)
}

// draft is a resources map, read on top of the one around it.
type draft struct {
	Resources
	providers config.Providers
	at        *yamlfile.Node
	// accelerators holds the alternatives, and acceleratorsAt the value they came from.
	accelerators   []acceleratorChoice
	acceleratorsAt *yamlfile.Node
	// imageAt is read last, as its meaning depends on the cloud.
	imageAt *yamlfile.Node
	// noMemoryAt is a memory of 0, which only Slurm takes.
	noMemoryAt *yamlfile.Node
	idle       idlePolicy
	recovery   *JobRecovery
	// written has the entries that made the draft, outermost first.
	written []*yamlfile.Node
}

// resources fills in a task's candidates and what they must agree on.
func (p *parser) resources(n *yamlfile.Node, t *Task) {
	outer := draft{providers: p.Providers}.with(n, "any_of", "ordered")
	anyOf, ordered := n.Get("any_of"), n.Get("ordered")
	if anyOf != nil && ordered != nil {
		ordered.Key.Errorf("any_of and ordered cannot be combined; keep one")
	}
	entries := cmp.Or(anyOf, ordered).Items()
	if len(entries) > maxCandidates {
		n.Errorf("over the limit of %d candidates", maxCandidates)
		return
	}
	drafts := []draft{outer}
	if len(entries) > 0 {
		drafts = nil
		for _, entry := range entries {
			drafts = append(drafts, outer.with(entry))
		}
	}

	first, seen := drafts[0], map[string]bool{}
	t.Ordered = ordered != nil || anyOf == nil && outer.acceleratorsAt.Is(yamlfile.List)
	t.Autostop, t.JobRecovery = first.idle.autostop, first.recovery
	t.Hooks = append(t.Hooks, first.idle.hooks...)
	for _, d := range drafts {
		if !reflect.DeepEqual(d.idle, first.idle) || !reflect.DeepEqual(d.recovery, first.recovery) {
			d.at.Errorf("autostop and job_recovery must be the same in every candidate; set them once, directly under resources")
		}
		if len(entries) > 0 {
			d.checkAlternatives(t.Ordered, d.acceleratorsAt == outer.acceleratorsAt)
		}
		if p.candidates += max(len(d.accelerators), 1); p.candidates > maxCandidates {
			d.at.Errorf("over the limit of %d candidates, counting each accelerator in each place", maxCandidates)
			return
		}
		for _, r := range d.candidates() {
			key, _ := json.Marshal(r) // The readers let no NaN through.
			if p.expanded += len(key); p.expanded > maxExpanded {
				d.at.Errorf("with what each inherits, the candidates are over the limit of %d MB", maxExpanded>>20)
				return
			}
			if !seen[string(key)] {
				seen[string(key)] = true
				t.Resources = append(t.Resources, r)
				if p.onCandidate != nil {
					p.onCandidate(d, r)
				}
			}
		}
	}
}

// checkAlternatives refuses several accelerators where no one order would follow.
func (d draft) checkAlternatives(ordered, inherited bool) {
	switch inOrder := d.acceleratorsAt.Is(yamlfile.List); {
	case len(d.accelerators) < 2:
	case ordered && (inherited || !inOrder):
		d.acceleratorsAt.Errorf("several accelerators cannot be combined with ordered; give each entry of ordered its own")
	case !ordered && inOrder:
		d.acceleratorsAt.Errorf("a list is tried in order, so it cannot be combined with any_of; write a set, {A, B}")
	}
}

// with returns the draft with a map's fields in place of its own.
func (d draft) with(n *yamlfile.Node, otherKeys ...string) draft {
	d.at, d.written = n, slices.Clip(d.written)
	known := append(resourceKeys(), otherKeys...)
	// A null takes back what was inherited. Those go first, so as not to undo infra or gpus.
	for _, nulls := range []bool{true, false} {
		for _, entry := range n.Entries() {
			if !slices.Contains(known, entry.Name()) {
				entry.Key.Errorf("%s", unknownResourceKey(entry.Key, known))
			} else if entry.Is(yamlfile.Null) == nulls {
				d.setPlace(entry)
				d.set(entry)
				d.written = append(d.written, entry)
			}
		}
	}
	if n.Get("infra") != nil {
		if legacy := cmp.Or(n.Get("cloud"), n.Get("region"), n.Get("zone")); legacy != nil {
			legacy.Key.Errorf("%s cannot be combined with infra; write infra: CLOUD/REGION/ZONE", legacy.Name())
		}
	}
	if alias := n.Get("gpus"); alias != nil && n.Get("accelerators") != nil {
		alias.Key.Errorf("gpus is another name for accelerators; keep one")
	}
	return d
}

func unknownResourceKey(key *yamlfile.Node, known []string) string {
	switch name := key.Value; {
	case name == "spot_recovery":
		return "spot_recovery is now called job_recovery; rename it"
	case name == "hooks":
		return "hooks belong under config; move them to config.hooks"
	case name == "any_of" || name == "ordered":
		return name + " cannot be nested; list every candidate at one level"
	case slices.Contains(topLevelKeys(), name):
		return name + " belongs at the top level; remove its indentation"
	}
	return "unknown key " + key.Show() + yamlfile.Suggest(key.Value, known)
}

func (d *draft) setPlace(n *yamlfile.Node) {
	switch n.Name() {
	case "infra":
		d.Cloud, d.Region, d.Zone = readInfra(n, d.providers)
	case "cloud":
		d.Cloud = readCloud(n, d.providers, n.Word())
	case "region":
		d.Region = unlessWildcard(n.Word())
	case "zone":
		d.Zone = unlessWildcard(n.Word())
	}
}

func (d *draft) set(n *yamlfile.Node) {
	switch n.Name() {
	case "accelerators", "gpus":
		d.accelerators, d.acceleratorsAt = readAccelerators(n), n
	case "accelerator_args":
		d.AcceleratorArgs = readAcceleratorArgs(n)
	case "instance_type":
		d.InstanceType = n.Word()
	case "cpus":
		d.CPUs = readCPUs(n)
	case "memory":
		d.MemoryGB, d.noMemoryAt = readMemory(n)
	case "use_spot":
		d.UseSpot = n.OptionalBool()
	case "disk_size":
		d.DiskGB = readWholeGB(n)
	case "ephemeral_storage":
		d.EphemeralStorageGB = readWholeGB(n)
	case "disk_tier":
		d.DiskTier = readDiskTier(n)
	case "network_tier":
		d.NetworkTier = n.OneOf("standard", "best")
	case "local_disk":
		d.LocalDisk = readLocalDisk(n)
	case "volumes":
		d.Disks = readDisks(bounded(n))
	case "max_hourly_cost":
		d.MaxHourlyCost = readPositive(n)
	case "ports":
		d.Ports = readPorts(n)
	case "image_id":
		d.imageAt = bounded(n)
	case "labels":
		d.Labels = mergeLabels(d.Labels, bounded(n).TextMap())
	case "priority":
		d.Priority = n.Int(-1000, 1000)
	case "priority_class":
		d.PriorityClass = n.Word()
	case "autostop":
		d.idle = readAutostop(n)
	case "job_recovery":
		d.recovery = readJobRecovery(n)
	}
}

func bounded(n *yamlfile.Node) *yamlfile.Node {
	if n != nil && len(n.Children) > maxInherited {
		n.Errorf("over the limit of %d entries", maxInherited)
		return nil
	}
	return n
}

func mergeLabels(outer, own map[string]string) map[string]string {
	if len(own) == 0 {
		return outer
	}
	merged := map[string]string{}
	maps.Copy(merged, outer)
	maps.Copy(merged, own)
	return merged
}

// candidates returns one candidate for each of the draft's accelerators.
func (d draft) candidates() []Resources {
	choices := d.accelerators
	if len(choices) == 0 {
		choices = []acceleratorChoice{{}}
	}
	var all []Resources
	for _, choice := range choices {
		r := d.Resources
		r.Accelerator, r.AcceleratorByMemory = choice.named, choice.byMemory
		for _, p := range d.providers {
			if r.Cloud == "" && p.OwnsAccelerator != nil && p.OwnsAccelerator(r.Accelerator.Name) {
				r.Cloud = p.Name
			}
		}
		r.Image = readImage(d.imageAt, r, d.providers)
		all = append(all, r)
	}
	if d.noMemoryAt != nil && !d.providers.Get(d.Cloud).AllowsZeroMemory {
		d.noMemoryAt.Errorf("must be above 0, except on Slurm; remove it to take the default")
	}
	return all
}

// ControllerRules checks the parts of a config file that are written as in a task.
func ControllerRules() config.Controller {
	return config.Controller{
		Resources: func(n *yamlfile.Node, providers config.Providers) {
			newParser(Options{Providers: providers}).resources(n, &Task{})
			if ports := n.Get("ports"); ports != nil {
				ports.Key.Errorf("a controller opens its own ports; remove this key")
			}
		},
		Autostop: func(n *yamlfile.Node) { readAutostop(n) },
	}
}
