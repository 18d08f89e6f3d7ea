package agent

import (
	"context"
	"io"
	"math"
	"path/filepath"

	"github.com/aloft-run/aloft/internal/agent/mounts"
	"github.com/aloft-run/aloft/internal/agent/peers"
	"github.com/aloft-run/aloft/internal/agent/proc"
	"github.com/aloft-run/aloft/internal/agent/queue"
	"github.com/aloft-run/aloft/internal/wire"
)

func (n *node) runner(index int) queue.Runner {
	if index == 0 {
		return ownRunner{n.procs, n}
	}
	return workerRunner{peers.Runner{Pool: n.workers, Index: index}, n.mounts}
}

// ownRunner runs scripts on this node, which is always in reach.
type ownRunner struct {
	*proc.Table
	node *node
}

func (ownRunner) Reach(context.Context) error { return nil }

func (r ownRunner) Prepare(ctx context.Context, spec wire.ProcSpec) error {
	return r.node.prepareStep(ctx, spec)
}

func (r ownRunner) Start(ctx context.Context, spec wire.ProcSpec) (int, error) {
	return r.node.startStep(ctx, spec)
}

func (r ownRunner) Follow(ctx context.Context, req wire.FollowProcRequest, w io.Writer) (wire.Exit, error) {
	return r.node.followStep(ctx, req, w)
}

func (r ownRunner) Examine(ctx context.Context, req wire.ExamineRequest) (wire.RankReport, error) {
	return r.node.examineStep(ctx, req)
}

// workerRunner tells a worker, before each script, which buckets the script expects.
type workerRunner struct {
	queue.Runner
	mounts *mounts.Manager
}

func (r workerRunner) Prepare(ctx context.Context, spec wire.ProcSpec) error {
	spec.Buckets = r.mounts.Buckets()
	return r.Runner.Prepare(ctx, spec)
}

// prepareStep mounts the node's buckets, without which a script's writes would land on the node's disk.
// Before `run` it also checks that the node has what the others have, and completes the job's own folder.
func (n *node) prepareStep(ctx context.Context, spec wire.ProcSpec) error {
	if started, _ := n.procs.State(spec.ID); started {
		return nil
	}
	if err := n.ensureMounts(ctx, spec.Buckets); err != nil {
		return err
	}
	if err := n.requireGPUs(ctx, spec); err != nil {
		return err
	}
	if spec.ID.Step == wire.StepSetup {
		return n.staged.AddSetup(spec)
	}
	if err := n.staged.Check(n.identity.Cluster); err != nil || spec.Workdir == "" {
		return err
	}
	return n.workdirs.Complete(spec)
}

func (n *node) startStep(ctx context.Context, spec wire.ProcSpec) (int, error) {
	if spec.Workdir != "" {
		spec = n.workdirs.Redirect(spec)
	}
	spec = n.withGPUs(spec)
	pid, err := n.procs.Start(ctx, spec)
	if err == nil {
		log := filepath.Join(n.login.Own, spec.Log)
		n.shipper.Track(spec, log)
		n.meter.Track(spec, n.procs.Shim(spec.ID), log)
	}
	return pid, err
}

func (n *node) followStep(ctx context.Context, req wire.FollowProcRequest, w io.Writer) (wire.Exit, error) {
	exit, err := n.procs.Follow(ctx, req, w)
	go n.workdirs.Clean(n.hasEnded)
	if err == nil {
		exit.Usage = exit.Usage.With(n.meter.End(req.ID))
	}
	return exit, err
}

func (n *node) hasEnded(id wire.ProcID) bool {
	started, running := n.procs.State(id)
	return started && !running
}

func (n *node) hasSucceeded(id wire.ProcID) bool {
	if !n.hasEnded(id) {
		return false
	}
	exit, err := n.procs.Follow(context.Background(), wire.FollowProcRequest{ID: id, Offset: math.MaxInt64 / 2}, io.Discard)
	exit.Usage = nil
	return err == nil && exit == wire.Exit{}
}
