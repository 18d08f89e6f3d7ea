package kubernetes_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aloft-run/aloft/internal/testenv"
)

// registry serves one tag on the loopback of node1, which containerd pulls from without TLS.
type registry struct {
	*httptest.Server
	image string
	layer string
	// content has each blob and manifest by its digest, and the latest manifest by its tag.
	content sync.Map
}

func (w *world) newRegistry() *registry {
	w.needLab()
	r := &registry{layer: w.kubelab("exec", "tar", "-xOf", labPath("images", "lab.test_busybox_1.tar"), "layer.tar")}
	r.Server = httptest.NewUnstartedServer(r)
	_ = r.Listener.Close()
	failed := make(chan error)
	go func() {
		runtime.LockOSThread() // the thread ends with this goroutine, and so never serves another from the wrong network
		network, err := os.Open("/run/netns/kubelab-node1")
		if err == nil {
			defer network.Close()
			err = unix.Setns(int(network.Fd()), unix.CLONE_NEWNET)
		}
		if err == nil {
			r.Listener, err = new(net.ListenConfig).Listen(w.t.Context(), "tcp", "127.0.0.1:0")
		}
		failed <- err
	}()
	if err := <-failed; err != nil {
		w.t.Fatal(err)
	}
	r.Start()
	r.image = r.Listener.Addr().String() + "/" + w.Namespace + ":dev"
	w.t.Cleanup(func() {
		r.Close()
		w.ctr("node1", append([]string{"images", "rm"}, strings.Fields(w.ctr("node1", "images", "ls", "-q", "name~="+w.Namespace))...)...)
	})
	return r
}

const manifestType = "application/vnd.oci.image.manifest.v1+json"

func (r *registry) add(content string) (digest string) {
	digest = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content)))
	r.content.Store(digest, content)
	return digest
}

// push points the tag at an image whose variable VERSION is the given one.
func (r *registry) push(version string) {
	layer := r.add(r.layer)
	config := fmt.Sprintf(`{"architecture":%q,"os":"linux","author":%q,"rootfs":{"type":"layers","diff_ids":[%q]},
		"config":{"Env":["PATH=/bin","VERSION=%s"]}}`, runtime.GOARCH, r.image, layer, version)
	manifest := fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,
		"config":{"mediaType":"application/vnd.oci.image.config.v1+json","digest":%q,"size":%d},
		"layers":[{"mediaType":"application/vnd.oci.image.layer.v1.tar","digest":%q,"size":%d}]}`,
		manifestType, r.add(config), len(config), layer, len(r.layer))
	r.add(manifest)
	r.content.Store("dev", manifest)
}

func (r *registry) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	stored, found := r.content.Load(path.Base(req.URL.Path))
	if !found {
		http.NotFound(w, req)
		return
	}
	if strings.Contains(req.URL.Path, "/manifests/") {
		w.Header().Set("Content-Type", manifestType)
	}
	content := []byte(stored.(string))
	w.Header().Set("Docker-Content-Digest", fmt.Sprintf("sha256:%x", sha256.Sum256(content)))
	http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(content))
}

func TestATagThatIsPushedAgainNeverRunsOldCode(t *testing.T) {
	w := newWorld(t)
	r := w.newRegistry()
	launch := func(name, settings, nodes string) []string {
		return w.launch(name, "allowed_nodes: {names: [node1]}, "+settings,
			"--image-id", "docker:"+r.image, "--num-nodes", nodes, "echo runs $VERSION")
	}
	r.push("one")
	w.has(w.Must(launch("a", "", "2")...), "runs one$")
	r.push("two")
	w.has(w.Must(launch("b", "", "1")...), "runs two$")

	w.Kubectl("delete", "pod", "a-0123abcd-worker1", "--grace-period=1")
	w.has(w.Must(launch("a", "", "2")...), `\(worker1[^\n]*runs one$`, "!runs two")

	r.Close()
	w.has(w.fails(launch("c", "", "1")...), "could not be pulled.*may be out of date; .*imagePullPolicy: IfNotPresent", "!runs two")
	w.has(w.Must(launch("c", "pod_config: {spec: {containers: [{imagePullPolicy: IfNotPresent}]}}", "1")...), "runs two$")
}

const lookingForACopy = "looking for a copy that was loaded"

func TestAnImageThatWasLoadedByHandNeedsNoRegistry(t *testing.T) {
	w := newWorld(t)
	w.needLab()
	w.has(w.Must(w.launch("c", "", "echo ran")...)+w.Must("logs", "c", "--provision"), `\) ran$`, "!"+lookingForACopy)
}

func TestALoadedImageIsFoundWithoutTheRightToListNodes(t *testing.T) {
	t.Parallel()
	w := enter(t, testenv.Kubernetes(t), (*testenv.Cluster).NewLimitedUser)
	w.needLab()
	w.has(w.Must(w.launch("c", "", "--num-nodes", "2", "echo ran")...)+w.Must("logs", "c", "--provision"), `\) ran$`, lookingForACopy)
}
