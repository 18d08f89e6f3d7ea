package scenarios_test

import (
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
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
		{"ssh-bare", onPool(""), []string{"bash", "hostnames"}},
		{"ssh-container", onPool("lab.test/nonroot:1"), []string{"bash", "absolute", "hostnames"}},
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

// onPool is a pool of hosts with an unprivileged login. Without an image, tasks run on the hosts themselves.
func onPool(image string) func(testing.TB) (*testenv.User, []string) {
	return func(t testing.TB) (*testenv.User, []string) {
		const hosts = 2
		options, flags := sshhost.Options{Cron: true}, []string{"--infra", "ssh/lab"}
		if image != "" {
			options.Docker, flags = []string{image}, append(flags, "--image-id", "docker:"+image)
		}
		network := sshhost.NewNetwork(t)
		for range hosts {
			network.AddHost(options)
		}
		t.Cleanup(func() {
			if left := network.Leftovers(""); len(left) > 0 {
				t.Errorf("down left %v", left)
			}
		})
		return network.NewUser(t), flags
	}
}
