package wire

// Share is where a machine serves the agent's binary to the others of its cluster. `aloft-agent share DIR` reads
// one as a line of JSON, and then serves until its standard input ends.
type Share struct {
	// IP is empty to have the machine find its own address.
	IP string `json:"ip,omitempty"`
	// Port is tried first. Any free port serves if it is zero or taken.
	Port int `json:"port,omitempty"`
}

// Sharing starts the line with which `aloft-agent share` answers. The IP and the port follow.
const Sharing = "aloft-sharing"
