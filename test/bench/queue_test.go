//go:build bench

package bench_test

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// Each job takes all four L4s of the lab. They are free when its pod has been deleted.
func TestFromFreeGPUsToTheNextJob(t *testing.T) {
	user := userWithJobs(t)
	var floor, handover []time.Duration
	for round := range launchRounds {
		start := time.Now()
		runPod(t, user, fmt.Sprint("floor-", round))
		floor = append(floor, time.Since(start))
		deletePods(t, user)
		stagger(round)
	}

	watch := user.Program("kubectl", "get", "pods", "--watch-only", "--output-watch-events", "--no-headers")
	events, err := watch.StdoutPipe()
	if err != nil || watch.Start() != nil {
		t.Fatal("the pods cannot be watched", err)
	}
	defer func() { _, _ = watch.Process.Kill(), watch.Wait() }()
	freed := make(chan time.Time, launchRounds+1)
	go func() {
		for lines := bufio.NewScanner(events); lines.Scan(); {
			if strings.HasPrefix(lines.Text(), "DELETED") {
				freed <- time.Now()
			}
		}
	}()
	user.Must("jobs", "launch", "-dy", "--gpus", "L4:4", "--num-jobs", fmt.Sprint(launchRounds+1),
		`echo running; sleep 1.$((SKYPILOT_JOB_RANK * 6 + 10))`)
	for id := 1; id <= launchRounds+1; id++ {
		finish := awaitLine(t, user.Command("jobs", "logs", fmt.Sprint(id)), ") running")
		if id > 1 {
			handover = append(handover, time.Since(<-freed))
		}
		finish()
	}
	judge(t, "from free GPUs to the next job's first line", 1.5, floor, handover)
}

func TestAHundredThousandWaitingJobs(t *testing.T) {
	server := userOnTheLab(t).StartAPIServer()
	users := []*testenv.User{server.NewMember("ada", "user"), server.NewMember("bob", "user")}
	server.Admin.Must("launch", "-y", "-c", "hog", "--gpus", "L4:4")
	timeQueue := func() (times []time.Duration) {
		for range 21 {
			start := time.Now()
			users[0].Must("jobs", "queue")
			times = append(times, time.Since(start))
		}
		return times
	}
	empty, start := timeQueue(), time.Now()
	for i := range 10 {
		users[i%2].Must("jobs", "launch", "-dy", "--gpus", "L4", "--num-jobs", "10000", "true")
	}
	testenv.Eventually(t, 20*time.Minute, func() error {
		time.Sleep(time.Second)
		if last := users[1].Must("jobs", "queue", "100000", "-o", "json"); !strings.Contains(last, `"queue_position": 100000`) {
			return fmt.Errorf("the last job is not at the end of the line: %s", last)
		}
		return nil
	})
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.PID))
	t.Logf("all were in line after %s, and the server's peak was %.0f MiB", time.Since(start).Round(time.Second), peakMiB(string(status)))
	judge(t, "jobs queue, with 100,000 waiting", 10, empty, timeQueue())

	// Cancelling thousands at once must not stall the server either.
	start = time.Now()
	users[0].Must("jobs", "cancel", "-y", "1-10000")
	if ended := users[0].Run("jobs", "wait", "1-10000"); ended.Code != 103 {
		t.Errorf("waiting for the cancelled jobs gave %d", ended.Code)
	}
	t.Logf("10,000 of them were cancelled in %s", time.Since(start).Round(time.Second))

	// None may start when the cluster that holds the GPUs is taken down.
	server.Admin.Write("~/.aloft/config.yaml", "limits: {gpus: 0}")
	testenv.Eventually(t, time.Minute, func() error {
		if queue := users[0].Must("jobs", "queue"); !strings.Contains(queue, "limits.gpus of 0") {
			return fmt.Errorf("the limit is not yet in force:\n%s", queue)
		}
		return nil
	})
}
