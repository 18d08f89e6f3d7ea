package provider

import (
	"context"
	"net/netip"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Discoverer is a provider that can find clusters from its own tags.
type Discoverer interface {
	// Discover lists the clusters of one owner, or of everyone if ownerID is
	// empty. It returns what it found even when some region could not be asked.
	Discover(ctx context.Context, ownerID string) ([]Found, error)
}

// Found is a cluster as its provider knows it.
type Found struct {
	Ref Ref
	// Record is the latest Spec.Record.
	Record  []byte
	Created time.Time
	Nodes   []Node
}

// PortOpener is a provider whose Ensure opens the request's ports.
type PortOpener interface {
	// Endpoints maps each open port to its address, and waits a bounded time
	// for addresses that are still being assigned.
	Endpoints(ctx context.Context, ref Ref) (map[int]string, error)
}

// AutodownPreparer is a provider that must act when autodown is set or cancelled.
type AutodownPreparer interface {
	// PrepareAutodown gives the nodes the right to follow their recipe, or takes
	// it away if idleMinutes is negative. An error says why they cannot have it.
	PrepareAutodown(ctx context.Context, ref Ref, idleMinutes int) error
}

// AutostopPreparer is a provider whose nodes are told how to stop or delete themselves only when autostop is set.
type AutostopPreparer interface {
	// PrepareAutostop returns a recipe for each node. For a nil autostop it undoes what it arranged for the previous one.
	PrepareAutostop(ctx context.Context, ref Ref, autostop *task.Autostop) ([]wire.Recipe, error)
}

// Stopper is a provider that can turn nodes off and keep their disks. Ensure starts them again.
type Stopper interface {
	// CanStop returns why the nodes of an offer cannot be stopped.
	CanStop(offer Offer) error
	// Stop succeeds once all the nodes are off. It is idempotent.
	Stop(ctx context.Context, ref Ref, events event.Sink) error
}

// NodeSettingsReporter is a provider with config keys that take effect only when a node is made.
type NodeSettingsReporter interface {
	// NodeSettings maps each such key that is set to its value, in any form.
	NodeSettings(place Place) map[string]string
}

// MountEnabler is a provider whose nodes mount buckets only with the help of something that an administrator installs.
type MountEnabler interface {
	// EnableMounts installs it in a region, or for "" in all.
	EnableMounts(ctx context.Context, region string, events event.Sink) error
}

// PeerFirewall is a provider whose nodes must be told to accept connections from the other clusters of a job group.
type PeerFirewall interface {
	// AllowPeers opens every port of the nodes to the addresses, and closes them to those allowed before.
	AllowPeers(ctx context.Context, ref Ref, nodes []Node, peers []netip.Addr) error
}

// Withdrawer is a provider that can give up a place where a launch has failed more quickly than Terminate, which follows later.
type Withdrawer interface {
	// Withdraw succeeds once all that is billed is on its way out, so that the cluster's name can be used again.
	Withdraw(ctx context.Context, ref Ref) error
	// Overlap reports whether Terminate in one of its places may remove what the same cluster has in another.
	Overlap(a, b Place) bool
	// PrepareAhead makes what costs nothing in a place that failover may come to, so that Ensure is quicker there.
	PrepareAhead(ctx context.Context, spec Spec)
}

// Queuer is a provider whose nodes may wait in a queue of its own. A managed job waits in all such queues at once.
type Queuer interface {
	// QueueTimeout reports whether the nodes of an offer would wait in a queue, and how long a launch waits there
	// before it tries elsewhere. A negative time is no limit. It does not use the network.
	QueueTimeout(offer Offer, req Request) (_ time.Duration, hasQueue bool)
}
