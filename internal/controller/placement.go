// Package controller runs aloft's own server on a cluster, so that managed jobs and services need no machine of the user's.
package controller

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Kind is what a controller looks after, and the section of the config that places it.
type Kind string

// The kinds. Pools go with jobs.
const (
	Jobs  Kind = "jobs"
	Serve Kind = "serve"
)

// endpointPorts are those that a controller of services has open. Each service takes the lowest that is free.
func endpointPorts() task.PortRange { return task.PortRange{First: 30001, Last: 30020} }

// CheckKeys refuses the keys of a kind's section that would have no effect.
func CheckKeys(settings *config.Config, kind Kind) error {
	p := settings.Placement(string(kind))
	switch {
	case p.AskedBy() != "":
	case p.HighAvailability:
		return fmt.Errorf("%s needs a controller of its own, which %s rules out; remove one",
			p.Key("high_availability"), p.Key("consolidation_mode"))
	case p.Autostop != nil && string(p.Autostop) != "false" && p.Consolidated == nil:
		return fmt.Errorf("%s is for a controller on a cluster of its own; set %s too, or remove it", p.Key("autostop"), p.Key("resources"))
	}
	return nil
}

// Source is the task file of a controller's cluster.
func Source(p config.Placement) string {
	var resources map[string]json.RawMessage
	_ = json.Unmarshal(p.Resources, &resources)
	if resources == nil { // the config has been checked
		resources = map[string]json.RawMessage{}
	}
	if p.Autostop != nil {
		resources["autostop"] = p.Autostop
	}
	text, _ := json.Marshal(resources) // each value is JSON already
	return "resources: " + string(text) + "\n"
}

// complete checks the task that Source describes, and adds a controller's defaults to it.
func complete(t *task.Task, kind Kind) error {
	switch {
	case t.Autostop != nil && t.Autostop.WaitFor == string(wire.WaitForNone), t.Autostop.WaitsForGPU():
		return fmt.Errorf("its autostop cannot have `wait_for: %s`, which would end it in the middle of its work", t.Autostop.WaitFor)
	case t.JobRecovery != nil:
		return errors.New("its resources cannot have job_recovery; high_availability is what brings a controller back")
	}
	for i := range t.Resources {
		r := &t.Resources[i]
		if r.Spot() {
			return errors.New("its resources cannot have use_spot, as all its records would go with the machine")
		}
		if r.InstanceType == "" && r.CPUs.Value == 0 && r.MemoryGB.Value == 0 && r.Accelerator.Count == 0 {
			r.CPUs = task.Amount{Value: defaultCPUs, AtLeast: true}
		}
		if kind == Serve {
			r.Ports = []task.PortRange{endpointPorts()}
		}
	}
	return nil
}
