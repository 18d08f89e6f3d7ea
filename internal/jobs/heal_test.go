package jobs_test

import (
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

func (b *bench) taskOf(id int) store.JobTask {
	job, err := b.state.Job(b.life, id)
	if err != nil {
		b.t.Fatal(err)
	}
	return job.Tasks[0]
}

func TestFreeRecoveriesHaveABound(t *testing.T) {
	for name, test := range map[string]struct {
		cause       wire.Cause
		hangTimeout time.Duration
		attempts    int
	}{
		"the driver always finds a fault":   {wire.BadGPU, 0, 5 + 2},
		"the program always prints one":     {wire.ReportedBadGPU, 0, 3 + 2},
		"the program always hangs":          {wire.Hang, time.Minute, 3 + 2},
		"a hang that was not to be watched": {wire.Hang, 0, 2},
		"the program's own fault":           {wire.GPUMisuse, 0, 2},
	} {
		onABench(t, 0, func(b *bench) {
			b.lasts, b.finds = time.Second, func(jobs.AttemptSpec) wire.Cause { return test.cause }
			id := b.add(1, 1, func(job *store.ManagedJob) {
				job.Tasks[0].Rules = store.JobRules{MaxRestarts: 1, HangTimeout: test.hangTimeout}
			})
			b.start()
			time.Sleep(3 * time.Minute)
			task := b.taskOf(id)
			if task.Status != store.JobFailed || len(task.Attempts) != test.attempts || task.Restarts != 1 {
				t.Errorf("%s: it is %s after %d attempts and %d restarts", name, task.Status, len(task.Attempts), task.Restarts)
			}
			if u := task.Usage; u == nil || u.PeakMemoryMiB != 100 || u.GPUUse.Weight != float64(test.attempts) {
				t.Errorf("%s: its usage is %+v", name, u)
			}
			if reports, _ := b.state.BadNodes(b.life); (len(reports) > 0) != (test.cause == wire.BadGPU) {
				t.Errorf("%s: it has left the reports %+v", name, reports)
			}
		})
	}
}

func TestOneUsersReportKeepsOnlyThatUserOffAMachine(t *testing.T) {
	onABench(t, 8, func(b *bench) {
		b.lasts, b.finds = time.Second, func(o jobs.AttemptSpec) wire.Cause {
			if o.Job.Name == "faulty" && o.Attempt.Number == 1 {
				return wire.BadGPU
			}
			return ""
		}
		run := func(owner, name string, want store.JobStatus) int {
			t.Helper()
			id := b.add(1, 1, func(job *store.ManagedJob) { job.OwnerID, job.Name = owner, name })
			time.Sleep(30 * time.Second)
			if task := b.taskOf(id); task.Status != want {
				t.Errorf("%s's job %d is %s, want %s", owner, id, task.Status, want)
			}
			return id
		}
		b.start()
		first := run("ann", "faulty", store.JobRecovering)
		if line := b.line(); len(line) != 1 || !strings.HasSuffix(line[0], "host is avoided for a faulty GPU") {
			t.Errorf("the line is %q", line)
		}
		run("cat", "sound", store.JobSucceeded)
		run("bob", "faulty", store.JobRecovering)
		last := run("cat", "sound", store.JobPending)

		reports, _ := b.state.BadNodes(b.life)
		if err := b.state.ClearBadNode(b.life, reports[0]); err != nil || reports[0].OwnerID != "ann" {
			t.Fatal(reports, err)
		}
		time.Sleep(30 * time.Second)
		for _, id := range []int{first, last} {
			if task := b.taskOf(id); task.Status != store.JobSucceeded || task.Restarts != 0 {
				t.Errorf("job %d is %s after %d restarts", id, task.Status, task.Restarts)
			}
		}
		b.stop()
		time.Sleep(24 * time.Hour)
		if reports, _ := b.state.BadNodes(b.life); len(reports) > 0 {
			t.Errorf("%+v have not expired", reports)
		}
	})
}
