package agent

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/daemon"
	"github.com/aloft-run/aloft/internal/agent/lifecycle"
	"github.com/aloft-run/aloft/internal/agent/meter"
	"github.com/aloft-run/aloft/internal/agent/mounts"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/peers"
	"github.com/aloft-run/aloft/internal/agent/peerssh"
	"github.com/aloft-run/aloft/internal/agent/proc"
	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/agent/queue"
	"github.com/aloft-run/aloft/internal/agent/shell"
	"github.com/aloft-run/aloft/internal/agent/shipping"
	"github.com/aloft-run/aloft/internal/agent/staged"
	"github.com/aloft-run/aloft/internal/agent/workdirs"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/tool/rclone"
	"github.com/aloft-run/aloft/internal/wire"
)

// workerTimeout bounds a call that the head passes on to its workers.
const workerTimeout = 10 * time.Second

// node ties the parts of an agent together and answers its calls.
type node struct {
	dir        nodedir.Dir
	identity   nodedir.Identity
	login      shell.Login
	procs      *proc.Table
	workers    *peers.Pool
	queue      *queue.Queue
	lifecycle  *lifecycle.Manager
	mounts     *mounts.Manager
	meter      *meter.Meter
	shipper    *shipping.Shipper
	daemon     *daemon.Runner
	staged     *staged.Ledger
	workdirs   *workdirs.Folders
	freeMemory *time.Timer

	// caching is held while the cache of pool jobs' files is in use.
	caching sync.Mutex

	mu     sync.Mutex
	config wire.ClusterConfig
	gpus   atomic.Pointer[gpuTest]

	// portClaims maps each port that the node has claimed to the socket that holds the claim.
	portClaims sync.Map

	finding     sync.Mutex
	foundRclone rclone.Program
}

func openNode(ctx context.Context, dir nodedir.Dir) (*node, error) {
	identity, err := dir.Identity()
	if err != nil {
		return nil, err
	}
	home, err := dir.Home(identity)
	if err != nil {
		return nil, err
	}
	nameUser(ctx, identity, home)
	_ = dir.Relink(home) // each sync and each script reports a failure, and the agent must be there for the user to mend it
	n := &node{dir: dir, identity: identity, login: shell.NewLogin(home, dir), workers: peers.NewPool(identity.Keys)}
	n.freeMemory = time.AfterFunc(time.Second, debug.FreeOSMemory)
	n.procs = proc.NewTable(dir.Path("procs"), n.login, []string{dir.Binary(), "shim"})
	n.procs.EchoTo(ctx, podOutput(identity))
	n.mounts = &mounts.Manager{Dir: dir, Rclone: n.rclone, IsBusy: n.procs.IsBusy}
	go n.mounts.Watch(ctx)
	n.staged = &staged.Ledger{Dir: dir, Succeeded: n.hasSucceeded}
	if err := n.staged.AdoptSetup(n.procs.LastJobID()); err != nil {
		slog.Error("a node that replaces another may run without the last setup", "error", err)
	}
	n.workdirs = &workdirs.Folders{
		Home: home, Shared: n.login.Workdir(), Root: filepath.Join(n.login.Own, "sky_workdirs"), Records: dir.Path("workdirs"),
	}
	n.shipper = n.openShipper()
	n.config, _ = atomicfile.ReadJSON[wire.ClusterConfig](dir.ClusterConfigFile()) // absent until the first Configure
	if len(n.config.Nodes) > 0 {                                                   // this agent may supply more than the one that it replaces
		n.login.Tools().Prepare()
	}
	if n.isHead() {
		n.workers.SetNodes(n.config.Nodes)
	}
	n.meter = n.openMeter()
	if n.queue, err = queue.Open(ctx, dir.Path("jobs"), n.login.Own, n.config, n.runner); err != nil {
		return nil, err
	}
	n.lifecycle = lifecycle.Open(lifecycle.Node{
		Dir: dir, Identity: identity, Home: n.login.Own, Procs: n.procs, Queue: n.queue, Workers: n.workers,
		Flush: func(ctx context.Context) error { return n.flushMounts(ctx, nil) }, Answers: lifecycle.Answers, GPUsIdleFor: n.gpusIdleFor,
		Exit: func() { proctree.Identify(os.Getppid()).Signal(syscall.SIGTERM) },
	})
	n.daemon = &daemon.Runner{Dir: dir.Path("resident"), Env: n.login.Env, MarkBusy: n.lifecycle.MarkBusy}
	go n.lifecycle.Run(ctx)
	go n.shipper.Run(ctx)
	go n.meter.Run(ctx)
	return n, nil
}

