package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/credentials/bundle"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/node"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// reconnectFor is how long a followed log waits for a lost head to come back.
const reconnectFor = 5 * time.Minute

func (m *Manager) jobSpec(c *store.Cluster, t *task.Task, resources task.Resources, gitCommit string) wire.JobSpec {
	numNodes := max(t.NumNodes, c.Offer.Hosts)
	spec := wire.JobSpec{
		Token: cmp.Or(m.RequestID, rand.Text()), Name: t.Name, User: m.Caller.Name, UserID: m.Caller.ID,
		Setup: t.Setup, Run: t.Run, Env: jobEnv(t), NumNodes: numNodes, MaxDuration: t.MaxDuration,
		Resources: fmt.Sprintf("%dx[CPU:0.5]", numNodes), GitCommit: gitCommit,
	}
	shown := t.ShownEnvs()
	for name, value := range spec.Env {
		if plain, isEnv := shown[name]; !isEnv || plain != value {
			spec.Secrets = append(spec.Secrets, name)
		}
	}
	slices.Sort(spec.Secrets)
	if wanted := resources.Accelerator; wanted.Count > 0 {
		if spec.TPU = accelerator.IsTPU(c.Offer.Accelerator.Name); spec.TPU {
			wanted.Count = c.Offer.Accelerator.Count // a process takes all the chips of its host
		}
		// A machine with a part of a GPU sees that part as a whole device.
		spec.Devices = min(wanted.Count/min(1, c.Offer.Accelerator.Count), math.Ceil(wanted.Count))
		spec.Resources = fmt.Sprintf("%dx[%s]", numNodes, task.Accelerator{Name: c.Offer.Accelerator.Name, Count: wanted.Count})
	}
	return spec
}

func (m *Manager) submit(
	ctx context.Context, c *store.Cluster, t *task.Task, resources task.Resources, gitCommit string,
) (*wire.Job, error) {
	spec := m.jobSpec(c, t, resources, gitCommit)
	var job wire.Job
	err := m.onHead(ctx, c, func(head node.Client) (err error) {
		job, err = head.Submit(ctx, spec)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("submitting the job: %w", err)
	}
	return &job, m.Store.RecordJob(context.WithoutCancel(ctx), c, job.ID, m.Command)
}

// jobEnv merges envs, secrets and the variables of the task's credentials. A secret beats an env of the same name.
func jobEnv(t *task.Task) map[string]string {
	env := make(map[string]string, len(t.Envs)+len(t.Secrets))
	maps.Copy(env, t.Envs)
	for name, secret := range t.Secrets {
		env[name] = string(secret)
	}
	bundle.AddVars(env)
	return env
}

// WithHead makes a repeatable call on a cluster's head, whatever state the cluster is recorded in.
func (m *Manager) WithHead(ctx context.Context, name string, call func(node.Client) error) error {
	c, err := m.Get(ctx, name)
	if err != nil {
		return err
	}
	return m.explain(ctx, c, m.onHead(ctx, c, call))
}

// Logs copies a job's log to w. A stream that is cut resumes at the byte where it stopped.
func (m *Manager) Logs(ctx context.Context, name string, req wire.ReadLogRequest, w io.Writer, events event.Sink) (wire.Job, error) {
	c, err := m.Get(ctx, name)
	if err != nil {
		return wire.Job{}, err
	}
	job := wire.Job{ID: req.ID}
	var lastSeen time.Time
	for told := false; ; {
		head, err := m.connect(ctx, c, 0)
		if err == nil {
			var final wire.Job
			if final, err = head.ReadLog(ctx, &req, w); err == nil {
				m.explainFailure(ctx, c, &final, events)
				return final, nil
			} else if !errors.Is(err, wire.ErrInterrupted) {
				return job, err
			}
			head.Drop()
			lastSeen, told = time.Now(), false
			continue
		}
		if m.wasTakenDown(ctx, c) {
			return job, takenDown(c)
		}
		if !isUnreachable(err) || time.Since(lastSeen) > reconnectFor || m.headIsGone(ctx, c) {
			return job, m.explain(ctx, c, err)
		}
		if !told {
			events.Warnf("Lost the connection to %s; trying for %s to resume the log.", name, reconnectFor)
			told = true
		}
		if err := wake.After(ctx, time.Second); err != nil {
			return job, err
		}
	}
}

// headIsGone reports whether the provider says that waiting for the head is pointless.
func (m *Manager) headIsGone(ctx context.Context, c *store.Cluster) bool {
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return true
	}
	inventory, err := p.Inspect(ctx, c.Ref())
	head, exists := findNode(inventory.Nodes, 0)
	return err == nil && (!exists || head.Dead || head.Stopped)
}

// explainFailure adds what only the provider knows, such as an eviction, to a job that lost a node.
func (m *Manager) explainFailure(ctx context.Context, c *store.Cluster, job *wire.Job, events event.Sink) {
	if !job.Disrupted {
		return
	}
	if now, err := m.Refresh(ctx, c, events); err == nil && now.Status != store.Up {
		events.Warnf("%v", notUp(now))
	}
}
