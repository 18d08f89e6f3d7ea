package kubernetes_test

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

const (
	// standIn is built like SkyPilot's image: its user is sky, by name, who may use sudo.
	standIn       = "lab.test/default:1"
	skyPilotImage = "us-docker.pkg.dev/sky-dev-465/skypilotk8s/skypilot:202605150216"
)

func labNodes() []string { return []string{"node1", "node2", "node3"} }

func labPath(parts ...string) string {
	return filepath.Join(cmp.Or(os.Getenv("KUBELAB_DIR"), "/var/lib/kubelab"), filepath.Join(parts...))
}

func (w *world) ctr(node string, args ...string) string {
	w.t.Helper()
	return w.kubelab(append([]string{"exec", "ctr", "-a", labPath(node, "containerd.sock"), "-n", "k8s.io"}, args...)...)
}

func (w *world) needImage(image string) {
	w.t.Helper()
	w.needLab()
	testenv.Need(w.t, strings.Contains(w.ctr("node1", "images", "ls", "-q"), image), image+" is missing: run lab/extras")
}

// loadAs gives an image of the lab's another name on every node, until the test ends.
func (w *world) loadAs(image, name string) {
	w.t.Helper()
	w.needImage(image)
	for _, node := range labNodes() {
		w.ctr(node, "images", "tag", "--force", image, name)
		w.t.Cleanup(func() { w.ctr(node, "images", "rm", name) })
	}
}

func TestTheDefaultImage(t *testing.T) {
	w := newWorld(t)
	w.loadAs(standIn, skyPilotImage)
	w.Write("~/.aloft/config.yaml", "")
	w.Write("in/data", "a folder\n")
	w.Write("note", "a file\n")
	w.Write("task.yaml", `
file_mounts: {/data/in: in, /etc/note: note}
run: echo $(id -un) has $(cat /data/in/data /etc/note) as $(sudo -n id -un); touch /data/in/new`)
	w.has(w.Must(w.launch("c", "", "task.yaml")...), "sky has a folder a file as root")
	w.has(w.get("pod/"+head("c"), "{.spec.containers[0].image}"), "^"+skyPilotImage+"$")

	tagged := func(tag string) []string { return w.launch("d", "", "--infra", "k8s", "--image-id", tag, "id -un") }
	w.has(w.fails(tagged("skypilot:gpu-debian-10")...), "not one of SkyPilot's images for Kubernetes; those are .*custom-gpu-ubuntu-2204")
	w.Kubectl("label", "namespace", w.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	w.has(w.Must(tagged("skypilot:custom-cpu-ubuntu-2204")...), `\) sky$`)
}

func TestAReplacedPodGetsTheImageOfItsSiblings(t *testing.T) {
	w := newWorld(t)
	root, _, _ := testenv.Images()
	w.Must(w.launch("c", "default_image: "+root, "--num-nodes", "2", "true")...)
	w.Kubectl("delete", "pod", "c-0123abcd-worker1", "--grace-period=1")
	w.Write("~/.aloft/config.yaml", "")
	w.has(w.Must(w.launch("c", "", "--num-nodes", "2", "echo as $(id -u)")...), `\(worker1[^\n]*as 0$`)
}
