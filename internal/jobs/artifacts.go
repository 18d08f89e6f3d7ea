package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/aloft-run/aloft/internal/artifacts"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// collectWithin bounds the copying of one task's artifacts, for which its machines are still paid.
	collectWithin = 30 * time.Minute
	// maxCollecting bounds the tasks whose artifacts are copied at once, each of which takes about 10 MB of memory.
	maxCollecting = 64
	// ArtifactsWait is how long a cluster waits for an absent controller, if giving up its machines would lose its job's artifacts.
	ArtifactsWait = 12 * time.Hour

	// The most that is kept of one task, unless the server's config says.
	teamMaxArtifacts       = 2 << 30
	singleUserMaxArtifacts = 20 << 30
	// userQuotaFactor is how many tasks of the largest size one member of a team may keep.
	userQuotaFactor = 50
)

// ClusterResults is the Results of real clusters.
type ClusterResults struct {
	clusters Clusters
	// server has the server's own settings, which a job's config cannot change.
	server     *auth.Hosting
	collecting chan struct{}
}

// NewResults returns the Results of a controller whose Infra is clusters.
func NewResults(clusters Clusters, server *auth.Hosting) ClusterResults {
	return ClusterResults{clusters, server, make(chan struct{}, maxCollecting)}
}

// lingerFor says when a task's cluster must wait for its controller for longer than usual. The task's own autostop decides for artifacts.
func lingerFor(t *task.Task) cluster.Linger {
	linger := cluster.Linger{AfterFailure: t.KeepFailed}
	if len(t.Artifacts) > 0 && t.Autostop == nil {
		linger.ForFiles = ArtifactsWait
	}
	return linger
}

// artifactPatterns returns a task's artifacts, with the attempt's variables filled in.
func artifactPatterns(t *task.Task, o AttemptSpec) []string {
	return withVariables(t, o).ArtifactPatterns()
}

// ownWorkdir names the attempt's folder on a pool's worker, which other jobs share. It is empty for any other job.
func (o AttemptSpec) ownWorkdir() string {
	if o.Job.Pool == "" {
		return ""
	}
	return fmt.Sprintf("%d-%d", o.Job.ID, o.Attempt.Number)
}

func (r ClusterResults) artifactLimits(isTeam bool) artifacts.Limits {
	set := int64(r.server.Config().Server.MaxArtifactsMB) << 20
	if !isTeam {
		return artifacts.Limits{PerTask: cmp.Or(set, singleUserMaxArtifacts), Key: config.MaxArtifactsKey}
	}
	perTask := cmp.Or(set, teamMaxArtifacts)
	return artifacts.Limits{PerTask: perTask, PerUser: userQuotaFactor * perTask, Key: config.MaxArtifactsKey}
}

// CollectArtifacts implements Results.
func (r ClusterResults) CollectArtifacts(ctx context.Context, o AttemptSpec) (store.JobArtifacts, error) {
	copying, cancel := context.WithTimeoutCause(ctx, collectWithin, fmt.Errorf("the copy was stopped after %s", collectWithin))
	defer cancel()
	t, m, record, err := r.open(copying, o)
	if err != nil {
		return store.JobArtifacts{}, err
	}
	defer m.Connections.Close()
	defer m.Hold(copying, record)()
	if err := wake.Acquire(copying, r.collecting); err != nil {
		return store.JobArtifacts{}, err
	}
	defer func() { <-r.collecting }()

	// The store is written under ctx, so that what has arrived is kept when the time is up.
	req := wire.ArtifactsRequest{Patterns: artifactPatterns(t, o), Workdir: o.ownWorkdir()}
	collection, err := artifacts.NewCollection(ctx, m.Store, o.Job, req, r.artifactLimits(m.Env.Team))
	if err != nil {
		return store.JobArtifacts{}, err
	}
	defer collection.Close(ctx)
	for index := range record.Nodes {
		err := patiently().Do(copying, func(int) error {
			return r.retryUnlessLost(copying, o, index, collection.AddNode(ctx, index, askNode(copying, m, wire.HostName(record.Name, index))))
		})
		if err != nil {
			collection.LeaveOut(fmt.Sprintf("files of the %s may be missing: %v", wire.NodeName(index), err))
		}
	}
	return collection.Save(ctx, o.Task)
}

// patiently outlasts a restart of an agent or of the database, or a short cut in the network.
func patiently() retry.Policy {
	return retry.Policy{Pause: time.Second, Growth: 2, MaxPause: 30 * time.Second, Attempts: 9}
}

// open returns an attempt's task and cluster, and a manager with connections of its own that the caller must close.
func (r ClusterResults) open(ctx context.Context, o AttemptSpec) (t *task.Task, m *cluster.Manager, record *store.Cluster, err error) {
	err = patiently().Do(ctx, func(int) (err error) {
		if t, err = r.clusters.Task(ctx, o.Job, o.Task); err == nil {
			m, err = r.clusters.Manager(ctx, o.Job, o.Task)
		}
		_, isRefused := errors.AsType[*RefusedError](err)
		return retry.If(!isRefused, err)
	})
	if err != nil {
		return nil, nil, nil, err
	}
	record, err = r.clusters.record(ctx, o)
	return t, ownClusters(m, o).Manager, record, err
}

func askNode(ctx context.Context, m *cluster.Manager, host string) artifacts.Node {
	return func(req wire.ArtifactsRequest, read func(io.Reader) error) (wire.ArtifactsResult, error) {
		client, err := m.Connect(ctx, host)
		if err != nil {
			return wire.ArtifactsResult{}, err
		}
		return wire.SendArtifacts.Stream(ctx, client.Conn, req, func(stream io.ReadWriter) error { return read(stream) })
	}
}

// retryUnlessLost asks for another try at a node, unless that is of no use. Asking the provider also starts machines that have stopped.
func (r ClusterResults) retryUnlessLost(ctx context.Context, o AttemptSpec, index int, failure error) error {
	if failure == nil || ctx.Err() != nil {
		return failure
	} else if wire.HasCode(failure, wire.Unsupported) {
		return errors.New("an earlier aloft put its agent there; if it is a pool's worker, apply the pool again to replace it")
	}
	if loss, _ := r.clusters.FindLoss(ctx, o); loss != nil && (loss.HeadGone || index > 0) {
		return fmt.Errorf("its machines went before they could be copied (%s)", loss.Cause)
	}
	return retry.Again(failure)
}

// ReleaseAt implements Results.
func (r ClusterResults) ReleaseAt(ctx context.Context, o AttemptSpec, at time.Time) error {
	_, m, record, err := r.open(ctx, o)
	if err != nil {
		return err
	}
	defer m.Connections.Close()
	if err := m.ReleaseAt(ctx, record, at); !errors.Is(err, cluster.ErrOutcomeNotKept) { // the job's record has the outcome
		return err
	}
	return nil
}
