// Package local runs nodes as processes on the user's own machine, each with a
// home folder of its own. It is no sandbox.
package local

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/accelerator"
	"github.com/aloft-run/aloft/internal/hardware"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	name = "local"
	// maxNodes keeps a typo from starting thousands of agents.
	maxNodes = 64
)

// Provider is this machine.
type Provider struct {
	env  provider.Env
	root string
}

// New implements provider.Factory.
func New(env provider.Env) provider.Provider {
	return &Provider{env: env, root: filepath.Join(env.StateDir, "local")}
}

// Traits implements provider.Provider.
func (*Provider) Traits() provider.Traits {
	return provider.Traits{Name: name, Title: "Local", OnClient: true}
}

// Configured implements provider.Provider. There is nothing to set up.
func (*Provider) Configured() bool { return true }

// Check implements provider.Provider.
func (*Provider) Check(ctx context.Context) []provider.RegionCheck {
	machine := hardware.Probe(ctx)
	notes := []string{fmt.Sprintf("this machine: %d CPUs, %.0f GB, %s", machine.CPUs, machine.MemoryGB, describeGPUs(machine))}
	return []provider.RegionCheck{{Notes: notes}}
}

// Offers implements provider.Provider.
func (p *Provider) Offers(ctx context.Context, req provider.Request) ([]provider.Offer, []provider.Refusal) {
	offer, err := offer(req, hardware.Probe(ctx))
	if err != nil {
		return nil, []provider.Refusal{{Place: provider.Place{Provider: name}, Reason: err.Error()}}
	}
	return []provider.Offer{offer}, nil
}

func offer(req provider.Request, machine hardware.Machine) (provider.Offer, error) {
	want := req.Resources
	offer := provider.Offer{
		Place: provider.Place{Provider: name}, CPUs: float64(machine.CPUs), MemoryGB: math.Round(machine.MemoryGB),
		Notes: []string{"The task will run on this machine, as you, with no sandbox."},
	}
	if err := honours(req); err != nil {
		return offer, err
	}
	if want.CPUs.Value > offer.CPUs {
		return offer, fmt.Errorf("cpus is %s, but this machine has %d", want.CPUs, machine.CPUs)
	}
	if want.CPUs.Value > 0 && !want.CPUs.AtLeast {
		offer.CPUs = want.CPUs.Value
	}
	memory := want.MemoryGB.Value
	if want.MemoryGB.PerCPU {
		memory *= offer.CPUs
	}
	if memory > offer.MemoryGB {
		return offer, fmt.Errorf("memory is %s, but this machine has %.0f GB", want.MemoryGB, offer.MemoryGB)
	}
	if want.Accelerator.Count > 0 {
		perNode, have := math.Ceil(want.Accelerator.Count), matching(machine, want.Accelerator.Name)
		if need := int(perNode) * req.NumNodes; len(have) < need {
			return offer, fmt.Errorf("the task needs %d × %s, but this machine has %s", need, want.Accelerator.Name, describeGPUs(machine))
		}
		offer.Accelerator = task.Accelerator{Name: accelerator.Name(have[0].Product), Count: perNode}
	}
	if want.DiskGB > 0 {
		offer.Notes = append(offer.Notes, "disk_size makes no disk here: the nodes use this machine's.")
	}
	return offer, nil
}

func honours(req provider.Request) error {
	switch {
	case req.Resources.Region != "":
		return fmt.Errorf("it has no region %q; write `infra: local`", req.Resources.Region)
	case req.NumNodes > maxNodes:
		return fmt.Errorf("num_nodes is %d, and the limit on one machine is %d", req.NumNodes, maxNodes)
	case len(req.Mounts) > 0:
		return fmt.Errorf("cannot honour the file mount at %s: aloft writes only in its own folders on this machine; mount it under ~/ instead", req.Mounts[0].Path)
	}
	return req.Honours()
}

func matching(machine hardware.Machine, request string) []hardware.GPU {
	return slices.DeleteFunc(slices.Clone(machine.GPUs), func(gpu hardware.GPU) bool {
		return !accelerator.Matches(request, gpu.Product)
	})
}

func describeGPUs(machine hardware.Machine) string {
	if machine.GPUProblem != "" {
		return "no usable GPU: " + machine.GPUProblem
	}
	var names []string
	counts := map[string]int{}
	for _, gpu := range machine.GPUs {
		name := accelerator.Name(gpu.Product)
		if counts[name]++; counts[name] == 1 {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return "no GPU"
	}
	for i, name := range names {
		names[i] = fmt.Sprintf("%d × %s", counts[name], name)
	}
	return strings.Join(names, " and ")
}
