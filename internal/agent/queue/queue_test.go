package queue_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/agent/queue"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

// fakeNode runs no process: a script is a duration to sleep for.
type fakeNode struct {
	// examine may only be set before a job is submitted.
	examine func(wire.ExamineRequest) wire.RankReport

	mu          sync.Mutex
	unreachable bool
	procs       map[wire.ProcID]chan wire.Exit
}

func (n *fakeNode) unplug() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.unreachable = true
}

func (n *fakeNode) Reach(context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unreachable {
		return errors.New("no route")
	}
	return nil
}

func (n *fakeNode) Prepare(ctx context.Context, _ wire.ProcSpec) error { return n.Reach(ctx) }

func (n *fakeNode) exit(id wire.ProcID, after time.Duration, exit wire.Exit) {
	done := n.procs[id]
	time.AfterFunc(after, func() { done <- exit })
}

func (n *fakeNode) Start(_ context.Context, spec wire.ProcSpec) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.procs[spec.ID] == nil {
		n.procs[spec.ID] = make(chan wire.Exit, 2)
		length, _ := time.ParseDuration(spec.Script)
		n.exit(spec.ID, length, wire.Exit{})
	}
	return 1, nil
}

func (n *fakeNode) Follow(ctx context.Context, req wire.FollowProcRequest, _ io.Writer) (wire.Exit, error) {
	n.mu.Lock()
	done := n.procs[req.ID]
	n.mu.Unlock()
	select {
	case exit := <-done:
		return exit, nil
	case <-ctx.Done():
		return wire.Exit{}, ctx.Err()
	}
}

func (n *fakeNode) Examine(_ context.Context, req wire.ExamineRequest) (wire.RankReport, error) {
	if n.examine == nil {
		return wire.RankReport{Running: true}, nil
	}
	return n.examine(req), nil
}

// StopSSHProcs tries a node that is out of reach for as long as the real call does.
func (n *fakeNode) StopSSHProcs(ctx context.Context, _ wire.StopProcRequest) error {
	if err := n.Reach(ctx); err != nil {
		return errors.Join(err, wake.After(ctx, 30*time.Second))
	}
	return nil
}

// Stop plays a script that ignores SIGTERM.
func (n *fakeNode) Stop(_ context.Context, req wire.StopProcRequest) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.unreachable {
		n.exit(req.ID, req.Grace, wire.Exit{Code: 137, Stopped: true})
	}
	return nil
}

type cluster struct {
	*queue.Queue
	t      *testing.T
	dir    string
	config wire.ClusterConfig
	nodes  []*fakeNode
	crash  context.CancelFunc
}

func newCluster(t *testing.T, lastJobID int) *cluster {
	c := &cluster{t: t, dir: t.TempDir(), config: wire.ClusterConfig{LastJobID: lastJobID}}
	for range 2 {
		c.config.Nodes = append(c.config.Nodes, wire.Member{CPUs: 4, Devices: []string{"0"}})
		c.nodes = append(c.nodes, &fakeNode{procs: map[wire.ProcID]chan wire.Exit{}})
	}
	c.open()
	return c
}

func (c *cluster) open() {
	ctx, cancel := context.WithCancel(c.t.Context())
	q, err := queue.Open(ctx, filepath.Join(c.dir, "jobs"), c.dir, c.config, func(node int) queue.Runner { return c.nodes[node] })
	if err != nil {
		c.t.Fatal(err)
	}
	c.Queue, c.crash = q, cancel
}

func (c *cluster) submit(spec wire.JobSpec) wire.Job {
	c.t.Helper()
	spec.NumNodes = 2
	job, err := c.Submit(c.t.Context(), spec)
	if err != nil {
		c.t.Fatal(err)
	}
	return job
}

// after lets time pass, and then checks the state of every job, oldest first.
func (c *cluster) after(d time.Duration, want string) {
	c.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	jobs, _ := c.List(c.t.Context(), wire.None{})
	got := ""
	for _, job := range jobs {
		got = strings.TrimSpace(string(job.Status) + " " + got)
	}
	if got != want {
		c.t.Fatalf("the jobs are %s, want %s", got, want)
	}
}

