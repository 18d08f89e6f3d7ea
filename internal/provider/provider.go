// Package provider is the contract between aloft and one kind of
// infrastructure. A provider only makes machines and carries bytes to them.
package provider

import (
	"context"
	"encoding/json"
	"net"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Provider is one kind of infrastructure. Its methods are safe for concurrent use.
type Provider interface {
	Traits() Traits

	// Configured reports, without using the network, whether the user has set
	// this provider up at all. A broken setup counts.
	Configured() bool
	// Check tests the credentials in each region that the user may use.
	Check(ctx context.Context) []RegionCheck
	// Offers lists the places that can run a request, in the user's order of
	// preference, and says why each other place cannot.
	Offers(ctx context.Context, req Request) ([]Offer, []Refusal)

	// Ensure makes the cluster's nodes exist and run, and returns them in
	// order. It is idempotent: it keeps good nodes and replaces lost ones.
	// A failure that another place might not have is an *Error.
	Ensure(ctx context.Context, spec Spec, events event.Sink) ([]Node, error)
	// Inspect reports what exists of a cluster. "Could not ask" is an error,
	// never an empty Inventory.
	Inspect(ctx context.Context, ref Ref) (Inventory, error)
	// StartAgent installs or updates the agent on a node and starts it. It
	// completes boot with the provider's own fields.
	StartAgent(ctx context.Context, ref Ref, node Node, boot wire.Boot) (wire.Booted, error)
	// AgentDigest identifies the agent that StartAgent installs.
	AgentDigest(ctx context.Context) (string, error)
	// Dial opens a byte stream to a node's agent. ctx bounds only the dialling.
	Dial(ctx context.Context, ref Ref, node Node) (net.Conn, error)
	// Terminate removes all that the cluster has, and succeeds only once its
	// absence is confirmed. It is idempotent.
	Terminate(ctx context.Context, ref Ref, events event.Sink) error
}

// Traits is the facts about a provider that the core acts on.
type Traits struct {
	// Name is the provider as `infra` spells it. Title is how it is displayed.
	Name  string
	Title string
	// OnClient means that nodes are processes on the user's own machine. Such a
	// provider is picked unasked only as a last resort, and never failed over to.
	OnClient bool
	// ConfigKeys are the keys under the provider's config section that it
	// honours, each with all below it. Any other key there refuses a launch.
	ConfigKeys []string
	// SharedConfigKeys are those outside its own section that it honours.
	SharedConfigKeys []string
	// LocatorVars are the environment variables that say where its credentials
	// are, and that hold none. They are written into SSH entries.
	LocatorVars []string
	// LongestCloudName, if set, is a lower limit on a new cluster's Ref.CloudName than the usual one.
	LongestCloudName int
	// ListingLag is how long a node that was asked for can be missing from Inspect.
	ListingLag time.Duration
	// SpotNotice is where a spot node learns that it is about to be taken away, if it can.
	SpotNotice *wire.PreemptionProbe
}

// RegionCheck is the outcome of Check in one region.
type RegionCheck struct {
	Region string `json:"region,omitempty"`
	// Problem is empty if the region works, and otherwise names the fix.
	Problem string   `json:"problem,omitempty"`
	Notes   []string `json:"notes,omitempty"`
}

// Request is one candidate of a task, with what else bears on where it can run.
type Request struct {
	Resources task.Resources `json:"resources"`
	NumNodes  int            `json:"num_nodes"`
	// Mounts are the absolute paths on each node that files will be synced to.
	Mounts   []Mount        `json:"mounts,omitempty"`
	Autostop *task.Autostop `json:"autostop,omitempty"`
	Hooks    []task.Hook    `json:"hooks,omitempty"`
	// WritableHosts asks that the nodes' user may write /etc/hosts, where sudo cannot be counted on.
	WritableHosts bool `json:"writable_hosts,omitempty"`
	// Volumes are given only to a VolumeManager.
	Volumes []Attachment `json:"volumes,omitempty"`
	// Buckets are the URIs of those that the nodes are given. FUSE means that some are mounted.
	Buckets []string `json:"buckets,omitempty"`
	FUSE    bool     `json:"fuse,omitempty"`
	// WriteBack means that a mount keeps writes on the nodes for a time, so removing the nodes could lose some.
	WriteBack bool `json:"write_back,omitempty"`
	// MountsLost means that a new head knows nothing of the mounts, until a launch makes them again.
	MountsLost bool `json:"mounts_lost,omitempty"`
	// ShipsLogs means that the nodes have been given a log store.
	ShipsLogs bool `json:"ships_logs,omitempty"`
	// Controller is set if aloft's own server is to run there.
	Controller *Controller `json:"controller,omitempty"`
}

// Mount is an absolute path that must be writable on each node.
type Mount struct {
	Path   string `json:"path"`
	IsFile bool   `json:"is_file,omitempty"`
}

// Offer is a place and a size of node that satisfy a request.
type Offer struct {
	Place
	InstanceType string           `json:"instance_type,omitempty"`
	CPUs         float64          `json:"cpus"`
	MemoryGB     float64          `json:"memory_gb"`
	Accelerator  task.Accelerator `json:"accelerator,omitzero"`
	Spot         bool             `json:"spot,omitempty"`
	// Reservation names the account's reservation that the nodes come from, which is paid for whether or not they do.
	Reservation string `json:"reservation,omitempty"`
	// HourlyCost is for one node, in USD.
	HourlyCost float64 `json:"hourly_cost,omitempty"`
	// BilledStopped means that stopping saves nothing.
	BilledStopped bool `json:"billed_stopped,omitempty"`
	// StoppedCost is what a stopped node costs an hour, where stopping saves only a part of the price.
	StoppedCost float64 `json:"stopped_cost,omitempty"`
	// NoDriver means that the default image has no GPU driver, which the task's setup must then install.
	NoDriver bool `json:"no_driver,omitempty"`
	// Notes are shown with the plan.
	Notes []string `json:"notes,omitempty"`
	// Hosts is set if the offer is one machine that spans several nodes, as a TPU
	// slice does. The cluster then has that many, and each job runs on them all.
	Hosts int `json:"hosts,omitempty"`
	// Placement is the provider's own note of how it will honour the offer.
	Placement json.RawMessage `json:"placement,omitempty"`
}

// HourlyCostStopped is for one node that is stopped, in USD.
func (o Offer) HourlyCostStopped() float64 {
	if o.BilledStopped {
		return o.HourlyCost
	}
	return o.StoppedCost
}

// Place is where a cluster is. It is recorded at launch and used ever after.
type Place struct {
	Provider string `json:"provider"`
	Region   string `json:"region,omitempty"`
	Zone     string `json:"zone,omitempty"`
	// Scope is the namespace, project or account that holds the cluster's objects.
	Scope string `json:"scope,omitempty"`
	// Identity pins what Region stood for, where the user's files can make it stand for something else.
	Identity string `json:"identity,omitempty"`
}

// Refusal says why a place cannot run a request.
type Refusal struct {
	Place
	Reason string `json:"reason"`
	// Broken means that the place itself is at fault, which the user is always told.
	Broken bool `json:"broken,omitempty"`
}

// Ref identifies a cluster to its provider, which tags every object with it.
type Ref struct {
	Place
	// Name is the user's name for the cluster.
	Name string `json:"name"`
	// CloudName is a DNS label of at most 42 characters that includes OwnerID.
	CloudName string `json:"cloud_name"`
	OwnerID   string `json:"owner_id"`
	OwnerName string `json:"owner_name"`
	// Launch is set until the cluster has first been up. It tells this launch from another that wants the same name, from
	// another state folder. Ensure then returns ErrNameTaken to all but one, and Terminate removes nothing of another's.
	Launch string `json:"-"`
}

// IsOtherLaunch reports whether an object that is tagged with a launch belongs to another than the one that is under way.
func (r Ref) IsOtherLaunch(launch string) bool {
	return r.Launch != "" && launch != "" && launch != r.Launch
}

// Spec is the cluster that Ensure must bring about.
type Spec struct {
	Ref     Ref
	Offer   Offer
	Request Request
	// Login opens a private registry for the request's image. It is never stored.
	Login *RegistryLogin
	// Record is opaque. The provider keeps it with the cluster, for Discover.
	Record []byte
	// Known are the nodes as they were last seen.
	Known []Node
	// Machines, if set, names the machine of a MachineLister that each node should go to if it can.
	Machines []string
	// Avoid names the machines of a MachineLister that no new node may go to.
	Avoid []string
	// Queued, if set, is to be called when the nodes start a long wait in a queue. They may then be left there with no client,
	// and ensured again later. So only a provider whose nodes give up by themselves if no agent comes may call it.
	Queued func()
	// KeepsPlace asks a Queuer to wait past its QueueTimeout, as the caller tries other places meanwhile.
	KeepsPlace bool
}

// RegistryLogin is the credentials of a container registry.
type RegistryLogin struct {
	Server   string
	Username string
	// Password is empty if the task only names the server, which is SkyPilot's way to ask for the cloud's own login.
	Password task.Secret
}

// HasPassword reports whether there is a login to send.
func (l *RegistryLogin) HasPassword() bool { return l != nil && l.Password != "" }

// Node is one machine or pod.
type Node struct {
	// Index is the node's place in the cluster; 0 is the head.
	Index int `json:"index"`
	// ID names the node to its provider. Instance changes when it is replaced.
	ID       string `json:"id"`
	Instance string `json:"instance"`
	// IP is where the other nodes reach it.
	IP string `json:"ip"`
	// Host is the machine under it, if that has another name.
	Host string `json:"host,omitempty"`
	// Devices are its accelerators, as CUDA_VISIBLE_DEVICES names them.
	Devices []string `json:"devices,omitempty"`
	// Problem says why the node is not running. It is empty if it is.
	Problem string `json:"problem,omitempty"`
	// Warning is something wrong with a node that runs all the same.
	Warning string `json:"ailment,omitempty"`
	// Dead means that it will not recover by itself.
	Dead bool `json:"dead,omitempty"`
	// Stopped means that it is off, or going off, and keeps its disk. It also has a Problem.
	Stopped bool `json:"stopped,omitempty"`
	// Login is the way into a machine of the node's own.
	Login Login `json:"login,omitzero"`
}

// Login is an account at an SSH server.
type Login struct {
	User string `json:"user"`
	Host string `json:"host"`
	Port int    `json:"port"`
	// Key is the server's, as it was at the first login. Only Ensure reports it.
	Key string `json:"key,omitempty"`
}

// Inventory is what exists of a cluster.
type Inventory struct {
	// Nodes is in order, and lacks those that are gone.
	Nodes []Node
	// Causes say what happened to nodes that are gone, as far as is known.
	Causes []string
	// Ended is set when no node is left, or all have stopped, and the provider knows why or when.
	Ended *wire.Ending
}
