package provider

import "github.com/aloft-run/aloft/internal/base/environ"

// ControllerHost is a provider on whose nodes aloft can launch more, with no user logged in.
type ControllerHost interface {
	// ControllerIdentity says as whom the controller of that name would act in a place, or why it could not act there.
	ControllerIdentity(place Place, cluster string, role Controller) (Identity, error)
}

// Controller marks a request as that of a controller. Only a ControllerHost is given one.
type Controller struct {
	// Durable has the provider replace the node by itself, and keep the agent's folder meanwhile.
	Durable bool `json:"durable,omitempty"`
}

// Identity is whom a controller acts as.
type Identity struct {
	// Note tells the user, with the plan.
	Note string
	// Vars make aloft on the node use it. They may hold a key.
	Vars environ.Vars
	// Files are what else it needs there, by their paths in its working folder and on this machine.
	Files map[string]string
}

// MemoryLimitVar is set on a controller's node to the bytes that it may use, if that is less than its machine has.
const MemoryLimitVar = "ALOFT_MEMORY_LIMIT"
