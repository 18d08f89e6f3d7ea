package wire

// Calls about the daemon, the one program that a node's agent keeps running.
const (
	// RunDaemon installs a daemon, in place of any that differs, and starts it if it is stopped.
	RunDaemon Method[Daemon, None] = "resident.set"
	// FindDaemon describes the daemon, or the folder in which one would run.
	FindDaemon Method[None, DaemonStatus] = "resident.find"
)

// DaemonIdleExit is the exit code of a daemon that has nothing to do. After any other code, the agent starts the daemon again.
const DaemonIdleExit = 75

// Daemon is a program that starts whenever the agent does. Its node is not idle while it runs.
type Daemon struct {
	// Command runs in DaemonStatus.Dir, with Env on top of the node's own environment.
	Command []string          `json:"command"`
	Env     map[string]string `json:"env,omitempty"`
	// Note is text that the agent keeps for a later caller of FindDaemon.
	Note string `json:"note,omitempty"`
}

// DaemonStatus is the result of FindDaemon.
type DaemonStatus struct {
	// Dir is a folder for the daemon's files, which lasts as long as the node's own files do.
	Dir string `json:"dir"`
	// Arch is the node's GOARCH.
	Arch string `json:"arch"`
	// Daemon has no Command until one is installed.
	Daemon Daemon `json:"resident"`
	// LogTail is the end of the daemon's output.
	LogTail string `json:"last_words,omitempty"`
}
