//go:build bench

package bench_test

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/store"
)

// The job fails as soon as its driver reports a fault, as one that uses its GPU does. The lab's H100s and L4s are on different nodes.
const jobOnEitherNode = `name: train
resources: {ordered: [{accelerators: "H100:1"}, {accelerators: "L4:1"}]}
run: |
  mkdir ~/.gpu
  echo "running on $(nvidia-smi --query-gpu=name --format=csv,noheader)"
  until [ -s ~/.gpu/gpu_recovery_action ]; do sleep 0.05; done
  exit 1
`

func TestRecoveryFromABadGPU(t *testing.T) {
	user := userWithJobs(t)
	user.Write("~/.sky/config.yaml", "tools: {supply: false}\n")
	file := user.Write("task.yaml", jobOnEitherNode)
	var floor, recovery []time.Duration
	for round := range 5 {
		start := time.Now()
		runPod(t, user, fmt.Sprint("floor-", round))
		floor = append(floor, time.Since(start))
		deletePods(t, user)

		follower := user.Command("jobs", "launch", "-y", file)
		output, err := follower.StdoutPipe()
		if err != nil || follower.Start() != nil {
			t.Fatal("the job could not be launched", err)
		}
		lines := bufio.NewScanner(output)
		awaitRunningOn := func(gpu string) {
			for !strings.Contains(lines.Text(), ") running on ") || !strings.Contains(lines.Text(), gpu) {
				if !lines.Scan() {
					t.Fatal("the job's log has ended")
				}
			}
		}
		awaitRunningOn("H100")
		start = time.Now()
		user.Must("ssh", fmt.Sprint("train-", round+1), "echo Reset >~/.gpu/gpu_recovery_action")
		awaitRunningOn("L4")
		recovery = append(recovery, time.Since(start))

		_, _ = follower.Process.Kill(), follower.Wait()
		user.Must("jobs", "cancel", "-ay")
		awaitJobs(t, user, store.JobFilter{Open: true}, 0)
		user.Must("nodes", "clear", "--all")
	}
	judge(t, "managed job, from a bad GPU to another node", 3, floor, recovery)
}
