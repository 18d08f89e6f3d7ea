package server_test

import (
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestOnlyTheirOwnerSeesEnvs(t *testing.T) {
	t.Parallel()
	image, _, _ := testenv.Images()
	server := testenv.Kubernetes(t).NewUser(image).StartAPIServer()
	ann, bob := server.NewMember("ann", "user"), server.NewMember("bob", "user")
	envs := []string{"--env", "LR=0.012345", "--env", "HF_TOKEN=hunter2", "--cpus", "0.5", "-y"}
	ann.Must(append([]string{"launch", "-c", "dev"}, envs...)...)
	ann.Must(append([]string{"jobs", "launch", "true"}, envs...)...)
	pool := ann.Write("pool.yaml", "pool: {min_workers: 0, max_workers: 1}")
	ann.Must(append([]string{"jobs", "pool", "apply", "-p", "workers", pool}, envs...)...)
	defer ann.Must("jobs", "pool", "down", "-y", "workers")

	for _, list := range []string{"status -u", "jobs queue -u", "jobs pool status workers"} {
		args := strings.Fields(list + " -o json")
		if seen := ann.Must(args...); !strings.Contains(seen, "0.012345") || strings.Contains(seen, "hunter2") {
			t.Errorf("%s shows ann:\n%s", list, seen)
		}
		if seen := bob.Must(args...); !strings.Contains(seen, `"ann"`) || strings.Contains(seen, "0.012345") {
			t.Errorf("%s shows bob:\n%s", list, seen)
		}
	}
}