func TestCancelledJobKeepsItsGPUsUntilItIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 0)
		c.submit(wire.JobSpec{Run: "1h", Devices: 1})
		c.submit(wire.JobSpec{Run: "1m", Devices: 1})
		c.after(0, "RUNNING PENDING")
		if _, err := c.Cancel(t.Context(), wire.CancelRequest{IDs: []int{1}}); err != nil {
			t.Fatal(err)
		}
		c.after(20*time.Second, "CANCELLED PENDING")
		c.after(10*time.Second, "CANCELLED RUNNING")
	})
}

func TestSetupAloneReservesNoGPU(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 0)
		c.submit(wire.JobSpec{Setup: "1h", Devices: 1})
		c.submit(wire.JobSpec{Run: "1h", Devices: 1})
		c.after(0, "SETTING_UP RUNNING")
	})
}

func TestNoRankStartsUnlessAllCan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 0)
		c.nodes[1].unplug()
		c.submit(wire.JobSpec{Run: "1h"})
		c.after(0, "FAILED_DRIVER")
		if len(c.nodes[0].procs) > 0 {
			t.Error("the head's rank started alone")
		}
	})
}

func TestEndingJobDoesNotWaitForALostNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 0)
		c.submit(wire.JobSpec{Run: "5h", MaxDuration: time.Hour})
		c.after(0, "RUNNING")
		c.nodes[1].unplug()
		c.after(time.Hour+time.Minute, "FAILED")
	})
}

func TestAHeadThatShutsDownDoesNotWaitForAWorkerThatHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 0)
		id := wire.ProcID{Job: c.submit(wire.JobSpec{Run: "5h"}).ID, Step: wire.StepRun}
		c.after(0, "RUNNING")
		c.nodes[1].exit(id, 0, wire.Exit{})
		c.nodes[1].unplug()
		c.Close(errors.New("the head is shutting down"), false)
		c.nodes[0].exit(id, time.Second, wire.Exit{Stopped: true})
		c.after(2*time.Second, "FAILED")
	})
}

func TestABudgetStopsAJobInGoodTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 0)
		c.submit(wire.JobSpec{Run: "5h", FundedFor: 2 * time.Hour})
		c.after(10*time.Minute, "RUNNING")
		if p, err := c.ReadProgress(t.Context(), wire.ProgressRequest{ID: 1, FundedFor: time.Hour}); p.RunningFor != 10*time.Minute {
			t.Errorf("got %+v (%v)", p, err)
		}
		c.crash()
		synctest.Wait()
		c.open()
		c.after(time.Hour-wire.BudgetReserve-time.Second, "RUNNING")
		c.after(wire.BudgetGrace+2*time.Second, "FAILED")
	})
}

func TestTimeLimitSurvivesARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 0)
		c.submit(wire.JobSpec{Token: "a", Setup: "10m", Run: "5h", MaxDuration: time.Hour, Env: map[string]string{"KEY": "marker"}})
		c.after(50*time.Minute, "RUNNING")
		c.crash()
		synctest.Wait()
		c.open()
		if again := c.submit(wire.JobSpec{Token: "a", Run: "5h"}); again.ID != 1 {
			t.Errorf("a repeated submission became job %d", again.ID)
		}
		c.after(9*time.Minute, "RUNNING")
		c.after(2*time.Minute, "FAILED")

		var log bytes.Buffer
		_, err := c.ReadLog(t.Context(), wire.ReadLogRequest{ID: 1}, &log)
		if err != nil || !strings.Contains(log.String(), "max_duration of 1h") {
			t.Errorf("the log is %q (%v)", log.String(), err)
		}
		if record, _ := os.ReadFile(filepath.Join(c.dir, "jobs", "1.json")); len(record) == 0 || bytes.Contains(record, []byte("marker")) {
			t.Errorf("the record of the ended job is %q", record)
		}
	})
}

func TestReplacedHeadReusesNoID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 7)
		if job := c.submit(wire.JobSpec{Run: "1s"}); job.ID != 8 {
			t.Errorf("the next job is %d", job.ID)
		}
		_, err := c.Find(t.Context(), wire.FindJobRequest{ID: 7})
		if !wire.HasCode(err, wire.NoSuchJob) || !strings.Contains(err.Error(), "replaced") {
			t.Errorf("looking for a lost job: %v", err)
		}
		c.after(time.Second, "SUCCEEDED")
	})
}
