package driver

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
)

const (
	// installTimeout allows for a driver that is compiled as its machine first boots.
	installTimeout = 20 * time.Minute
	// bootTime is how long a machine may take to start the services that load or install its driver.
	bootTime   = 3 * time.Minute
	checkEvery = time.Second
)

// Need is the GPUs that a node should have.
type Need struct {
	Count int
	// Maker is NVIDIA, AMD, or empty if it is not known.
	Maker string
	// InPod means that a scheduler has handed the GPUs out. With MIG or time-slicing, several of those are one device.
	InPod bool
}

// Check returns how many GPUs answer, or why they are not enough. It waits for a driver that is being installed.
func (s System) Check(ctx context.Context, need Need) (working int, err error) {
	for deadline := time.Now().Add(installTimeout); ; {
		// Asked first, so that an installer which ends during the test is not missed.
		mayChange := !need.InPod && s.isInstalling()
		count, err := s.Count(ctx, need.Maker)
		want := need.Count
		if need.InPod {
			want = min(want, count.Given)
		}
		if err == nil && count.Working < want {
			err = fmt.Errorf("only %d of its %d GPUs answer", count.Working, want)
		}
		if err == nil || !mayChange || time.Now().After(deadline) || wake.After(ctx, checkEvery) != nil {
			return count.Working, err
		}
	}
}

// isInstalling reports whether the machine has only just booted, or runs a program that may be installing a driver.
func (s System) isInstalling() bool {
	var uptime float64
	text, _ := os.ReadFile(s.Root + "/proc/uptime")
	if _, err := fmt.Sscan(string(text), &uptime); err == nil && uptime < bootTime.Seconds() {
		return true
	}
	// The kernel cuts a name to 15 bytes.
	installers := []string{
		"nvidia-installe", "amdgpu-install", "ubuntu-drivers", "install-driver.", "cos-gpu-install", "dkms", "cloud-init", "google_metadata",
	}
	return slices.ContainsFunc(s.glob("/proc/[0-9]*/comm"), func(path string) bool {
		name, _ := os.ReadFile(path)
		return slices.Contains(installers, strings.TrimSpace(string(name)))
	})
}
