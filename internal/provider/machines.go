package provider

import (
	"cmp"
	"context"
	"errors"
)

// ErrMayNotList means that the caller lacks the right to list machines, which asking again will not change.
var ErrMayNotList = errors.New("the machines may not be listed")

// MachineLister is a provider with a fixed set of machines, on which aloft's own queue decides which managed job goes next.
type MachineLister interface {
	// NodeNeed says what one node of an offer takes. It is nil if something else decides when such a node gets a machine,
	// such as an autoscaler or a queue of the provider's own.
	NodeNeed(offer Offer, req Request) *NodeNeed
	// ListMachines lists all the machines of a place, whoever asks.
	ListMachines(ctx context.Context, place Place) ([]Machine, error)
}

// Site is the same for everyone who uses a place's machines, though they may have different names for it.
func (p Place) Site() string { return p.Provider + "/" + cmp.Or(p.Identity, p.Region) }

// Size is an amount of what machines have. A provider leaves out what it does not ration.
type Size struct{ GPUs, CPUs, MemoryGB float64 }

// Plus returns the sum.
func (s Size) Plus(more Size) Size {
	return Size{s.GPUs + more.GPUs, s.CPUs + more.CPUs, s.MemoryGB + more.MemoryGB}
}

// Machine is one machine that nodes share.
type Machine struct {
	Name string
	Size Size
	// Used is by the name of the cluster, which is empty for what is no cluster's.
	Used map[string]Size
	// Details is the provider's own note, for NodeNeed.Suits.
	Details any
}

// NodeNeed is what one node takes, and of which machines.
type NodeNeed struct {
	Size Size
	// Suits reports whether the node could go to a machine if that had room.
	Suits func(Machine) bool
	// Spread means that each node of a cluster needs a machine of its own.
	Spread bool
	// MayGrow means that asking for the node may bring a machine that is not listed.
	MayGrow bool
}
