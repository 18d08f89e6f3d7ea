package wire

import "time"

// CheckGPUs has the head and its workers test that their GPUs answer. It returns the faults, in the order of the nodes.
const CheckGPUs Method[None, []GPUFault] = "gpus.check"

// CheckGPUsTimeout allows for a driver that is still being installed.
const CheckGPUsTimeout = 25 * time.Minute

// NoGPU is the code with which a node refuses to run a job whose GPUs do not answer.
const NoGPU Code = "no_gpu"

// GPUs is what each node of a cluster should have. It is zero if they have no GPUs, or have devices that cannot be tested.
type GPUs struct {
	Count int `json:"count"`
	// Maker is "nvidia", "amd", or empty if it is not known.
	Maker string `json:"maker,omitempty"`
}

// GPUFault says why a node's GPUs cannot be used.
type GPUFault struct {
	Node    int    `json:"node"`
	Problem string `json:"problem"`
	// NoDriver means that a part of the driver is missing, and so that the hardware may be sound.
	NoDriver bool `json:"no_driver,omitempty"`
	// Damaged means that the driver itself says that the hardware is at fault.
	Damaged bool `json:"damaged,omitempty"`
}
