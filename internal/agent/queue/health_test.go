package queue_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

func (c *cluster) job(id int) wire.Job {
	found, err := c.Find(c.t.Context(), wire.FindJobRequest{ID: id})
	if err != nil {
		c.t.Fatal(err)
	}
	return found.Job
}

func TestAStalledJobIsFlaggedAndEndedOnlyIfItAsked(t *testing.T) {
	for _, limit := range []time.Duration{0, 30 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			c, began := newCluster(t, 0), time.Now()
			var aborted [2]atomic.Bool
			for i, n := range c.nodes {
				n.examine = func(req wire.ExamineRequest) wire.RankReport {
					aborted[i].CompareAndSwap(false, req.For == wire.ByAborting)
					stalled := max(0, time.Since(began)-time.Duration(i)*time.Hour) // the second rank works for an hour
					process := []wire.Process{{Command: "train hunter2", Stacks: "wait (a.py:1)"}, {NoStacks: "refused"}}[i]
					return wire.RankReport{Running: true, StalledFor: stalled, Processes: []wire.Process{process}}
				}
			}
			job := c.submit(wire.JobSpec{Run: "3h", HangTimeout: limit, Env: map[string]string{"A": "hunter2"}, Secrets: []string{"A"}})
			c.after(69*time.Minute, "RUNNING")
			if since := c.StalledSince(1); !since.IsZero() {
				t.Errorf("it is flagged since %s", since)
			}
			c.after(2*time.Minute, "RUNNING")
			if since := c.StalledSince(1).Sub(began); since != time.Hour {
				t.Errorf("it is flagged from %s on", since)
			}
			if limit == 0 {
				c.after(2*time.Hour, "SUCCEEDED")
				return
			}
			c.after(18*time.Minute, "RUNNING")
			c.after(2*time.Minute, "FAILED")
			log, _ := os.ReadFile(filepath.Join(c.dir, strings.TrimPrefix(job.LogDir, "~/"), "run.log"))
			if job = c.job(1); job.Finding.Cause != wire.Hang || !job.StalledSince.IsZero() || aborted[0].Load() || !aborted[1].Load() ||
				!strings.Contains(string(log), "wait (a.py:1)") || !strings.Contains(string(log), "train <redacted>") {
				t.Errorf("the job is %+v, and its log:\n%s", job, log)
			}
			time.Sleep(3 * time.Hour) // lets the scripts' timers run out
		})
	}
}

func TestAFailureNamesItsLikeliestCause(t *testing.T) {
	for name, test := range map[string]struct {
		// The second rank fails first.
		found [2]wire.Cause
		cause string
		want  string
	}{
		"its own error":                {found: [2]wire.Cause{wire.LostPeer, wire.OutOfGPUMemory}, want: "rank 1 (worker1): gpu_out_of_memory"},
		"it waited for a bad GPU":      {found: [2]wire.Cause{wire.BadGPU, wire.NCCLTimeout}, want: "rank 0 (head): bad_gpu"},
		"it waited for a full disk":    {found: [2]wire.Cause{wire.DiskFull, wire.NCCLTimeout}, want: "rank 0 (head): disk_full"},
		"another outlived an error":    {found: [2]wire.Cause{wire.OutOfGPUMemory, ""}},
		"the kernel has already said":  {found: [2]wire.Cause{"", wire.LostPeer}, cause: "it ran out of memory"},
		"nothing is known of any rank": {},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t, 0)
			for i, n := range c.nodes {
				n.examine = func(wire.ExamineRequest) (report wire.RankReport) {
					if cause := test.found[i]; cause != "" {
						report.Finding = &wire.Finding{Cause: cause, Text: string(cause)}
					}
					return report
				}
			}
			c.submit(wire.JobSpec{Run: "1m"})
			c.after(time.Second, "RUNNING")
			c.nodes[1].exit(wire.ProcID{Job: 1, Step: wire.StepRun}, 0, wire.Exit{Code: 1, Cause: test.cause})
			c.after(time.Minute, "FAILED")
			if reason, likely, _ := strings.Cut(c.job(1).Reason, ". Likely cause, on "); likely != test.want ||
				!strings.Contains(reason, "first on rank 1") {
				t.Errorf("%s: the reason is %q, and the cause %q", name, reason, likely)
			}
		})
	}
}

func TestAJobIsNotHungWhileTheGPUsOfARankThatHasEndedWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := newCluster(t, 0), time.Now()
		for i, n := range c.nodes {
			n.examine = func(wire.ExamineRequest) wire.RankReport {
				return wire.RankReport{Running: i == 0, StalledFor: max(0, time.Since(began)-time.Duration(i)*time.Hour)}
			}
		}
		c.submit(wire.JobSpec{Run: "2h", Devices: 1, HangTimeout: 10 * time.Minute})
		c.after(69*time.Minute, "RUNNING")
		c.after(2*time.Minute, "FAILED")
		time.Sleep(2 * time.Hour) // lets the scripts' timers run out
	})
}

func TestAHungJobEndsThoughItsProcessesCannotBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := newCluster(t, 0), time.Now()
		for _, n := range c.nodes {
			n.examine = func(req wire.ExamineRequest) wire.RankReport {
				if req.For != wire.ForProgress {
					time.Sleep(time.Hour)
				}
				return wire.RankReport{Running: true, StalledFor: time.Since(began)}
			}
		}
		c.submit(wire.JobSpec{Run: "2h", HangTimeout: 10 * time.Minute})
		c.after(15*time.Minute, "FAILED")
		time.Sleep(2 * time.Hour) // lets the scripts' timers run out
	})
}
