package wire

// Calls about the one program that a node keeps running.
const (
	// Reside makes a program the node's resident, in place of any that differs, and starts it if it rests.
	Reside Method[Resident, None] = "resident.set"
	// FindResident describes the resident, or the place for one.
	FindResident Method[None, Residence] = "resident.find"
)

// ResidentRests is the exit code of a resident that has nothing to do. After any other it is started again.
const ResidentRests = 75

// Resident is a program that starts whenever the agent does, and keeps its node from being idle.
type Resident struct {
	// Command runs in Residence.Dir, with Env on top of the node's own environment.
	Command []string          `json:"command"`
	Env     map[string]string `json:"env,omitempty"`
	// Note is for whoever finds the resident later.
	Note string `json:"note,omitempty"`
}

// Residence is the result of FindResident.
type Residence struct {
	// Dir is a folder for the resident's files, which lasts as long as the node's own.
	Dir string `json:"dir"`
	// Arch is the node's GOARCH.
	Arch string `json:"arch"`
	// Resident has no Command until one is set.
	Resident Resident `json:"resident"`
	// LastWords is the end of its output.
	LastWords string `json:"last_words,omitempty"`
}
