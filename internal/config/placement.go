package config

import (
	"encoding/json"
	"fmt"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// Placement is the keys under jobs.controller or serve.controller that say where the controller runs.
type Placement struct {
	// Resources and Autostop are written as in a task file, and are nil if they are not set.
	Resources, Autostop json.RawMessage
	HighAvailability    bool
	// Consolidated is consolidation_mode.
	Consolidated *bool

	section string
}

// Placement reads the placement under a section: jobs or serve.
func (c *Config) Placement(section string) Placement {
	own := c.sources.all().At(section, "controller")
	p := Placement{
		HighAvailability: own.Top("high_availability").Bool(), Consolidated: own.Top("consolidation_mode").OptionalBool(), section: section,
	}
	fields := MergeMaps(own.At("resources"), (*yamlfile.Node).JSON)
	if len(own.At("resources")) > 0 {
		p.Resources, _ = json.Marshal(fields) // each is JSON already
	}
	if n := own.Top("autostop"); n != nil {
		p.Autostop = n.JSON()
	}
	return p
}

// Key is the dotted path of one of its keys.
func (p Placement) Key(name string) string { return fmt.Sprintf("%s.controller.%s", p.section, name) }

// AskedBy is the key that asks for a controller on a cluster of its own, or is empty if none does.
func (p Placement) AskedBy() string {
	switch {
	case p.Consolidated != nil && *p.Consolidated:
		return ""
	case p.Resources != nil:
		return p.Key("resources")
	case p.HighAvailability:
		return p.Key("high_availability")
	case p.Consolidated != nil:
		return p.Key("consolidation_mode")
	}
	return ""
}
