package scenarios_test

import (
	"path"
	"path/filepath"
	"slices"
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
	//   client     the nodes are on the user's own machine
	//   gpus       a node can have two H100s, real or played
	//   rsync      the nodes have rsync
	//   hostnames  each node has a host name that is made from the cluster's
	//   zone       clusters are in a zone
	//   team       commands go through a team's server, which keeps the state
	has []string
}

func targets() []target {
	sh, bash, nonRoot := testenv.Images()
	admin := (*testenv.Cluster).NewUser
	return []target{
		{"local", onLocal, []string{"bash", "client", "gpus", "rsync"}},
		// Each image, each role and each way to the cluster comes once.
		{"kubernetes-sh", onKubernetes(sh, admin), []string{"absolute", "gpus", "hostnames"}},
		{"kubernetes-nonroot", onKubernetes(nonRoot, newLimitedUser), []string{"bash", "absolute", "gpus", "hostnames"}},
		{"team-server", throughTeamServer(onKubernetes(bash, admin)), []string{"bash", "absolute", "gpus", "hostnames", "team"}},
		{"ssh-bare", onPool(""), []string{"bash", "gpus", "rsync"}},
		{"ssh-container", onPool("lab.test/nonroot:1"), []string{"bash", "gpus", "absolute"}},
		{"slurm", onSlurm, []string{"bash", "gpus", "rsync", "zone"}},
	}
}

// skipRepeat skips a scenario that does not touch what sets a target apart from the one that it is built on.
func skipRepeat(t testing.TB, place target, scenario string) {
	repeats := map[string][]string{
		"kubernetes-nonroot": {"agent_crash", "cancel", "corpus", "gpus", "lifecycle", "multinode", "workdir", "TestInterruptDetaches"},
		"team-server":        {"agent_crash", "autodown", "corpus", "multinode"},
		"ssh-container":      {"cancel", "corpus", "discover", "workdir", "TestInterruptDetaches", "TestKilledClient"},
	}
	if slices.Contains(repeats[place.name], scenario) {
		testenv.SkipRepeat(t)
	}
}

// newLimitedUser cannot see which images the nodes have, so each of their pods would first fail to pull its image.
// TestALoadedImageIsFoundWithoutTheRightToListNodes goes that way.
func newLimitedUser(cluster *testenv.Cluster, image string) *testenv.User {
	user := cluster.NewLimitedUser(image)
	user.Write("~/.sky/config.yaml", "kubernetes: {pod_config: {spec: {containers: [{imagePullPolicy: IfNotPresent}]}}}")
	return user
}

func onLocal(t testing.TB) (*testenv.User, []string) {
	var state string
	t.Cleanup(func() {
		if left := testenv.Processes(state); len(left) > 0 && state != "" {
			t.Errorf("down left %v", left)
		}
	})
	user := testenv.NewUser(t)
	state = user.Vars.StateDir()
	testenv.WriteDriver(t, user.Vars.Home(), slices.Repeat([]string{"NVIDIA H100 80GB HBM3"}, 4)...)
	user.Vars["PATH"] = filepath.Join(user.Vars.Home(), "bin") + ":" + user.Vars["PATH"]
	return user, []string{"--infra", "local"}
}

// throughTeamServer gives a place's credentials to a server, and returns a user of that who has none.
func throughTeamServer(setUp func(testing.TB) (*testenv.User, []string)) func(testing.TB) (*testenv.User, []string) {
	return func(t testing.TB) (*testenv.User, []string) {
		admin, flags := setUp(t)
		admin.Vars["USER"] = "admin"
		return admin.StartAPIServer().NewMember("tester", "user"), flags
	}
}

func throughOwnServer(t testing.TB) (*testenv.User, []string) {
	user, flags := onLocal(t)
	user.StartAPIServer("--single-user")
	return user, flags
}

// onEveryProvider runs a test once for each way of making a node, with the start of a command that launches there.
func onEveryProvider(t *testing.T, test func(t *testing.T, place target, user *testenv.User, launch []string)) {
	t.Parallel()
	for _, place := range targets() {
		if place.name == "kubernetes-sh" {
			continue
		}
		t.Run(place.name, func(t *testing.T) {
			skipRepeat(t, place, path.Dir(t.Name()))
			t.Parallel()
			user, flags := place.setUp(t)
			test(t, place, user, slices.Clip(append([]string{"launch", "-y"}, flags...)))
		})
	}
}

func onKubernetes(image string, newUser func(*testenv.Cluster, string) *testenv.User) func(testing.TB) (*testenv.User, []string) {
	return func(t testing.TB) (*testenv.User, []string) {
		cluster := testenv.Kubernetes(t)
		t.Cleanup(func() {
			if left := cluster.Leftovers(); len(left) > 0 {
				t.Errorf("down left %v", left)
			}
		})
		return newUser(cluster, image), []string{"--infra", "k8s"}
	}
}

// onPool is a pool of hosts with an unprivileged login. Without an image, tasks run on the hosts themselves.
func onPool(image string) func(testing.TB) (*testenv.User, []string) {
	return func(t testing.TB) (*testenv.User, []string) {
		const hosts = 3
		options, flags := sshhost.Options{Cron: true, GPUs: []string{"NVIDIA H100", "NVIDIA H100"}}, []string{"--infra", "ssh/lab"}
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

func onSlurm(t testing.TB) (*testenv.User, []string) {
	account := testenv.Slurm(t)
	t.Cleanup(func() {
		if left := account.Leftovers(""); len(left) > 0 {
			t.Errorf("down left %v", left)
		}
	})
	return account.NewUser(), []string{"--infra", "slurm/" + testenv.SlurmCluster + "/main"}
}
