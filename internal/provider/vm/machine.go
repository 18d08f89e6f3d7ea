package vm

import (
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
)

// State is where a machine is in its life.
type State int

// The states. Any that a cloud reports and that is not known is Pending, never Gone.
const (
	Pending State = iota
	Running
	Stopping
	Stopped
	// Failed may still have its disk, and may still be billed.
	Failed
	// Dead has lost its disk, but is there until it is deleted.
	Dead
	Deleting
	// Gone is a machine that the cloud still remembers. List may as well leave it out.
	Gone
)

// Machine is a machine as its cloud lists it.
type Machine struct {
	ID, Name string
	State    State
	// Detail is the cloud's own word for the state, or for its cause. Since is when it began, if that is known.
	Detail string
	Since  time.Time
	// Fault is why a create or a start failed after it was accepted, as a *provider.Error.
	Fault error
	// Preempted means that the cloud says that it took the machine away.
	Preempted bool
	// Billed means that it is Stopped in a way that Stopper.Stop would make cheaper.
	Billed bool
	// Held means that the cloud will not delete it until its state has changed.
	Held bool
	// Launch is its LaunchLabel, on a cloud that has labels.
	Launch string
	// Disk changes when the machine loses its disk and keeps its ID, as a container can. It is then a new node.
	Disk string
	// Principal is the identity with which it can call the cloud, if it has one.
	Principal string
	// Hosts has one entry, but for a machine that spans several, as a TPU slice does.
	Hosts []Host

	// These serve discovery, and are filled in as far as they are known.
	Region, Zone, InstanceType string
	// Within is the Scope that CheckOffer would give its offer.
	Within  string
	Spot    bool
	Created time.Time
}

// Host is the addresses of a machine. Any may be empty while it boots.
type Host struct {
	PublicIP, PrivateIP string
	// Port and User are empty for 22 and Facts.User.
	Port int
	User string
	// Forwarded maps a port to the public one that leads to it, where they differ.
	Forwarded map[int]int
}

const namePrefix = "aloft-"

// Label names what a cluster's machines share. It is a DNS label of at most 48 characters.
func Label(ref provider.Ref) string { return namePrefix + ref.CloudName }

// MachineName names the machine at an index.
func MachineName(ref provider.Ref, index int) string { return Label(ref) + "-" + strconv.Itoa(index) }

// ParseName undoes MachineName.
func ParseName(name string) (cloudName string, index int, ok bool) {
	rest, ours := strings.CutPrefix(name, namePrefix)
	cut := strings.LastIndexByte(rest, '-')
	if !ours || cut < 1 {
		return "", 0, false
	}
	index, err := strconv.Atoi(rest[cut+1:])
	return rest[:cut], index, err == nil && strconv.Itoa(index) == rest[cut+1:]
}
