package task

import (
	"encoding/json"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
)

// Expansion is a resources section with its alternatives spelled out.
type Expansion struct {
	// Candidates are resources sections themselves. Each has all that it inherits, with cloud, region and zone in place of infra.
	Candidates []Section `json:"candidates"`
	Ordered    bool      `json:"ordered"`
}

// Section maps the keys of a section of a task file to their values.
type Section map[string]json.RawMessage

// ExpandResources reads a resources section, which messages call name.
func ExpandResources(name string, data []byte, providers config.Providers) (expansion Expansion, _ error) {
	p := newParser(Options{Providers: providers})
	p.onCandidate = func(d draft, r Resources) {
		section := Section{}
		for _, entry := range d.written {
			delete(section, entry.Name())
			if !entry.Is(yamlfile.Null) {
				section[entry.Name()] = entry.JSON()
			}
		}
		for _, key := range []string{"infra", "gpus", "any_of", "ordered"} {
			delete(section, key)
		}
		section.spellOut(r)
		expansion.Candidates = append(expansion.Candidates, section)
	}
	var t Task
	for _, root := range p.report.Parse(name, data) {
		p.resources(root, &t)
	}
	expansion.Ordered = t.Ordered
	return expansion, p.report.Err()
}

// SectionOf writes the place and the size of a candidate as a task file would, with its ports, labels and container image.
func SectionOf(r Resources) Section {
	section := Section{}
	section.spellOut(r)
	section.put("image_id", "docker:"+r.Image.Container, r.Image.Container != "")
	return section
}

// spellOut gives one spelling to each of the fields that have several.
func (s Section) spellOut(r Resources) {
	for key, text := range map[string]string{"cloud": r.Cloud, "region": r.Region, "zone": r.Zone, "instance_type": r.InstanceType} {
		s.put(key, text, text != "")
	}
	ports := make([]string, len(r.Ports))
	for i, port := range r.Ports {
		ports[i] = port.String()
	}
	s.put("ports", ports, len(ports) > 0)
	s.put("cpus", r.CPUs.String(), r.CPUs.Value > 0)
	s.put("memory", r.MemoryGB.String(), r.MemoryGB.Value > 0 || s["memory"] != nil)
	s.put("use_spot", r.UseSpot, r.UseSpot != nil)
	s.put("disk_size", r.DiskGB, r.DiskGB > 0)
	s.put("labels", r.Labels, len(r.Labels) > 0)
	s.put("accelerators", map[string]float64{r.Accelerator.Name: r.Accelerator.Count}, r.Accelerator.Count > 0)
	if query := r.AcceleratorByMemory.String(); query != "" {
		s.put("accelerators", query, true)
	}
}

func (s Section) put(key string, value any, isSet bool) {
	delete(s, key)
	if isSet {
		s[key], _ = json.Marshal(value) // the readers let no NaN through
	}
}
