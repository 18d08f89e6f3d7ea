package scenarios_test

import (
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// target is a place where every scenario must pass.
type target struct {
	name string
	// setUp makes a user who can launch there, and returns the flags that make `launch` do so.
	setUp func(t testing.TB) (*testenv.User, []string)
	// has lists what scenarios may ask about with [has:WORD]:
	//   bash       the nodes have bash
	//   absolute   files can be mounted at absolute paths
	//   hostnames  each node has a host name of its own
	has []string
}

func targets() []target {
	sh, bash, nonRoot := testenv.Images()
	return []target{
		{"local", onLocal, []string{"bash"}},
		{"kubernetes-sh", onKubernetes(sh), []string{"absolute", "hostnames"}},
		{"kubernetes-bash", onKubernetes(bash), []string{"bash", "absolute", "hostnames"}},
		{"kubernetes-nonroot", onKubernetes(nonRoot), []string{"bash", "absolute", "hostnames"}},
	}
}

func onLocal(t testing.TB) (*testenv.User, []string) {
	return testenv.NewUser(t), []string{"--infra", "local"}
}

func onKubernetes(image string) func(testing.TB) (*testenv.User, []string) {
	return func(t testing.TB) (*testenv.User, []string) {
		cluster := testenv.Kubernetes(t)
		t.Cleanup(func() {
			if left := cluster.Leftovers(); len(left) > 0 {
				t.Errorf("down left %v", left)
			}
		})
		return cluster.NewUser(image), []string{"--infra", "k8s"}
	}
}
