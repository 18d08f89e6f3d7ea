//go:build bench

package bench_test

import (
	"bytes"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/testenv"
)

func TestLaunchOfSixtyFourNodes(t *testing.T) {
	floor, aloft := wideLaunch(t, userOnTheLab(t), 64)
	compare(t, "launch, 64 nodes", 3, 1.5, floor, aloft)
}

// The baseline is the floor, and then one upload of the agent to a pod, both through the link.
func TestLaunchOverASlowLink(t *testing.T) {
	_, image, _ := testenv.Images()
	cluster := testenv.KubernetesAlone(t)
	user := cluster.NewUser(image)
	link := testenv.Link{Delay: 50 * time.Millisecond, Up: testenv.Wire{BitsPerSecond: 10e6}, Down: testenv.Wire{BitsPerSecond: 10e6}}
	cluster.Behind(&link, user)
	agent, err := testenv.Agents(t).Linux(t.Context(), runtime.GOARCH)
	if err != nil {
		t.Fatal(err)
	}
	floor, aloft := wideLaunch(t, user, 32)
	compare(t, "launch, 32 nodes, behind 10 Mbit/s and 50 ms", 3, 1.25, contender{
		run: func(round int) {
			floor.run(round)
			upload := user.Program("kubectl", "exec", "-i", "floor-0", "--", "wc", "-c")
			upload.Stdin = bytes.NewReader(agent)
			if arrived := strings.TrimSpace(succeed(t, upload)); arrived != strconv.Itoa(len(agent)) {
				t.Errorf("%s of %d bytes arrived", arrived, len(agent))
			}
		},
		after: floor.after,
	}, aloft)
}

// wideLaunch runs `echo hi` on new pods: by kubectl's create, wait and an exec in each, and by a launch.
func wideLaunch(t *testing.T, user *testenv.User, nodes int) (floor, aloft contender) {
	_, image, _ := testenv.Images()
	var manifest strings.Builder
	for i := range nodes {
		fmt.Fprintf(&manifest, `---
{apiVersion: v1, kind: Pod, metadata: {name: floor-%d, labels: {floor: "yes"}}, spec: {restartPolicy: Never, containers: [
  {name: main, image: %s, command: [sh, -c, "trap exit TERM; sleep 3600 & wait"], resources: {requests: {cpu: 2, memory: 2Gi}}}]}}
`, i, image)
	}
	file := user.Write("pods.yaml", manifest.String())
	return contender{
			run: func(int) {
				succeed(t, user.Program("kubectl", "create", "-f", file))
				succeed(t, user.Program("kubectl", "wait", "--for=condition=Ready", "--timeout=4m", "pods", "-l", "floor=yes"))
				var execs sync.WaitGroup
				for i := range nodes {
					execs.Go(func() { succeed(t, user.Program("kubectl", "exec", fmt.Sprint("floor-", i), "--", "echo", "hi")) })
				}
				execs.Wait()
			},
			after: func(int) { succeed(t, user.Program("kubectl", "delete", "pods", "-l", "floor=yes")) },
		}, contender{
			run: func(int) {
				if output := user.Must("launch", "-y", "-c", "wide", "--num-nodes",
					strconv.Itoa(nodes), "echo hi"); strings.Count(output, ") hi\n") != nodes {
					t.Errorf("not every node ran the job:\n%s", output)
				}
			},
			after: func(int) { user.Must("down", "-ay") },
		}
}

