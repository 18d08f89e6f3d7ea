// Package listing gives clusters and jobs the keys that SkyPilot's users know. `-o json` prints them, and the Python SDK returns them.
package listing

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/task"
)

// orNull is a JSON value that is null when it is unknown.
func orNull[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

// LastEvent says why a cluster has its status.
func LastEvent(c *api.Cluster) string {
	if c.Reason == "" && c.IsUp() {
		return "all nodes are up"
	}
	return c.Reason
}

// DescribeResources gives the number and the size of a cluster's nodes, as in 2x(gpus=H100:8).
func DescribeResources(c *api.Cluster, full bool) string {
	offer := c.Offer
	var parts []string
	if offer.Accelerator.Count > 0 {
		parts = append(parts, "gpus="+offer.Accelerator.String())
	}
	if full || len(parts) == 0 {
		parts = append(parts, "cpus="+task.FormatNumber(offer.CPUs), "mem="+task.FormatNumber(offer.MemoryGB))
	}
	if full {
		if offer.HourlyCost > 0 && offer.InstanceType != "" {
			parts = append(parts, offer.InstanceType)
		}
		if image := c.Resources.Image.Container; image != "" {
			parts = append(parts, "image_id="+image)
		}
		if len(c.Resources.Ports) > 0 {
			parts = append(parts, fmt.Sprintf("ports=%v", c.Resources.Ports))
		}
	}
	spot := ""
	if offer.Spot {
		spot = "[spot]"
	}
	return fmt.Sprintf("%dx%s(%s)", c.NumNodes, spot, strings.Join(parts, ", "))
}

// LastPlaced is the latest attempt that had machines, or an empty one.
func LastPlaced(task *api.JobTask) api.JobAttempt {
	for _, a := range slices.Backward(task.Attempts) {
		if a.Placement != nil {
			return a
		}
	}
	return api.JobAttempt{Placement: &api.JobPlacement{}}
}

// ScheduleState is the nearest of SkyPilot's states of a job in its scheduler.
func ScheduleState(job *api.ManagedJob) string {
	launching := slices.ContainsFunc(job.Tasks, func(t api.JobTask) bool { return t.Status == "STARTING" || t.Status == "RECOVERING" })
	switch {
	case !job.Done.IsZero():
		return "DONE"
	case job.Status == api.ManagedPending && job.Tasks[0].Details != "" && !job.Held:
		return "ALIVE_BACKOFF"
	case job.Status == api.ManagedPending, job.Position > 0:
		return "WAITING"
	case launching:
		return "LAUNCHING"
	}
	return "ALIVE"
}
