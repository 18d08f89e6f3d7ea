// Package hardware finds out what the machine it runs on has.
package hardware

import (
	"context"
	"errors"
	"os/exec"
	"runtime"
	"strings"
	"time"
)

const probeTimeout = 20 * time.Second

// Machine is a machine's CPUs, memory and GPUs.
type Machine struct {
	CPUs     int     `json:"cpus"`
	MemoryGB float64 `json:"memory_gb"`
	GPUs     []GPU   `json:"gpus,omitempty"`
	// GPUProblem is set if nvidia-smi is there but fails.
	GPUProblem string `json:"gpu_problem,omitempty"`
}

// GPU is one device.
type GPU struct {
	// ID is its index, as CUDA_VISIBLE_DEVICES takes it.
	ID      string `json:"id"`
	Product string `json:"product"`
	// UsedBy names a program that is working on it, if one is.
	UsedBy string `json:"used_by,omitempty"`
}

// Probe describes this machine.
func Probe(ctx context.Context) Machine {
	machine := Machine{CPUs: runtime.NumCPU(), MemoryGB: float64(MemoryBytes()) / (1 << 30)}
	tool, err := exec.LookPath("nvidia-smi")
	if err != nil {
		return machine
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	out, err := ask(ctx, tool, "--query-gpu=index,name", "--format=csv,noheader")
	if err != nil {
		said, _, _ := strings.Cut(strings.TrimSpace(out), "\n")
		machine.GPUProblem = strings.TrimSpace("nvidia-smi failed (" + err.Error() + ") " + said)
		return machine
	}
	for line := range strings.Lines(out) {
		if id, product, ok := strings.Cut(line, ","); ok {
			machine.GPUs = append(machine.GPUs, GPU{ID: strings.TrimSpace(id), Product: strings.TrimSpace(product)})
		}
	}
	markUsed(ctx, tool, machine.GPUs)
	return machine
}

// ask returns what nvidia-smi prints. One that is stuck in the driver survives SIGKILL, so it is waited for only until ctx ends.
func ask(ctx context.Context, tool string, args ...string) (string, error) {
	var out []byte
	ended := make(chan error, 1)
	go func() {
		var err error
		out, err = exec.CommandContext(ctx, tool, args...).Output()
		ended <- err
	}()
	select {
	case err := <-ended:
		return string(out), err
	case <-ctx.Done():
		return "", errors.New("it hangs")
	}
}
