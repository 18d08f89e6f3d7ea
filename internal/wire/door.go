package wire

// A rented container has no sshd, so the agent runs a small one, the door, through which a provider runs its scripts.
const (
	// DoorPort is high, as the container's user may not be root.
	DoorPort = 28022
	// DoorKeyFile is in the agent's folder. It holds the one key that the door lets in, as a line of authorized_keys.
	DoorKeyFile = "door.pub"
)