func (n *node) isHead() bool { return n.identity.Index == 0 }

// releaseMemory soon gives the memory of a burst of work back to the node's jobs. Go would keep it for minutes.
func (n *node) releaseMemory() { n.freeMemory.Reset(time.Second) }

func (n *node) calls() wire.Mux {
	mux := wire.Mux{}
	wire.Hello.Handle(mux, n.hello)
	wire.Configure.Handle(mux, n.configure)
	wire.Push.HandleStream(mux, func(ctx context.Context, req wire.PushRequest, stream io.ReadWriter) (wire.PushResult, error) {
		if req.FanOut { // a job is on its way
			defer n.lifecycle.MarkBusy()()
		}
		if req.FanOut && req.Workdir != "" {
			return n.pushThroughCache(ctx, req, stream)
		}
		return n.push(ctx, req, stream)
	})
	wire.Pull.HandleStream(mux, n.pull)
	wire.PullMatching.HandleStream(mux, n.pull)
	wire.SendArtifacts.HandleStream(mux, n.sendArtifacts)
	wire.AttachBucket.HandleStream(mux, n.attachBucket)
	wire.FlushMounts.HandleStream(mux, func(ctx context.Context, _ wire.None, stream io.ReadWriter) (wire.None, error) {
		return wire.None{}, n.flushMounts(ctx, reportTo(stream))
	})
	wire.ShipLogs.Handle(mux, n.shipLogs)
	wire.FlushLogs.Handle(mux, n.flushLogs)
	wire.SetHosts.Handle(mux, n.setHosts)
	wire.CheckGPUs.Handle(mux, n.checkGPUs)
	wire.Measure.Handle(mux, n.measure)
	wire.ClaimPort.Handle(mux, n.claimPort)
	n.lifecycle.Register(mux)
	if n.isHead() {
		wire.RunDaemon.Handle(mux, n.daemon.Set)
		wire.FindDaemon.Handle(mux, n.daemon.Find)
		wire.Submit.Handle(mux, n.queue.Submit)
		wire.ListJobs.Handle(mux, n.queue.List)
		wire.Cancel.Handle(mux, n.queue.Cancel)
		wire.Revoke.Handle(mux, n.queue.Revoke)
		wire.FindJob.Handle(mux, n.queue.Find)
		wire.ReadProgress.Handle(mux, n.queue.ReadProgress)
		wire.Debug.Handle(mux, n.queue.Debug)
		wire.ReadLog.HandleStream(mux, n.queue.ReadLog)
		return mux
	}
	wire.PrepareProc.Handle(mux, func(ctx context.Context, spec wire.ProcSpec) (wire.None, error) {
		return wire.None{}, n.prepareStep(ctx, spec)
	})
	wire.StartProc.Handle(mux, n.startStep)
	wire.ExamineProc.Handle(mux, n.examineStep)
	wire.StopProc.Handle(mux, func(ctx context.Context, req wire.StopProcRequest) (wire.None, error) {
		return wire.None{}, n.procs.Stop(ctx, req)
	})
	wire.StopSSHProcs.Handle(mux, func(ctx context.Context, req wire.StopProcRequest) (wire.None, error) {
		return wire.None{}, n.procs.StopSSHProcs(ctx, req)
	})
	wire.FollowProc.HandleStream(mux, func(ctx context.Context, req wire.FollowProcRequest, w io.ReadWriter) (wire.Exit, error) {
		return n.followStep(ctx, req, w)
	})
	return mux
}

