// Package vm turns a cloud's few calls on machines into a provider. It owns what is the
// same on all clouds: offers, names, waiting, lost replies, logging in and confirming absence.
package vm

import (
	"context"
	"time"

	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Cloud is one vendor's API. Its methods are safe for concurrent use. An error that is
// the cloud's definite refusal is a *provider.Error; any other may have had an effect.
type Cloud interface {
	Facts() Facts
	// Configured reports, without using the network, whether there is any sign of credentials.
	Configured() bool
	// Account makes one cheap read. Its error tells refused credentials from missing ones, and names the fix.
	Account(ctx context.Context) (Account, error)
	// List returns the machines in a place, from every page. It may leave out those whose
	// names do not begin with prefix; the caller matches names exactly either way.
	List(ctx context.Context, place provider.Place, prefix string) ([]Machine, error)
	// Prepare makes what a cluster's machines share, such as a key, a network and open ports,
	// under the name Label(order.Ref). It is idempotent, and is repeated to open more ports. When a launch
	// fails over, Sweep is put off, so Prepare may find what it made for another place or instance type.
	Prepare(ctx context.Context, order Order) (Create, error)
	// Delete asks for a machine's removal, with its disk and address. One that is not found is no error.
	Delete(ctx context.Context, ref provider.Ref, m Machine) error
	// Sweep removes all that Prepare and Create may have made, once the machines are gone. It is idempotent.
	Sweep(ctx context.Context, ref provider.Ref) error
}

// Create asks for one machine of that name, and need not wait for it. It must not repeat a request
// that is not idempotent: after a failure that is no *provider.Error, the caller looks for the machine first.
type Create func(ctx context.Context, name string) error

// Facts is what a cloud can do, and what its limits are.
type Facts struct {
	Name, Title string
	// Setup says how to provide credentials.
	Setup   string
	Catalog catalog.Rules
	// Honours lists the settings that it honours beyond instance_type, container images and accelerators by memory.
	Honours []task.Setting
	// ConfigKeys are those of its section that it honours beyond ssh_proxy_command and use_internal_ips.
	ConfigKeys  []string
	LocatorVars []string
	// Switches has the keys of its section that cannot be turned on for machines that exist, and whether each is on.
	Switches map[string]bool
	// FastNetwork means that its section asks for the best network between machines, whatever a task says.
	FastNetwork bool
	// User is the account to log in to, unless a Host says otherwise.
	User string
	// LongestCloudName, if set, is a lower limit on Ref.CloudName than the usual one.
	LongestCloudName int
	// Idempotent means that a Create that is repeated cannot make a second machine.
	Idempotent bool
	// ListsEverywhere means that List, in a place with no region, covers them all and gives each machine's Region.
	ListsEverywhere bool
	// ListsLabels means that List fills in Machine.Launch.
	ListsLabels bool
	// SharesByRegion means that a cluster's machines in one region are listed apart from, and share nothing with, its machines in
	// another. So what a launch left in one region can be removed while it goes on in the next.
	SharesByRegion bool
	// OneNode means that its machines cannot reach each other.
	OneNode bool
	// NoReboot means that its machines may be containers on another's host.
	NoReboot bool
	// HostFirewall means that the cloud may let any connection through, so each machine must filter them itself.
	HostFirewall bool
	// FixedDisk means that the instance type decides the size of the disk.
	FixedDisk bool
	// NotesMayFail means that a machine of this NoteStore may be able to end itself and yet unable to leave a note.
	NotesMayFail bool
	// StopsAtPowerOff means that a machine which powers itself off is no longer billed.
	StopsAtPowerOff bool
	// BilledStopped means that stopping saves nothing.
	BilledStopped bool
	// SendsUserKey means that a machine needs the user's own API key to stop or delete itself.
	SendsUserKey bool
	// QueueFor is how long a create may wait in the cloud's queue, on top of the time to boot.
	QueueFor time.Duration
	// PollEvery is the longest pause between two lists, for a cloud that would throttle the usual pace.
	PollEvery time.Duration
	// Notice is where a spot machine learns that it is about to be taken away.
	Notice *wire.PreemptionProbe
}

// Account is whom the credentials stand for. Both parts are recorded with a cluster.
type Account struct {
	// ID differs between accounts, and holds no secret. A cluster that another account does not list is not taken for gone.
	ID string
	// Scope is the project or subscription that calls are addressed to, if the cloud has such.
	Scope string
	// Notes are shown by `aloft check`.
	Notes []string
}

// Stopper is a cloud that can stop machines. Neither call need wait.
type Stopper interface {
	Stop(ctx context.Context, ref provider.Ref, m Machine) error
	Start(ctx context.Context, ref provider.Ref, m Machine) error
}

// StopChecker is a Stopper with some machines that cannot be stopped.
type StopChecker interface {
	CanStop(offer provider.Offer) error
}

// AutostopPreparer is a cloud whose machines can end themselves.
type AutostopPreparer interface {
	// Recipe says how a machine stops or deletes itself, and gives it the right to.
	Recipe(ctx context.Context, ref provider.Ref, m Machine, stop bool) (wire.Recipe, error)
}

// AutostopCanceller is an AutostopPreparer whose Recipe changes something that should be put back.
type AutostopCanceller interface {
	CancelAutostop(ctx context.Context, ref provider.Ref, m Machine) error
}

// OfferChecker is a cloud with features that only some of its offers have.
type OfferChecker interface {
	// CheckOffer returns why an offer cannot serve a request, without using the network. It may complete the offer.
	// A Scope that it gives narrows the account's, to whose end it is added.
	CheckOffer(req provider.Request, offer *provider.Offer) error
}

// MachineSetupProvider is a cloud with machines that need more than their image has.
type MachineSetupProvider interface {
	// ExtraSetup returns the zero value for machines that need nothing.
	ExtraSetup(order Order) MachineSetup
}

// MachineSetup is what is done to a machine before it gets a node.
type MachineSetup struct {
	// Name says what it sets up.
	Name string
	// Script runs at each launch and start, so it must leave a machine that is in use alone. It can use $sudo and $apt.
	Script string
	// RunOptions are for the node's container, if it has one.
	RunOptions []string
}

// Tunneler is a cloud with its own way to a machine's SSH server.
type Tunneler interface {
	// Tunnel returns nil for a cluster that is reached as usual.
	Tunnel(ref provider.Ref, n provider.Node) (*Tunnel, error)
}

// Tunnel is a program on this machine whose standard input and output lead to an SSH server.
type Tunnel struct {
	Command []string
	// Explain adds the fix to a failed login. It returns a *provider.Error if waiting will not help.
	Explain func(error) error
}

// KeyFinder is a cloud that keeps each cluster's public key in the account. An account that has
// the key is the cluster's own, even if Account.ID has changed, as it may with a new API key.
type KeyFinder interface {
	HasKey(ctx context.Context, publicKey string) (bool, error)
}

// ZoneNamer is a cloud whose price list has ids in place of the names of zones.
type ZoneNamer interface {
	ZoneID(ctx context.Context, name string) (string, error)
	ZoneName(ctx context.Context, region, id string) (string, error)
}

// RegionLister is a cloud whose accounts have only some of the regions in its price list.
type RegionLister interface {
	Regions(ctx context.Context) ([]string, error)
	// IsOptional reports, without using the network, whether an account may lack a region.
	IsOptional(region string) bool
}
