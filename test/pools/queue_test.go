package pools_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

func TestManagedJobsTakeTurnsForTheHostsGPUs(t *testing.T) {
	two := sshhost.Options{GPUs: []string{h100, h100}}
	_, user := lab(t, two, two)
	t.Cleanup(func() { user.Run("jobs", "cancel", "-ay"); user.Run("jobs", "wait", "1-2"); user.Must("api", "stop") })
	submit := func(flags ...string) {
		user.Must(append([]string{"jobs", "launch", "-dy", "--infra", "ssh/lab", `echo "on $(uname -n)/$CUDA_VISIBLE_DEVICES."`}, flags...)...)
	}
	busy := want(t, user.Must(launch("dev", "--gpus", "H100", `echo "on $(uname -n)."`)...), `on (host\d)\.$`)

	// Left to itself, the provider would take the emptier host.
	submit("--gpus", "H100")
	want(t, user.Must("jobs", "logs", "1"), "on "+busy+`/1\.$`)

	submit("--gpus", "H100:2", "--num-nodes", "2")
	testenv.Eventually(t, time.Minute, func() error {
		if queue := user.Must("jobs", "queue"); !strings.Contains(queue, "waiting for 2 nodes with 2 H100 each; 3 are free in all") {
			return fmt.Errorf("the job does not say what it waits for:\n%s", queue)
		}
		return nil
	})
	user.Must("down", "-y", "dev")
	want(t, user.Must("jobs", "logs", "2"), `on host1/0,1\.$`, `on host2/0,1\.$`)
	testenv.Eventually(t, time.Minute, func() error {
		if queue := user.Must("jobs", "queue", "-o", "json"); strings.Count(queue, `"DONE"`) != 2 {
			return fmt.Errorf("the jobs are not done:\n%s", queue)
		}
		return nil
	})
}
