package wire

import (
	"encoding/json"
	"net/netip"
	"time"

	"github.com/aloft-run/aloft/internal/hardware"
	"github.com/aloft-run/aloft/internal/hardware/claims"
)

// HostCall is a subcommand of the agent that a provider runs over a host's own
// sshd. It reads a Req and writes a HostReply[Res], one line of JSON each.
type HostCall[Req, Res any] string

// The calls on a host. Each can be repeated, and interrupted at any point.
const (
	// SurveyHost also restarts any node that should be running and is not.
	SurveyHost HostCall[SurveyRequest, Survey] = "host-survey"
	// ClaimHost makes a node, with its GPUs and container, or completes one.
	ClaimHost   HostCall[NodeOrder, HostedNode] = "host-claim"
	StartOnHost HostCall[HostedBoot, Booted]    = "host-start"
	// AdmitOnHost lets the other clusters of a job group through a node's firewall, in the place of those admitted before.
	AdmitOnHost HostCall[AllowPeersRequest, None] = "host-admit"
	// ReleaseHost removes a node and all trace of it.
	ReleaseHost HostCall[ReleaseRequest, None] = "host-release"
	// VacateHost leaves only the agent on a host that has no nodes.
	VacateHost HostCall[None, None] = "host-vacate"
)

// HostReply is the outcome of a HostCall.
type HostReply[Res any] struct {
	Result  Res          `json:"result"`
	Failure *HostFailure `json:"failure,omitempty"`
}

// HostFailure is an error that the agent on a host reports.
type HostFailure struct {
	Message string `json:"message"`
	// Declined means that the host has no room for the node, and holds nothing of it.
	Declined bool `json:"declined,omitempty"`
	// Taken means that the host has a node of that name from another launch.
	Taken bool `json:"taken,omitempty"`
	// OfRequest means that no other host would do better.
	OfRequest bool `json:"of_request,omitempty"`
}

func (f *HostFailure) Error() string { return f.Message }

// SurveyRequest asks for the parts of a Survey that take time.
type SurveyRequest struct {
	Hardware bool `json:"hardware,omitempty"`
	Docker   bool `json:"docker,omitempty"`
}

// Survey describes a host, and the nodes that one login has on it.
type Survey struct {
	// ID is the same for every address and login of one running machine.
	ID      string           `json:"id"`
	Machine hardware.Machine `json:"machine,omitzero"`
	// Claims are those of every login.
	Claims []claims.Claim `json:"claims,omitempty"`
	// DockerProblem says why the login cannot run containers, and names the fix.
	DockerProblem string `json:"docker_problem,omitempty"`
	// Reboots means that nodes come back by themselves after the host restarts.
	Reboots bool         `json:"reboots,omitempty"`
	Nodes   []HostedNode `json:"nodes,omitempty"`
	// Ended holds, by name, the nodes that have removed themselves.
	Ended map[string]Ending `json:"ended,omitempty"`
}

// NodeOrder describes a node to make on a host.
type NodeOrder struct {
	// Name is its cluster's. A cluster has at most one node on a host.
	Name  string `json:"name"`
	Index int    `json:"index"`
	// Instance is chosen by the client, so that it can cancel an order that is still on its way.
	Instance string `json:"instance"`
	// Launch, if set, refuses a node of that name which another launch has made.
	Launch string `json:"launch,omitempty"`
	// Holder is what other clients are told about who has the GPUs.
	Holder string `json:"holder"`
	// Tags is kept for the provider.
	Tags     json.RawMessage `json:"tags"`
	GPUType  string          `json:"gpu_type,omitempty"`
	GPUCount int             `json:"gpu_count,omitempty"`
	// Whole means that the node has the host to itself: the login's home folder, every device, and sudo.
	Whole bool `json:"whole,omitempty"`
	// FUSE means that the node will mount buckets, for which a container needs privileges.
	FUSE bool `json:"fuse,omitempty"`
	// Firewall, for a node that is Whole, closes the host to all else.
	Firewall *Firewall `json:"firewall,omitempty"`
	// Folders are absolute paths that the node must be able to write in.
	Folders    []string `json:"folders,omitempty"`
	Image      string   `json:"image,omitempty"`
	RunOptions []string `json:"run_options,omitempty"`
	// Login is never stored.
	Login *RegistryAuth `json:"login,omitempty"`
}

// Firewall is who may connect to a host, besides anyone to its SSH server.
type Firewall struct {
	// Ports are ranges of TCP ports, each its first and its last, that are open to all.
	Ports [][2]int `json:"ports,omitempty"`
	// Peers may connect to any port.
	Peers []netip.Addr `json:"peers,omitempty"`
}

// AllowPeersRequest is the request of AdmitOnHost.
type AllowPeersRequest struct {
	Name  string       `json:"name"`
	Peers []netip.Addr `json:"peers"`
}

// RegistryAuth opens a container registry.
type RegistryAuth struct {
	Server   string `json:"server"`
	Username string `json:"username"`
	Password string `json:"password"`
}

// HostedNode is a node on a host.
type HostedNode struct {
	Name     string          `json:"name"`
	Index    int             `json:"index"`
	Holder   string          `json:"holder"`
	Tags     json.RawMessage `json:"tags"`
	Instance string          `json:"instance"`
	Created  time.Time       `json:"created"`
	IP       string          `json:"ip"`
	// Launch is the NodeOrder.Launch that made it.
	Launch string `json:"launch,omitempty"`
	// Port is zero until the agent has been started.
	Port int `json:"port,omitempty"`
	// GPUs are numbered as on the host.
	GPUs  []string `json:"gpus,omitempty"`
	Image string   `json:"image,omitempty"`
	// RunOptions are those that its container was made with.
	RunOptions []string `json:"run_options,omitempty"`
	// Problem says why the node is not running.
	Problem string `json:"problem,omitempty"`
}

// HostedBoot is the Boot of the node of that name.
type HostedBoot struct {
	Name string `json:"name"`
	Boot Boot   `json:"boot"`
}

// ReleaseRequest names a node to remove.
type ReleaseRequest struct {
	Name string `json:"name"`
	// Instance, if there is no such node, is a NodeOrder to refuse should it yet arrive.
	Instance string `json:"instance,omitempty"`
	// Launch, if set, spares a node of that name which another launch has made.
	Launch string `json:"launch,omitempty"`
}
