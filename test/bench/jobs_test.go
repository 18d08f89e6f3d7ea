//go:build bench

package bench_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/server"
	"github.com/aloft-run/aloft/internal/server/client"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/upload"
)

// awaitJobs waits until so many of a user's jobs pass a filter.
func awaitJobs(t *testing.T, user *testenv.User, filter store.JobFilter, want int) {
	t.Helper()
	ctx := context.Background() // it is also called once the test's own has ended
	state, err := store.Open(ctx, user.Vars.StateDir())
	if err != nil {
		t.Fatal(err)
	}
	defer state.Close()
	for deadline := time.Now().Add(20 * time.Minute); ; time.Sleep(500 * time.Millisecond) {
		if have, err := state.CountJobs(ctx, filter); have == want && err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("%d jobs are %+v, not %d (%v)", have, filter, want, err)
		}
	}
}

func userWithJobs(t *testing.T) *testenv.User {
	user := userOnTheLab(t)
	t.Cleanup(func() {
		user.Must("jobs", "cancel", "-ay")
		user.Run("jobs", "pool", "down", "-ay")
		awaitJobs(t, user, store.JobFilter{Open: true}, 0)
		user.Must("api", "stop")
	})
	return user
}

func TestRecoveryOfAManagedJob(t *testing.T) {
	user := userWithJobs(t)
	follower := user.Command("jobs", "launch", "-y", "echo running; sleep 3600")
	output, err := follower.StdoutPipe()
	if err != nil || follower.Start() != nil {
		t.Fatal("the job could not be launched", err)
	}
	defer func() { _, _ = follower.Process.Kill(), follower.Wait() }()
	lines := bufio.NewScanner(output)
	awaitRunning := func() {
		for !strings.HasSuffix(lines.Text(), ") running") {
			if !lines.Scan() {
				t.Fatal("the job's log has ended")
			}
		}
		lines = bufio.NewScanner(output)
	}
	awaitRunning()

	var floor, recovery []time.Duration
	for round := range 7 {
		start := time.Now()
		runPod(t, user, fmt.Sprint("floor-", round))
		floor = append(floor, time.Since(start))
		succeed(t, user.Program("kubectl", "delete", "pods", "-l", "floor=yes"))
		if round == 4 {
			time.Sleep(31 * time.Second) // or the controller would slow a job whose attempts keep ending at once
		}
		// Forced, the pod is gone when the command returns, and nothing has had notice.
		succeed(t, user.Program("kubectl", "delete", "pods", "-l", "aloft.run/cluster", "--force", "--wait=false"))
		start = time.Now()
		awaitRunning()
		recovery = append(recovery, time.Since(start))
	}
	judge(t, "managed job, from pod gone to running again", 2, floor, recovery)
}

func TestThousandJobsThroughAPool(t *testing.T) {
	const count = 1000
	user := userWithJobs(t)
	user.Must("jobs", "pool", "apply", "-y", "-p", "four", user.Write("pool.yaml", "{pool: {workers: 4}, setup: 'true'}"))
	testenv.Eventually(t, 2*time.Minute, func() error {
		if status := user.Must("jobs", "pool", "status"); !strings.Contains(status, "4/4") {
			return fmt.Errorf("the pool is not ready:\n%s", status)
		}
		return nil
	})
	start := time.Now()
	user.Must("jobs", "launch", "-y", "-p", "four", "--num-jobs", fmt.Sprint(count), "echo $SKYPILOT_JOB_RANK")
	awaitJobs(t, user, store.JobFilter{Open: true}, 0)
	rate := count / time.Since(start).Seconds()
	succeeded := strings.Count(user.Must("jobs", "queue", "-a"), "SUCCEEDED")
	verdict(t, rate >= 20 && succeeded == count, "%-46s %.1f jobs a second (least 20), %d succeeded", "1,000 jobs through a pool of 4",
		rate, succeeded)
}

func TestTenThousandRunningJobs(t *testing.T) {
	const count = 10_000
	user, program := testenv.NewUser(t), filepath.Join(t.TempDir(), "simfleet")
	succeed(t, exec.CommandContext(t.Context(), "go", "build", "-tags", "bench", "-o", program, "./simfleet"))
	user.Vars["SIMFLEET"] = "127.0.0.1:" + freePort(t)
	for _, args := range [][]string{{"nodes", user.Vars["SIMFLEET"]}, {"api", "start", "--foreground", "--single-user", "--port", "0"}} {
		process := exec.CommandContext(t.Context(), program, args...)
		process.Env = user.Vars.List()
		if process.Start() != nil {
			t.Fatal("simfleet did not start")
		}
		// The nodes end with their process, so their records go too.
		t.Cleanup(func() { _, _ = process.Wait(), os.RemoveAll(user.Vars.StateDir()) })
	}
	var notice server.RunFile
	testenv.Eventually(t, time.Minute, func() error {
		text, _ := os.ReadFile(filepath.Join(user.Vars.StateDir(), "server", "server.json"))
		return json.Unmarshal(text, &notice)
	})
	timeQueue := func() (times []time.Duration) {
		for range 21 {
			start := time.Now()
			user.Must("jobs", "queue")
			times = append(times, time.Since(start))
		}
		return times
	}
	empty := timeQueue()

	connection, err := client.New(notice.Login)
	if err != nil {
		t.Fatal(err)
	}
	defer connection.Close()
	job := api.LaunchJobRequest{
		Tasks: []api.JobTaskRequest{{Task: &task.Task{Name: "train", NumNodes: 1, Run: "train", Resources: []task.Resources{{}}}}},
	}
	ops, start := api.NewClient(connection), time.Now()
	var submitting errgroup.Group
	submitting.SetLimit(8)
	for range count {
		submitting.Go(func() error {
			_, err := ops.LaunchJob(t.Context(), api.Call{}, api.JobSubmission{LaunchJobRequest: job}, upload.LocalFiles{}, nil)
			return err
		})
	}
	if err := submitting.Wait(); err != nil {
		t.Fatal(err)
	}
	running := store.JobFilter{Statuses: []store.JobStatus{store.JobRunning}}
	awaitJobs(t, user, running, count)
	t.Logf("all were running after %s", time.Since(start).Round(time.Second))
	judge(t, "jobs queue, with 10,000 running", 10, empty, timeQueue())

	// The highest of each two minutes, as the collector makes a saw of it.
	var resident []float64
	var status []byte
	for range 48 {
		time.Sleep(5 * time.Second)
		status, _ = os.ReadFile(fmt.Sprintf("/proc/%d/status", notice.PID))
		resident = append(resident, peakMiB(strings.NewReplacer("VmHWM", "", "VmRSS", "VmHWM").Replace(string(status))))
	}
	awaitJobs(t, user, running, count)
	peak, early, late := peakMiB(string(status)), slices.Max(resident[:24]), slices.Max(resident[24:])
	verdict(t, 0 < peak && peak <= 1024, "%-46s %.0f MiB at its peak (limit 1024)", "controller of 10,000 running jobs", peak)
	verdict(t, late <= 1.05*early, "%-46s %.0f MiB, and two minutes later %.0f (limit +5%%)", "its memory over time", early, late)
}
