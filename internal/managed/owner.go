package managed

import (
	"fmt"
	"strings"

	"github.com/aloft-run/aloft/internal/store"
)

// Owner is the job, service or pool that a cluster was launched for.
type Owner struct {
	kind  kind
	label string
}

type kind int

const (
	job kind = iota
	service
	pool
)

// JobOwner owns the clusters of one task of a managed job.
func JobOwner(j *store.ManagedJob, task int) Owner {
	if len(j.Tasks) > 1 {
		return Owner{job, fmt.Sprintf("task %d of job %d", task, j.ID)}
	}
	return Owner{job, fmt.Sprintf("job %d", j.ID)}
}

// ServiceOwner owns the replicas of a service, or the workers of a pool.
func ServiceOwner(name string, isPool bool) Owner {
	if isPool {
		return Owner{pool, "pool " + name}
	}
	return Owner{service, "service " + name}
}

// ServiceOf returns the name of the service or pool that a cluster was launched for, if it is one's.
func ServiceOf(c *store.Cluster) (name string, ok bool) {
	kind, name, _ := strings.Cut(c.ManagedBy, " ")
	return name, kind == "service" || kind == "pool"
}

// String is what the records of the owner's clusters have in ManagedBy. Records of every release have these words.
func (o Owner) String() string { return o.label }
