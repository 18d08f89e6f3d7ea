package serve

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

func (r *replica) provision(ctx context.Context) {
	jobID, err := r.launchCluster(ctx)
	switch _, isFault := errors.AsType[*faultError](err); {
	case err == nil:
		r.update(ctx, func(record *store.Replica) { record.JobID, record.Started = jobID, time.Now() })
		r.setStatus(ctx, store.ReplicaStarting, "")
	case ctx.Err() != nil:
	case isFault:
		r.setStatus(ctx, store.ReplicaFailed, err.Error())
	default:
		r.setStatus(ctx, store.ReplicaFailedProvision, err.Error())
	}
}

func (r *replica) launchCluster(ctx context.Context) (jobID int, _ error) {
	clusters, err := r.open(ctx, ToLaunch)
	if err != nil {
		return 0, err
	}
	record, v := r.currentRecord(), r.currentVersion()
	t := v.ReplicaTask(record.Spot)
	t.Envs = environ.Vars(t.Envs).With(map[string]string{"SKYPILOT_SERVE_REPLICA_ID": strconv.Itoa(record.ID)})
	l := cluster.Launch{Name: record.Cluster, Task: t, GitCommit: v.GitCommit}
	if l.Choices, err = clusters.Choices(ctx, t); err != nil {
		return 0, err
	}
	r.update(ctx, func(record *store.Replica) {
		if record.Spot && v.Task.Service.Replicas.SpotPlacer != "" {
			l.Choices = r.zones.order(l.Choices, r.spotZones())
		}
		record.Offer, record.NumNodes = l.Choices[0].Offer, t.NumNodes
	})
	made, err := clusters.Provision(ctx, l, v.orphanMinutes(), nil)
	if err != nil {
		return 0, err
	}
	r.noteMissingTimer(ctx, made.TimerErr)
	if err := r.recordPlacement(ctx, clusters, made.Cluster, t); err != nil {
		return 0, err
	}
	job, err := clusters.Submit(ctx, made.Cluster, l)
	if job != nil {
		jobID = job.ID
	}
	return jobID, err
}

// setAdoptedTimer gives a replica that an earlier controller left without a timer its way to end.
func (r *replica) setAdoptedTimer(ctx context.Context) {
	clusters, err := r.route.open(ctx)
	if err == nil {
		err = clusters.EnsureOrphanTimer(ctx, r.currentRecord().Cluster, r.currentVersion().orphanMinutes())
	}
	r.noteMissingTimer(ctx, err)
}

// noteMissingTimer only reports, since refusing would rule services out wherever nodes cannot be given the right to end themselves.
func (r *replica) noteMissingTimer(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil && !errors.Is(err, cluster.ErrOutcomeNotKept) {
		r.log.printf(ctx, "%s would outlast a controller that is gone for good: %v", r.title(), err)
	}
}

// hold tells the replica, until ctx ends, that it still has a controller.
func (r *replica) hold(ctx context.Context) {
	const againAfter = 5 * time.Second
	for ctx.Err() == nil {
		if clusters, err := r.route.open(ctx); err == nil {
			_ = clusters.Hold(ctx, r.currentRecord().Cluster) // the probes report a replica that does not answer
		}
		_ = wake.After(ctx, againAfter)
	}
}

// spotZones counts the spot replicas in each zone. The caller holds the lock.
func (rc *reconciler) spotZones() map[provider.Place]int {
	used := map[provider.Place]int{}
	for _, other := range rc.replicas {
		if other.record.Spot && !other.record.Status.Ended() {
			used[zoneOf(other.record.Offer)]++
		}
	}
	return used
}

// recordPlacement notes where the cluster came up, and gives the task its port.
func (r *replica) recordPlacement(ctx context.Context, clusters Clusters, c *store.Cluster, t *task.Task) (err error) {
	head, port, machine := c.Nodes[0], r.currentVersion().port(), ""
	if port != 0 && head.Login == (provider.Login{}) { // only a cloud's machine is sure to be the replica's alone
		machine = fmt.Sprint(c.Offer.Provider, " ", c.Offer.Region, " ", head.IP)
		port, err = r.ports.claim(ctx, machine, t, port, func(port int) (bool, error) { return clusters.ClaimPort(ctx, c.Name, port) })
		if err != nil {
			return err
		}
	}
	r.update(ctx, func(record *store.Replica) {
		record.Machine = machine
		if port != 0 {
			record.Address = net.JoinHostPort(head.IP, strconv.Itoa(port))
		}
		// The plan's name for a zone is kept, which is what later plans are compared with.
		record.NumNodes = c.Request.NumNodes
		if record.Offer.Region != c.Offer.Region || record.Offer.HourlyCost != c.Offer.HourlyCost || !record.Spot {
			record.Offer = c.Offer
		}
	})
	if port != 0 {
		t.Envs = environ.Vars(t.Envs).With(map[string]string{portVariable: strconv.Itoa(port)})
	}
	return nil
}