func (n *node) hello(ctx context.Context, req wire.HelloRequest) (wire.Health, error) {
	n.mu.Lock()
	health := wire.Health{Digest: n.identity.Digest, ClusterConfig: n.config, LastJobID: n.queue.LastID()}
	n.mu.Unlock()
	n.lifecycle.Describe(&health)
	if !req.Workers {
		health.Staged = n.staged.All()
	}
	if !req.Workers || len(health.ClusterConfig.Nodes) < 2 {
		return health, nil
	}

	ctx, cancel := context.WithTimeout(ctx, workerTimeout)
	defer cancel()
	var answers sync.Mutex
	digests := map[int]string{}
	errs := n.workers.Each(ctx, func(index int, conn *wire.Conn) error {
		worker, err := wire.Hello.Call(ctx, conn, wire.HelloRequest{})
		answers.Lock()
		defer answers.Unlock()
		digests[index] = worker.Digest
		return err
	})
	for index := 1; index < len(errs); index++ {
		worker := wire.WorkerHealth{Digest: digests[index]}
		if errs[index] != nil {
			worker.Error = errs[index].Error()
		}
		health.Workers = append(health.Workers, worker)
	}
	return health, nil
}

// configure saves the ClusterConfig, and returns the highest job ID that this node or its workers have seen.
func (n *node) configure(ctx context.Context, config wire.ClusterConfig) (int, error) {
	if !n.isHead() {
		n.mu.Lock()
		old := n.config.Nodes
		n.mu.Unlock()
		// A new head knows nothing of the old one's jobs, and would hand out their GPUs.
		if len(old) > 0 && old[0].Instance != config.Nodes[0].Instance {
			n.procs.StopJobs(ctx, workerTimeout, "the cluster's head was replaced")
		}
		return n.procs.LastJobID(), n.saveClusterConfig(config)
	}
	n.workers.SetNodes(config.Nodes)
	ctx, cancel := context.WithTimeout(ctx, 3*workerTimeout)
	defer cancel()
	var err error
	if config.Staged, err = n.stagedAnywhere(ctx); err != nil {
		return 0, unreachableWorkers(err)
	}
	var answers sync.Mutex
	last := max(config.LastJobID, n.queue.LastID())
	errs := n.workers.Each(ctx, func(_ int, conn *wire.Conn) error {
		seen, err := wire.Configure.Call(ctx, conn, config)
		answers.Lock()
		defer answers.Unlock()
		last = max(last, seen)
		return err
	})
	if err := errors.Join(errs...); err != nil {
		return 0, unreachableWorkers(err)
	}
	config.LastJobID = last
	if err := n.saveClusterConfig(config); err != nil {
		return 0, err
	}
	n.queue.SetClusterConfig(config)
	return last, nil
}

func unreachableWorkers(err error) error {
	return wire.Errorf("", "the head cannot reach every worker over the cluster's network: %v", err)
}

// stagedAnywhere lists what any node has been given. It asks the workers too, as the head may be the one that is new.
func (n *node) stagedAnywhere(ctx context.Context) ([]wire.Staged, error) {
	all := n.staged.All()
	var answers sync.Mutex
	errs := n.workers.Each(ctx, func(_ int, conn *wire.Conn) error {
		worker, err := wire.Hello.Call(ctx, conn, wire.HelloRequest{})
		answers.Lock()
		defer answers.Unlock()
		all = staged.Merge(worker.Staged, all)
		return err
	})
	return all, errors.Join(errs...)
}

func (n *node) saveClusterConfig(config wire.ClusterConfig) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if isNew := len(n.config.Nodes) == 0; isNew {
		if err := n.staged.Expect(config.Staged); err != nil {
			return err
		}
	}
	config.Staged = nil
	n.config = config
	if len(config.Nodes) > 1 {
		if err := peerssh.Install(n.dir); err != nil {
			return err
		}
	}
	if err := atomicfile.WriteJSON(n.dir.ClusterConfigFile(), config); err != nil {
		return err
	}
	n.login.Tools().Prepare()
	return nil
}
