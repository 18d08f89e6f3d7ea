//go:build bench

package bench_test

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/testenv"
)

func userOnTheLab(t *testing.T) *testenv.User {
	_, bash, _ := testenv.Images()
	return testenv.KubernetesAlone(t).NewUser(bash)
}

// runPod is the least that Kubernetes needs to run a command in a new pod.
func runPod(t *testing.T, user *testenv.User, name string) {
	_, image, _ := testenv.Images()
	startPod(t, user, name, image)
	succeed(t, user.Program("kubectl", "exec", name, "--", "echo", "hi"))
}

func startPod(t *testing.T, user *testenv.User, name, image string) {
	succeed(t, user.Program("kubectl", "run", name, "--image", image, "--restart=Never", "--labels=floor=yes", "--",
		"sh", "-c", "trap exit TERM; sleep 3600 & wait"))
	succeed(t, user.Program("kubectl", "wait", "--for=condition=Ready", "pod/"+name))
}

func deletePods(t *testing.T, user *testenv.User) {
	succeed(t, user.Program("kubectl", "delete", "pods", "-l", "floor=yes"))
}

const launchRounds = 15

// stagger delays the next round by a part of a second that differs each time. A kubelet reports its pods once a second, and the
// end of one round falls just after such a report. Without this, each contender would always start at the same point of that cycle.
func stagger(round int) { time.Sleep(time.Duration(round) * time.Second / launchRounds) }

func TestLaunch(t *testing.T) {
	user := userOnTheLab(t)
	for _, nodes := range []int{1, 4} {
		compare(t, fmt.Sprintf("launch, %d node(s)", nodes), launchRounds, 1.1, contender{
			run: func(round int) {
				var pods sync.WaitGroup
				for i := range nodes {
					pods.Go(func() { runPod(t, user, fmt.Sprintf("floor-%d-%d-%d", nodes, round, i)) })
				}
				pods.Wait()
			},
			after: func(round int) { deletePods(t, user); stagger(round) },
		}, contender{
			run: func(round int) {
				user.Must("launch", "-y", "-c", fmt.Sprintf("c%d-%d", nodes, round), "--num-nodes", strconv.Itoa(nodes), "echo hi")
			},
			after: func(round int) { user.Must("down", "-ay"); stagger(round) },
		})
	}
}

// On this image python is on the PATH only once ~/.bashrc has activated conda, so the baseline runs an interactive bash, as a job does.
func TestLaunchOfAPythonTask(t *testing.T) {
	const image, script = "lab.test/default:1", `python -c 'print("answer", 6 * 7)'`
	user := testenv.KubernetesAlone(t).NewUser(image)
	var finish func()
	compare(t, "launch to the first line of Python", launchRounds, 1.15, contender{
		run: func(round int) {
			name := fmt.Sprint("floor-", round)
			startPod(t, user, name, image)
			finish = awaitLine(t, user.Program("kubectl", "exec", name, "--", "bash", "-ic", script), "answer 42")
		},
		after: func(round int) { finish(); deletePods(t, user); stagger(round) },
	}, contender{
		run: func(round int) {
			finish = awaitLine(t, user.Command("launch", "-y", "-c", fmt.Sprint("python-", round), script), "answer 42")
		},
		after: func(round int) { finish(); user.Must("down", "-ay"); stagger(round) },
	})
}

// awaitLine starts a command, and returns once it has printed a line with an ending. finish waits for it to succeed.
func awaitLine(t *testing.T, cmd *exec.Cmd, ending string) (finish func()) {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(stdout); !strings.HasSuffix(lines.Text(), ending); {
		if !lines.Scan() {
			t.Fatalf("%q ended (%v) without printing %q: %s", cmd.Args, cmd.Wait(), ending, &stderr)
		}
	}
	return func() {
		_, _ = io.Copy(io.Discard, stdout)
		if err := cmd.Wait(); err != nil {
			t.Errorf("%q: %v: %s", cmd.Args, err, &stderr)
		}
	}
}

func TestRunningCluster(t *testing.T) {
	user := userOnTheLab(t)
	runPod(t, user, "floor")
	user.Must("launch", "-y", "-c", "dev", "echo hi")
	aloft := func(args ...string) contender { return contender{run: func(int) { user.Must(args...) }} }
	floor := contender{run: func(int) { succeed(t, user.Program("kubectl", "exec", "floor", "--", "echo", "hi")) }}
	compare(t, "exec", 21, 2, floor, aloft("exec", "dev", "echo hi"))
	compare(t, "relaunch on a running cluster", 21, 3, floor, aloft("launch", "-y", "-c", "dev", "echo hi"))
	compare(t, "ssh NAME true", 21, 2, floor, contender{run: func(int) {
		succeed(t, user.Program("ssh", "-F", filepath.Join(user.Home, ".ssh", "config"), "dev", "true"))
	}})

	// All that the kernel charges to the container, the cached agent binary included.
	time.Sleep(5 * time.Second)
	pod := strings.TrimSpace(succeed(t, user.Program("kubectl", "get", "pods", "-l", "floor!=yes", "-o", "name")))
	usage := succeed(t, user.Program("kubectl", "exec", pod, "--", "sh", "-c",
		"cd /sys/fs/cgroup; cat memory.current || cat memory/memory.usage_in_bytes"))
	bytes, err := strconv.ParseFloat(strings.TrimSpace(usage), 64)
	verdict(t, err == nil && bytes <= 20<<20, "%-46s %.1f MiB (limit 20)", "idle memory in the head pod", bytes/(1<<20))
}

func TestStatusOfAThousandClusters(t *testing.T) {
	user := userOnTheLab(t)
	runPod(t, user, "floor")
	user.Must("launch", "-y", "-c", "dev", "echo hi")
	state, err := store.Open(t.Context(), user.Vars.StateDir())
	if err != nil {
		t.Fatal(err)
	}
	defer state.Close()
	original, err := state.Cluster(t.Context(), "dev")
	if err != nil {
		t.Fatal(err)
	}
	keys, _ := state.Keys(t.Context(), original)
	for i := range 999 {
		c := *original
		c.Name, c.CloudName = fmt.Sprint("copy-", i), fmt.Sprint("copy-", i)
		if err := state.AddCluster(t.Context(), &c, keys); err != nil {
			t.Fatal(err)
		}
		defer state.RemoveCluster(t.Context(), &c) //nolint:errcheck // down would remove them too, only slowly
	}
	if rows := strings.Count(user.Must("status"), " UP "); rows != 1000 {
		t.Fatalf("status lists %d clusters", rows)
	}
	compare(t, "status, with 1,000 clusters on record", 21, 1,
		contender{run: func(int) { succeed(t, user.Program("kubectl", "get", "pods")) }},
		contender{run: func(int) { user.Must("status") }})
}