func TestGPUsListOfALargeCluster(t *testing.T) {
	const nodes, podsEach = 2000, 10
	user := testenv.NewUser(t)
	client := startAPIServer(t, user)
	var filling errgroup.Group
	filling.SetLimit(32)
	for n := range nodes {
		filling.Go(func() error {
			node, err := client.Nodes().Create(t.Context(), gpuNode(n))
			for p := 0; err == nil && p < podsEach; p++ {
				_, err = client.Pods().Create(t.Context(), podOn(node.Name, p))
			}
			return err
		})
	}
	if err := filling.Wait(); err != nil {
		t.Fatal(err)
	}

	t.Log("the API server is full")

	var peakKiB int64
	compare(t, "gpus list, 2,000 nodes and 20,000 pods", 1, 0.5, contender{run: func(int) {
		if err := user.Program("kubectl", "get", "nodes,pods", "-A", "-o", "json").Run(); err != nil {
			t.Error(err)
		}
	}}, contender{run: func(int) {
		cmd := user.Command("gpus", "list")
		if output := succeed(t, cmd); !strings.Contains(output, "6000 of 16000 free") {
			t.Errorf("the count is wrong:\n%s", output)
		}
		peakKiB = max(peakKiB, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
	}})
	verdict(t, peakKiB < 200<<10, "%-46s %.1f MiB (limit 200)", "gpus list, peak memory", float64(peakKiB)/1024)
}

// startAPIServer runs an API server with no controllers, and makes it the user's.
func startAPIServer(t *testing.T, user *testenv.User) *kubeapi.Client {
	testenv.NeedPrograms(t, "etcd", "kube-apiserver", "kubectl", "openssl")
	dir, etcd, peer, port := t.TempDir(), "http://127.0.0.1:"+freePort(t), "http://127.0.0.1:"+freePort(t), freePort(t)
	key := filepath.Join(dir, "key")
	succeed(t, user.Program("openssl", "genrsa", "-out", key, "2048"))
	for _, args := range [][]string{
		{
			"etcd", "--data-dir", filepath.Join(dir, "etcd"), "--listen-client-urls", etcd, "--advertise-client-urls",
			etcd, "--listen-peer-urls", peer,
		},
		{
			"kube-apiserver", "--etcd-servers", etcd, "--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", port,
			"--endpoint-reconciler-type", "none", "--cert-dir", dir, "--token-auth-file", user.Write("tokens", "bench,bench,1,system:masters\n"),
			"--service-account-key-file", key, "--service-account-signing-key-file", key, "--service-account-issuer", "https://bench.test",
			"--disable-admission-plugins", "ServiceAccount,TaintNodesByCondition",
		},
	} {
		server := exec.CommandContext(t.Context(), args[0], args[1:]...)
		if err := server.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = server.Wait() })
	}
	user.Vars["KUBECONFIG"] = user.Write("kubeconfig", fmt.Sprintf(`
apiVersion: v1
kind: Config
current-context: large
contexts: [{name: large, context: {cluster: large, user: bench}}]
clusters: [{name: large, cluster: {server: "https://127.0.0.1:%s", certificate-authority: %s/apiserver.crt}}]
users: [{name: bench, user: {token: bench}}]`, port, dir))
	testenv.Eventually(t, 2*time.Minute, func() error { return user.Program("kubectl", "get", "namespace", "default").Run() })
	contexts, err := kubeapi.LoadContexts(user.Vars)
	if err != nil {
		t.Fatal(err)
	}
	client, err := contexts.Connect("large", "default")
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func freePort(t *testing.T) string {
	var config net.ListenConfig
	listener, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func gpuNode(n int) *corev1.Node {
	has := corev1.ResourceList{
		"cpu": resource.MustParse("192"), "memory": resource.MustParse("2Ti"), "nvidia.com/gpu": resource.MustParse("8"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", n), Labels: map[string]string{"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}},
		Status: corev1.NodeStatus{
			Capacity: has, Allocatable: has, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	for i := range 60 { // as feature discovery leaves them
		node.Labels[fmt.Sprint("feature.node.kubernetes.io/cpu-cpuid.", i)] = "true"
	}
	return node
}

// podOn is one of a node's pods, of which every other one has a GPU.
func podOn(node string, n int) *corev1.Pod {
	main := corev1.Container{Name: "main", Image: "lab.test/train:1",
		Command: []string{"python", "train.py"}, Resources: corev1.ResourceRequirements{
			Limits: corev1.ResourceList{
				"cpu": resource.MustParse("8"), "memory": resource.MustParse("64Gi"),
				"nvidia.com/gpu": *resource.NewQuantity(int64(n%2), resource.DecimalSI),
			},
		}}
	for i := range 10 {
		main.Env = append(main.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: "a value of the usual length"})
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(node, "-", n), Labels: map[string]string{"app": "train"}},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{main}},
	}
}
