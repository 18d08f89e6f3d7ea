// Package node is the client of one agent.
package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/wire"
)

// callTimeout bounds a call that carries no stream and runs no script.
const callTimeout = time.Minute

// Client makes calls on one connection.
type Client struct{ *wire.Conn }

func call[Req, Res any](ctx context.Context, c Client, method wire.Method[Req, Res], req Req) (Res, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, fmt.Errorf("the agent did not answer within %s", callTimeout))
	defer cancel()
	return method.Call(ctx, c.Conn, req)
}

// Health asks the head how it and its workers are.
func (c Client) Health(ctx context.Context) (wire.Health, error) {
	return call(ctx, c, wire.Hello, wire.HelloRequest{Workers: true})
}

// Configure gives the cluster its ClusterConfig, and returns the highest job ID that any node has seen.
func (c Client) Configure(ctx context.Context, config wire.ClusterConfig) (int, error) {
	return call(ctx, c, wire.Configure, config)
}

// SetPolicy replaces the cluster's autodown setting and hooks.
func (c Client) SetPolicy(ctx context.Context, policy wire.Policy) error {
	_, err := c.SetPolicyWithReport(ctx, policy)
	return err
}

// SetPolicyWithReport is SetPolicy for a policy that has a report, which the head may be unable to make.
func (c Client) SetPolicyWithReport(ctx context.Context, policy wire.Policy) (wire.PolicyResult, error) {
	if a := policy.Autodown; a != nil && a.GPUsIdle > 0 && c.IsOutdated() {
		return wire.PolicyResult{}, wire.ErrOlderAgent
	}
	const timeout = wire.ProofTimeout + callTimeout // each node first proves that it can end itself
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the agent did not answer within %s", timeout))
	defer cancel()
	return wire.SetPolicy.Call(ctx, c.Conn, policy)
}

// CheckGPUs returns the faults of the nodes whose GPUs do not answer.
func (c Client) CheckGPUs(ctx context.Context) ([]wire.GPUFault, error) {
	const timeout = wire.CheckGPUsTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the agent did not answer within %s", timeout))
	defer cancel()
	return wire.CheckGPUs.Call(ctx, c.Conn, wire.None{})
}

// Measure returns what each node has measured.
func (c Client) Measure(ctx context.Context, req wire.MeasureRequest) ([]wire.NodeMetrics, error) {
	if c.IsOutdated() {
		return nil, wire.ErrOlderAgent
	}
	return call(ctx, c, wire.Measure, req)
}

// Debug examines a running job, or all of them for 0.
func (c Client) Debug(ctx context.Context, job int) ([]wire.JobReport, error) {
	if c.IsOutdated() {
		return nil, wire.ErrOlderAgent
	}
	const timeout = wire.StacksTimeout + callTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the agent did not answer within %s", timeout))
	defer cancel()
	return wire.Debug.Call(ctx, c.Conn, job)
}

// Hold keeps the cluster's idle timer from running until ctx ends or the connection does. It calls held once that is so.
func (c Client) Hold(ctx context.Context, held func()) error {
	_, err := wire.Hold.Stream(ctx, c.Conn, wire.None{}, func(stream io.ReadWriter) error {
		if _, err := io.ReadFull(stream, make([]byte, 1)); err != nil {
			return err
		}
		held()
		_, err := io.Copy(io.Discard, stream)
		return err
	})
	return err
}

// ClaimPort keeps a port from the machine's other nodes, and reports whether it was free.
func (c Client) ClaimPort(ctx context.Context, port int) (bool, error) {
	return wire.ClaimPort.Call(ctx, c.Conn, port)
}

// RunHooks runs an event's hooks, each within its own timeout.
func (c Client) RunHooks(ctx context.Context, hookEvent wire.HookEvent) error {
	_, err := wire.RunHooks.Call(ctx, c.Conn, hookEvent)
	return err
}

// HookLog copies the output of an event's hooks to w.
func (c Client) HookLog(ctx context.Context, hookEvent wire.HookEvent, w io.Writer) error {
	_, err := wire.HookLog.Stream(ctx, c.Conn, hookEvent, wire.CopyTo(w))
	return err
}

