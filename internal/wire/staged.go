package wire

// NotStaged is the code with which a node refuses to run a job while it lacks something that the other nodes were given.
const NotStaged Code = "not_staged"

// StagedKind is a kind of thing that a launch gives to every node.
type StagedKind string

// The kinds.
const (
	// StagedFiles is a workdir, a file mount or a bucket.
	StagedFiles    StagedKind = "files"
	StagedSetup    StagedKind = "setup"
	StagedShipping StagedKind = "shipping"
)

// Staged is one thing that a launch has given to every node.
type Staged struct {
	Kind StagedKind `json:"kind"`
	// Name is the destination of files, or the name of a setup's task.
	Name string `json:"name,omitempty"`
	// Digest identifies the text of a setup.
	Digest string `json:"digest,omitempty"`
	// Job is the one that ran a setup.
	Job int `json:"job,omitempty"`
}
