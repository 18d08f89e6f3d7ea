// Package catalog knows what machines the clouds sell, where, and for how much. It reads
// SkyPilot's public price lists, and knows no cloud: each brings its own Rules.
package catalog

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/task"
)

// ErrUnavailable means that a price list could not be had, as opposed to nothing in it matching.
var ErrUnavailable = errors.New("no price list")

// Catalog reads each cloud's list at most once. It is safe for concurrent use.
type Catalog struct {
	vars environ.Vars

	mu    sync.Mutex
	loads map[string]func() (*table, error)
}

// New touches neither disk nor network.
func New(vars environ.Vars) *Catalog {
	return &Catalog{vars: vars, loads: map[string]func() (*table, error){}}
}

func (c *Catalog) load(ctx context.Context, rules Rules) (*table, error) {
	c.mu.Lock()
	load, ok := c.loads[rules.Cloud]
	if !ok {
		load = sync.OnceValues(func() (*table, error) {
			list, err := source{c.vars, rules}.readCurrent(ctx)
			if err != nil {
				return nil, err
			}
			if c.vars[dirVar] != "" { // a discount in a user's own list is meant
				rules.TwoRates = nil
			}
			return list.under(rules), nil
		})
		c.loads[rules.Cloud] = load
	}
	c.mu.Unlock()
	return load()
}

// Type is a kind of machine, wherever it is sold.
type Type struct {
	InstanceType string
	// Arch is amd64 or arm64.
	Arch           string
	CPUs, MemoryGB float64
	Accelerator    task.Accelerator
	// Device describes one whole accelerator, as far as is known.
	Device    task.Device
	LocalDisk LocalDisk
	// StorageGB is the boot disk, where the type fixes it and the list says so.
	StorageGB float64
	// Generation is the list's column of that name.
	Generation string
}

// LocalDisk is the solid-state storage that is part of an instance.
type LocalDisk struct {
	SizeGB float64
	NVMe   bool
}

// Machine is a type in one place, bought one way.
type Machine struct {
	InstanceType, Region, Zone string
	// Arch is amd64 or arm64.
	Arch           string
	CPUs, MemoryGB float64
	Accelerator    task.Accelerator
	LocalDisk      LocalDisk
	StorageGB      float64
	Generation     string
	Spot           bool
	// Price is in USD for an hour, without disks.
	Price float64
}

// Regions lists a cloud's regions in alphabetical order.
func (c *Catalog) Regions(ctx context.Context, rules Rules) ([]string, error) {
	t, err := c.load(ctx, rules)
	if err != nil {
		return nil, err
	}
	return regionsOf(t.places), nil
}

func regionsOf(places []place) []string {
	regions := make([]string, len(places))
	for i, p := range places {
		regions[i] = p.Region
	}
	slices.Sort(regions)
	return slices.Compact(regions)
}
