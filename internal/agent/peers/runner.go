package peers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// LostAfter is how long the head and a worker may be out of touch before
	// each gives the other up.
	LostAfter = 5 * time.Minute
	// startTimeout replaces LostAfter before a script starts. It is shorter, as such a job has nothing to lose.
	startTimeout = 30 * time.Second
	// examineTimeout replaces it for a question, which can do without an answer.
	examineTimeout = 2 * time.Second
	retryEvery     = 250 * time.Millisecond
)

// Runner runs scripts on one worker, riding out restarts of its agent and gaps in the network.
type Runner struct {
	Pool  *Pool
	Index int
}

// Reach waits until the worker answers.
func (r Runner) Reach(ctx context.Context) error {
	return r.callWithRetry(ctx, startTimeout, func(conn *wire.Conn) error {
		_, err := wire.Heartbeat.Call(ctx, conn, wire.None{})
		return err
	})
}

// Prepare waits until the worker answers and is ready to start a script.
func (r Runner) Prepare(ctx context.Context, spec wire.ProcSpec) error {
	return r.callWithRetry(ctx, startTimeout, func(conn *wire.Conn) error {
		_, err := wire.PrepareProc.Call(ctx, conn, spec)
		return err
	})
}

// Start runs a script unless it has been started before, and returns its process ID.
func (r Runner) Start(ctx context.Context, spec wire.ProcSpec) (pid int, err error) {
	err = r.callWithRetry(ctx, startTimeout, func(conn *wire.Conn) error {
		pid, err = wire.StartProc.Call(ctx, conn, spec)
		return err
	})
	return pid, err
}

// Follow copies a script's output from an offset to w, until the script has ended.
func (r Runner) Follow(ctx context.Context, req wire.FollowProcRequest, w io.Writer) (exit wire.Exit, err error) {
	err = r.callWithRetry(ctx, LostAfter, func(conn *wire.Conn) error {
		exit, err = wire.FollowProc.Stream(ctx, conn, req, func(stream io.ReadWriter) error {
			n, err := io.Copy(w, stream)
			req.Offset += n
			return err
		})
		return err
	})
	return exit, err
}

// Stop asks a script and all its descendants to end.
func (r Runner) Stop(ctx context.Context, req wire.StopProcRequest) error {
	return r.callWithRetry(ctx, LostAfter, func(conn *wire.Conn) error {
		_, err := wire.StopProc.Call(ctx, conn, req)
		return err
	})
}

// StopSSHProcs ends what a step started on the worker over ssh, and waits for that.
func (r Runner) StopSSHProcs(ctx context.Context, req wire.StopProcRequest) error {
	return r.callWithRetry(ctx, startTimeout, func(conn *wire.Conn) error {
		_, err := wire.StopSSHProcs.Call(ctx, conn, req)
		return err
	})
}

// Examine looks into a script.
func (r Runner) Examine(ctx context.Context, req wire.ExamineRequest) (report wire.RankReport, err error) {
	err = r.callWithRetry(ctx, examineTimeout, func(conn *wire.Conn) error {
		report, err = wire.ExamineProc.Call(ctx, conn, req)
		return err
	})
	return report, err
}

// callWithRetry repeats a call until it is answered or the worker has been out of reach for too long.
func (r Runner) callWithRetry(ctx context.Context, limit time.Duration, call func(*wire.Conn) error) error {
	lastSeen := time.Now()
	return retry.Policy{Pause: retryEvery}.Do(ctx, func(int) error {
		conn, err := r.Pool.Conn(ctx, r.Index)
		if err == nil {
			if err = call(conn); !errors.Is(err, wire.ErrInterrupted) {
				return err
			}
			lastSeen = time.Now()
		}
		if time.Since(lastSeen) > limit {
			return fmt.Errorf("the head could not reach it for %s: %w", limit, err)
		}
		return retry.Again(err)
	})
}
