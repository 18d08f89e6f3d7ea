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

	// FirstTimer is in force until the node is first given a policy, so that a launch which is killed before that leaves no machine running.
	FirstTimer *Autodown `json:"first_timer,omitempty"`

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
	// Pod means that the node is a container of a scheduler's, which may share GPUs out and which collects the container's output.
	Pod bool `json:"pod,omitempty"`
	// FUSEHelper means that a privileged helper may be there to mount buckets.
	FUSEHelper bool `json:"fuse_helper,omitempty"`
	// ListenHost is the address to listen on; empty means all.
	ListenHost string `json:"listen_host,omitempty"`
	// ListenPort is tried first. Any free port serves if it is zero or taken.
	ListenPort int `json:"listen_port,omitempty"`
	// Teardown removes this node, or the whole cluster, without the client.
	Teardown Recipe `json:"teardown,omitzero"`
	// PowerOffProblem says why Teardown's command could not turn the machine off.
	PowerOffProblem string `json:"power_off_problem,omitempty"`
	// Notice is where a spot machine learns that it is about to be taken away.
	Notice *PreemptionProbe `json:"notice,omitempty"`
}

// Booted is the line of JSON with which `aloft-agent start` answers.
type Booted struct {
	Port int      `json:"port"`
	Keys NodeKeys `json:"keys"`
}

// Recipe is the steps by which a node removes itself. The agent knows no provider, so it only
// follows them: the HTTP calls in order, then the command.
type Recipe struct {
	Calls []HTTPCall `json:"calls,omitempty"`
	// Command gets an Ending, as JSON, on its standard input.
	Command []string `json:"command,omitempty"`
	// PowerOff comes last, and turns off the machine under a node that has it to itself.
	PowerOff bool `json:"power_off,omitempty"`
	// OrPowerOff means that turning the machine off stops its bill, and so is what to do if Calls keep failing.
	OrPowerOff bool `json:"or_power_off,omitempty"`
	// Proof is made by the node whenever autodown is set.
	Proof *Proof `json:"proof,omitempty"`
}

// Proof is a call that changes nothing, and that needs the route, the certificates and the credentials of a recipe's calls.
type Proof struct {
	// Call must answer with a 2xx status, and its reply must contain Says.
	Call HTTPCall `json:"call"`
	Says string   `json:"says,omitempty"`
	// GrantDelay is how long the call may still be refused after the right to make it was granted.
	GrantDelay time.Duration `json:"grant_delay,omitempty"`
	// OfReport means that it proves Autodown.Report instead. A head that fails it is armed without that, and says so in PolicyResult.
	OfReport bool `json:"of_report,omitempty"`
	// Advice names the fix for a refusal.
	Advice string `json:"advice,omitempty"`
}

// ProofTimeout bounds the proofs of a whole cluster, and so any GrantDelay.
const ProofTimeout = 12 * time.Minute

// ProveRecipe has a worker prove its recipe under a policy. It returns why the worker could not end itself, or "".
const ProveRecipe Method[Policy, string] = "policy.prove"

// IsZero reports whether there are no steps.
func (r Recipe) IsZero() bool { return len(r.Calls) == 0 && len(r.Command) == 0 && !r.PowerOff }

// HTTPCall is a request that succeeds with a 2xx status or 404.
type HTTPCall struct {
	Method string `json:"method"`
	// URL may name the node's environment variables as ${NAME}.
	URL string `json:"url"`
	// Body is JSON, unless Headers say otherwise.
	Body    string            `json:"body,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	// TokenFrom is a call that is made first. Its reply is JSON with an access_token, which is sent
	// as a bearer token. With TokenHeader, the whole reply is sent in that header instead.
	TokenFrom   *HTTPCall `json:"token_from,omitempty"`
	TokenHeader string    `json:"token_header,omitempty"`
	// TokenFile holds a bearer token. It is read at each attempt, as tokens rotate.
	TokenFile string `json:"token_file,omitempty"`
	CAFile    string `json:"ca_file,omitempty"`
	// TokenVar is a variable of the node's environment that holds a bearer token.
	TokenVar string `json:"token_var,omitempty"`
	// SignV4 has the call signed with the role of the node's machine. Its URL must have no query.
	SignV4 *SignV4 `json:"sign_v4,omitempty"`
}

// SignV4 is what AWS's Signature Version 4 needs.
type SignV4 struct {
	// Metadata is the URL of the server that lends the machine its key.
	Metadata string `json:"metadata"`
	Region   string `json:"region"`
	Service  string `json:"service"`
}

// PreemptionProbe is a call that is polled. A successful reply that contains Says is the notice.
type PreemptionProbe struct {
	Call HTTPCall `json:"call"`
	Says string   `json:"says"`
}

// Ending says why and when a cluster went away, or stopped.
type Ending struct {
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
	// Stop means that the nodes keep their disks.
	Stop bool `json:"stop,omitempty"`
	// Outcome is that of the managed job which the cluster ran.
	Outcome *Outcome `json:"outcome,omitempty"`
	// PowerOff asks a Boot.Teardown command for Recipe.PowerOff.
	PowerOff bool `json:"power_off,omitempty"`
}

// OutcomeFile is in the folder of a head that has been sent SIGTERM. It has the Outcome of the managed jobs that had succeeded there.
const OutcomeFile = "outcome.json"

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
