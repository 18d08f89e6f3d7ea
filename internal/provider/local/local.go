// Package local runs nodes as processes on the user's own machine, each with a
// home folder of its own. It is no sandbox.
package local

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"

	"github.com/aloft-run/aloft/internal/config"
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

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{Name: name}}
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
	return []provider.RegionCheck{{Notes: []string{"this machine: " + hardware.Probe(ctx).String()}}}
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
	if err := honours(req); err != nil {
		return provider.Offer{}, err
	}
	offer, err := provider.OfferOn(machine, "this machine", req.Resources, req.NumNodes)
	if err != nil {
		return offer, err
	}
	offer.Place, offer.Notes = provider.Place{Provider: name}, []string{"The task will run on this machine, as you, with no sandbox."}
	if req.Resources.DiskGB > 0 {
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
	case req.FUSE && runtime.GOOS != "linux":
		return errors.New("cannot honour a mounted bucket, which needs Linux; set mode: COPY")
	case len(req.Mounts) > 0:
		return fmt.Errorf("cannot honour the file mount at %s: aloft writes only in its own folders on this machine; mount it under ~/ instead",
			req.Mounts[0].Path)
	}
	return req.CheckSupported(task.SettingAcceleratorByMemory)
}
