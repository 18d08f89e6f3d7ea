package config

import (
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/environ"
)

// Provider is what a provider adds to config files and task files. Only Name is required.
// Lists of keys are separated by spaces.
type Provider struct {
	// Name is the provider as infra spells it, and is the name of its section. Alias is another spelling.
	Name, Alias string

	// InfraForm is how infra is written, if not as CLOUD/REGION/ZONE.
	InfraForm string
	// RegionHasSlashes means that all of infra after the provider's name is the region.
	RegionHasSlashes bool
	// RegionPrefix is put before what infra names, to make the region.
	RegionPrefix string
	// ContainersOnly means that image_id names a container image, even without docker: in front.
	ContainersOnly bool
	// AllowsZeroMemory means that a task may ask for a memory of 0.
	AllowsZeroMemory bool
	// OwnsAccelerator reports whether an accelerator's name implies this provider.
	OwnsAccelerator func(name string) bool
	// VolumeTypes are the types of volume that are on this provider. VolumeAdvice is the error for one that is put elsewhere.
	VolumeTypes  []string
	VolumeAdvice string
	// SmallestNode is the resources of a node that only mounts a volume, in YAML, if the provider sells none of just any size.
	SmallestNode string

	// Section is the schema of its section in a config file. TaskKeys are the keys that a task's config may set too.
	Section  Section
	TaskKeys string
	// IsCloud means that it rents machines, and that its section is read into Config.Clouds.
	IsCloud bool
	// Read turns its section into a type of its own, which SettingsOf returns.
	Read func(SectionValues) Settings

	// MemberKeys are the keys that a team's member who is no admin may set. List a key only if it cannot reach
	// the server, its credentials, the host under a node or anyone else's work.
	MemberKeys string
	// CheckMember refuses the values of MemberKeys that only an admin may set.
	CheckMember func(sent Values) error

	// Workspace is the schema of its section in a workspace, beside the key disabled.
	Workspace Section
	// AccountKey is the key in Workspace that picks an account, and AccountVars returns the variables that have that effect.
	AccountKey  string
	AccountVars func(account string) environ.Vars
}

// Providers is the providers that a program has. Its methods know the clouds that only SkyPilot has, too.
type Providers []Provider

// Has reports whether the program has a provider.
func (ps Providers) Has(name string) bool {
	return slices.ContainsFunc(ps, func(p Provider) bool { return p.Name == name })
}

// Get returns the provider with a name, or the zero value.
func (ps Providers) Get(name string) Provider {
	if !ps.Has(name) {
		ps = unsupported()
	}
	if i := slices.IndexFunc(ps, func(p Provider) bool { return p.Name == name }); i >= 0 {
		return ps[i]
	}
	return Provider{}
}

// Names lists, in order, every name of infrastructure that a file may use.
func (ps Providers) Names() (names []string) {
	for _, p := range ps.withUnsupported() {
		names = append(names, p.Name)
	}
	slices.Sort(names)
	return names
}

// Canonical returns the one spelling of a provider's name.
func (ps Providers) Canonical(name string) string {
	name = strings.ToLower(strings.TrimSpace(name))
	for _, p := range ps {
		if name != "" && name == p.Alias {
			return p.Name
		}
	}
	return name
}

func (ps Providers) withUnsupported() Providers {
	return slices.Concat(ps, slices.DeleteFunc(unsupported(), func(p Provider) bool { return ps.Has(p.Name) }))
}

func (ps Providers) cloudsAndStores() []string {
	return append(ps.Names(), "cloudflare", "coreweave", "vastdata", "huggingface")
}