// Submit puts a job on the queue.
func (c Client) Submit(ctx context.Context, spec wire.JobSpec) (wire.Job, error) {
	if spec.HangTimeout > 0 && c.IsOutdated() {
		return wire.Job{}, wire.ErrOlderAgent
	}
	return call(ctx, c, wire.Submit, spec)
}

// Jobs lists the queue, newest first.
func (c Client) Jobs(ctx context.Context) ([]wire.Job, error) {
	return call(ctx, c, wire.ListJobs, wire.None{})
}

// Cancel cancels jobs, and returns those that had not ended.
func (c Client) Cancel(ctx context.Context, req wire.CancelRequest) ([]wire.Job, error) {
	return call(ctx, c, wire.Cancel, req)
}

// ReadProgress returns what a managed job has reported.
func (c Client) ReadProgress(ctx context.Context, req wire.ProgressRequest) (wire.Progress, error) {
	return call(ctx, c, wire.ReadProgress, req)
}

// Revoke ends an attempt of a managed job, or keeps it from starting.
func (c Client) Revoke(ctx context.Context, req wire.Revocation) error {
	_, err := call(ctx, c, wire.Revoke, req)
	return err
}

// SetHosts makes names resolve on every node, or says why they are only in wire.HostsFile.
func (c Client) SetHosts(ctx context.Context, hosts []wire.Host) (shortfall string, err error) {
	return call(ctx, c, wire.SetHosts, hosts)
}

// WatchPrimaries gives an auxiliary task's head the addresses of its group's primary tasks.
func (c Client) WatchPrimaries(ctx context.Context, ips []string) error {
	_, err := call(ctx, c, wire.WatchPrimaries, ips)
	return err
}

// FindJob returns a job and where the tail of its log starts.
func (c Client) FindJob(ctx context.Context, req wire.FindJobRequest) (wire.JobLog, error) {
	return call(ctx, c, wire.FindJob, req)
}

// ReadLog copies a job's log to w and advances req.Offset by what it copied, so
// that an interrupted call can be made again.
func (c Client) ReadLog(ctx context.Context, req *wire.ReadLogRequest, w io.Writer) (wire.Job, error) {
	return wire.ReadLog.Stream(ctx, c.Conn, *req, func(stream io.ReadWriter) error {
		n, err := io.Copy(w, stream)
		req.Offset += n
		return err
	})
}

// Push sends files to the node.
func (c Client) Push(ctx context.Context, source filesync.Source, req wire.PushRequest, events event.Sink) error {
	if c.IsOutdated() {
		return wire.ErrOlderAgent
	}
	result, err := wire.Push.Stream(ctx, c.Conn, req, func(stream io.ReadWriter) error {
		return filesync.Send(ctx, stream, source, events)
	})
	warn(events, result.Warnings)
	return err
}

// Pull fetches a node's file or folder to a path on this machine. Receipts is filesync.Mirroring.Receipts.
func (c Client) Pull(ctx context.Context, source, destination, receipts string, events event.Sink) error {
	return c.pull(ctx, wire.Pull, wire.PullRequest{Source: source}, destination, receipts, events)
}

// PullMatching is Pull for those paths in a node's folder that match a pattern.
func (c Client) PullMatching(ctx context.Context, folder, pattern, destination, receipts string, events event.Sink) error {
	return c.pull(ctx, wire.PullMatching, wire.PullRequest{Source: folder, Pattern: pattern}, destination, receipts, events)
}

func (c Client) pull(
	ctx context.Context, method wire.Method[wire.PullRequest, wire.None], req wire.PullRequest,
	destination, receipts string, events event.Sink,
) error {
	_, err := method.Stream(ctx, c.Conn, req, func(stream io.ReadWriter) error {
		received, err := filesync.Mirror(ctx, stream, destination, filesync.Mirroring{Receipts: receipts}, events)
		warn(events, received.Warnings)
		if failed, ok := errors.AsType[*filesync.WriteError](err); ok && failed.Denied() {
			return fmt.Errorf("%w; make it writable, or choose another destination", err)
		}
		return err
	})
	return err
}

func warn(events event.Sink, warnings []string) {
	for _, warning := range warnings {
		events.Warnf("%s", warning)
	}
}
