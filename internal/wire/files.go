package wire

// Calls that move files. Their streams speak the protocol of package filesync.
const (
	// Push receives files on a node.
	Push Method[PushRequest, PushResult] = "files.push"
	// Pull sends a node's files to the caller.
	Pull Method[PullRequest, None] = "files.pull"
	// PullMatching is Pull with a Pattern. An earlier agent would send the whole folder for that, and so must not know the call.
	PullMatching Method[PullRequest, None] = "files.pull-matching"
)

// PushRequest is the request of Push.
type PushRequest struct {
	// Destination is absolute, starts with ~/, or is relative to ~/sky_workdir.
	Destination string `json:"destination"`
	// Name is added to a Destination that is an existing folder or ends in a slash.
	Name string `json:"name,omitempty"`
	// FanOut makes the head pass the same files on to every worker.
	FanOut bool `json:"fan_out,omitempty"`
	// Staged means that every node gets these files, so one that replaces a lost node must get them too.
	Staged bool `json:"staged,omitempty"`
	// Workdir, if set, names the folder of one job of a pool. The files go there, and not to Destination.
	Workdir string `json:"workdir,omitempty"`
	// Repository is the address of the git repository that the files are a checkout of.
	// What an earlier checkout brought and this one lacks is then deleted.
	Repository string `json:"repository,omitempty"`
}

// PushResult is the result of Push.
type PushResult struct {
	Warnings []string `json:"warnings,omitempty"`
}

// PullRequest is the request of Pull.
type PullRequest struct {
	// Source is written as a PushRequest's Destination is.
	Source string `json:"source"`
	// Pattern, if set, picks what to send of the folder at Source.
	Pattern string `json:"pattern,omitempty"`
}
