package wire

import (
	"strconv"
	"time"
)

// Boot is what `aloft-agent start DIR` reads, as one line of JSON, on its
// standard input. Only someone with the provider's own way in can send it.
type Boot struct {
	Cluster string `json:"cluster"`
	// Index is the node's place in the cluster; 0 is the head.
	Index int      `json:"index"`
	Keys  NodeKeys `json:"keys"`
	// Client is added to the keys that may connect.
	Client PublicKey `json:"client"`
	// Enrol keeps a started node as it is, its Keys too, and only adds Client.
	Enrol bool `json:"enrol,omitempty"`

	// The provider fills in the rest.

	// Digest identifies the agent's binary.
	Digest string `json:"digest"`
	// Home replaces the user's home folder. When empty, the agent uses the
	// user's own if it can write there, and a folder of its own otherwise.
	Home string `json:"home,omitempty"`
	// Cache is a folder for downloads that outlives the node, if its machine has one.
	Cache string `json:"cache,omitempty"`
	// Confined forbids syncing files to a place outside Home.
	Confined bool `json:"confined,omitempty"`
	// ListenHost is the address to listen on; empty means all.
	ListenHost string `json:"listen_host,omitempty"`
	// ListenPort is tried first. Any free port serves if it is zero or taken.
	ListenPort int `json:"listen_port,omitempty"`
	// Teardown removes this node, or the whole cluster, without the client.
	Teardown Recipe `json:"teardown,omitzero"`
}

// Booted is the line of JSON with which `aloft-agent start` answers.
type Booted struct {
	Port int      `json:"port"`
	Keys NodeKeys `json:"keys"`
}

// Recipe is how a node removes itself. The agent knows no provider, so it just
// follows the steps: the HTTP calls in order, then the command.
type Recipe struct {
	Calls []HTTPCall `json:"calls,omitempty"`
	// Command gets an Ending, as JSON, on its standard input.
	Command []string `json:"command,omitempty"`
}

// IsZero reports whether there are no steps.
func (r Recipe) IsZero() bool { return len(r.Calls) == 0 && len(r.Command) == 0 }

// HTTPCall is a request that succeeds with a 2xx status or 404.
type HTTPCall struct {
	Method string `json:"method"`
	// URL may name the node's environment variables as ${NAME}.
	URL string `json:"url"`
	// Body is JSON.
	Body string `json:"body,omitempty"`
	// TokenFile holds a bearer token. It is read at each attempt, as tokens rotate.
	TokenFile string `json:"token_file,omitempty"`
	CAFile    string `json:"ca_file,omitempty"`
}

// Ending says why and when a cluster went away.
type Ending struct {
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
}

// HostName is what ssh calls a cluster's node.
func HostName(cluster string, index int) string {
	if index == 0 {
		return cluster
	}
	return cluster + "-" + NodeName(index)
}

// NodeName is what logs and messages call the node at an index.
func NodeName(index int) string {
	if index == 0 {
		return "head"
	}
	return "worker" + strconv.Itoa(index)
}
