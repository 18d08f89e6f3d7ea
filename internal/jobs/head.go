package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// head is the Head of a real cluster. It holds little, as a running job keeps it for days.
type head struct {
	node.Client
	clusters Clusters
	attempt  AttemptSpec
}

// Dial implements Infra. The jobs of a pool share the connection to a worker.
func (c Clusters) Dial(ctx context.Context, o AttemptSpec) (Head, error) {
	found, err := c.record(ctx, o)
	if err != nil {
		return nil, err
	}
	m, err := c.Manager(ctx, o.Job, o.Task)
	if err != nil {
		return nil, err
	}
	if o.Job.Pool == "" {
		m.Connections = &cluster.Connections{Lean: true}
	}
	client, err := m.Head(ctx, found)
	return &head{client, c, o}, err
}

func (h *head) Close() {
	if h.attempt.Job.Pool == "" {
		h.Drop()
	}
}

func (h *head) Submit(ctx context.Context) (int, error) {
	o, id := h.attempt, h.attempt.ID()
	found, err := h.clusters.record(ctx, o)
	if err != nil {
		return 0, err
	}
	token := fmt.Sprintf("%s/%d", id.Series, id.Epoch)
	spec, err := h.describe(ctx, found)
	if _, isRefused := errors.AsType[*RefusedError](err); isRefused {
		return h.findSubmitted(ctx, token, err)
	} else if err != nil {
		return 0, err
	}
	spec.Token, spec.Attempt = token, id
	job, err := h.Client.Submit(ctx, spec)
	return job.ID, err
}

func (h *head) describe(ctx context.Context, found *store.Cluster) (wire.JobSpec, error) {
	o := h.attempt
	admitted, err := h.admit(ctx)
	if err != nil {
		return wire.JobSpec{}, err
	}
	m, l := admitted.Manager, admitted.Launch
	l.Task = withVariables(WithoutControllerFields(l.Task), o)
	l.Task.MaxDuration = remaining(o, l.Task.MaxDuration)
	if o.Job.Pool != "" {
		l.Task.Setup = ""
		l.OwnWorkdir = o.ownWorkdir()
	}
	spec, err := m.JobFor(ctx, found, l, o.Job.Pool != "")
	spec.FundedFor = o.fundedFor()
	spec.Workdir, spec.Artifacts = l.OwnWorkdir, artifactPatterns(admitted.Launch.Task, o)
	if r := admitted.Launch.Task.JobRecovery; r != nil {
		spec.HangTimeout = r.HangTimeout
	}
	if _, answered := errors.AsType[*wire.Error](err); answered { // as when the worker's disk is full
		err = refused(err)
	}
	return spec, err
}

// admit asks the admin policy only if this controller has not just provisioned the attempt. The owner's rights are always checked,
// as the cluster may have waited in a queue for days.
func (h *head) admit(ctx context.Context) (*Admitted, error) {
	o := h.attempt
	if o.TakeAdmitted != nil {
		if admitted := o.TakeAdmitted(); admitted != nil {
			return admitted, h.clusters.Authorise(ctx, o.Job, o.Task)
		}
	}
	return h.clusters.Admit(ctx, o.Job, o.Task)
}

// findSubmitted returns the refusal of a task, unless the attempt was started while it was still allowed.
func (h *head) findSubmitted(ctx context.Context, token string, refusal error) (int, error) {
	job, err := h.Client.Submit(ctx, wire.JobSpec{Token: token, Attempt: wire.Attempt{Series: token, Epoch: -1}})
	if wire.HasCode(err, wire.Superseded) {
		return 0, refusal
	}
	return job.ID, err
}

func (h *head) SetHosts(ctx context.Context, hosts []wire.Host) (shortfall string, _ error) {
	found, err := h.clusters.record(ctx, h.attempt)
	if err != nil {
		return "", err
	}
	m, err := h.clusters.Manager(ctx, h.attempt.Job, h.attempt.Task)
	if err != nil {
		return "", err
	}
	if err := m.AdmitPeers(ctx, found, hosts); err != nil {
		return "", err
	}
	return h.Client.SetHosts(ctx, hosts)
}

func (h *head) ReadLog(ctx context.Context, req wire.ReadLogRequest, w io.Writer) (wire.Job, error) {
	return h.Client.ReadLog(ctx, &req, w)
}

func (h *head) Revoke(ctx context.Context) error {
	req := wire.Revocation{Attempt: h.attempt.ID()}
	if p := h.attempt.Attempt.Preemption; p != nil {
		req.Grace = h.attempt.fundedGrace(p.Grace)
	}
	return h.Client.Revoke(ctx, req)
}

// remaining is how long an attempt may run.
func remaining(o AttemptSpec, limit time.Duration) time.Duration {
	if o.Deadline.IsZero() {
		return limit
	}
	return max(time.Until(o.Deadline), time.Millisecond)
}
