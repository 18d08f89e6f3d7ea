package kubernetes_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// field encodes a string or a message of under 128 bytes, as protobuf does.
func field(number byte, value string) string {
	return string([]byte{number<<3 | 2, byte(len(value))}) + value
}

// serveDRAPlugin is a kubelet plugin for gpu.nvidia.com that prepares every claim, with no device. It speaks just enough gRPC.
func (w *world) serveDRAPlugin(node string) {
	uids := regexp.MustCompile(`\x12\x24([0-9a-f-]{36})`)
	server := &http.Server{Protocols: new(http.Protocols), ReadHeaderTimeout: time.Minute}
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		request, _ := io.ReadAll(r.Body)
		var reply string
		switch path.Base(r.URL.Path) {
		case "GetInfo":
			reply = field(1, "DRAPlugin") + field(2, "gpu.nvidia.com") + field(4, "v1.DRAPlugin")
		case "NodePrepareResources", "NodeUnprepareResources":
			for _, uid := range uids.FindAllSubmatch(request, -1) {
				reply += field(1, field(1, string(uid[1]))+field(2, ""))
			}
		}
		out.Header().Set("Content-Type", "application/grpc")
		out.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		_, _ = out.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(reply))), reply...))
	})
	socket := labPath(node, "var/lib/kubelet/plugins_registry/gpu.sock")
	_ = os.Remove(socket) // a test that was killed leaves one
	listener, err := new(net.ListenConfig).Listen(w.t.Context(), "unix", socket)
	if err != nil {
		w.t.Fatal(err)
	}
	go server.Serve(listener) //nolint:errcheck // it ends when it is closed
	w.t.Cleanup(func() { _ = server.Close() })
}

// publishDRAGPUs plays NVIDIA's driver on node1, which has no label: four H200, a B200, and a slice of an A100.
func (w *world) publishDRAGPUs() {
	w.serveDRAPlugin("node1")
	var objects, devices []string
	for _, kind := range []string{"gpu", "mig"} {
		objects = append(objects, fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: %s.nvidia.com},
  spec: {selectors: [{cel: {expression:
    "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == '%[1]s'"}}]}}`, kind))
	}
	for i, model := range []string{"B200", "H200", "H200", "H200", "H200"} {
		devices = append(devices,
			fmt.Sprintf("{name: gpu-%d, attributes: {type: {string: gpu}, productName: {string: NVIDIA %s}}}", i, model))
	}
	devices = append(devices,
		"{name: mig-0, attributes: {type: {string: mig}, profile: {string: 3g.20gb}, productName: {string: NVIDIA A100-SXM4-40GB}}}")
	w.applyGlobal(strings.Join(append(objects, `{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: node1-gpus},
  spec: {driver: gpu.nvidia.com, nodeName: node1, pool: {name: node1, generation: 1, resourceSliceCount: 1},
  devices: [`+strings.Join(devices, ", ")+`]}}`), "\n---\n"))
}

func TestWholeLabGPUsThroughDRA(t *testing.T) {
	w := alone(t)
	w.publishDRAGPUs()
	driver := w.withDriver("dra", "echo 0, NVIDIA H200; echo 1, NVIDIA H200")
	claimed := func(cluster string) string {
		return w.Kubectl("get", "resourceclaims", "-l", "aloft.run/cluster="+cluster+"-0123abcd",
			"-o", "jsonpath={.items[*].status.allocation.devices.results[*].device}")
	}
	w.has(w.Must("gpus", "list"), `^H200 +1, 2, 4 +4 of 4 free`, `^node1 +B200 [^\n]*through DRA`, `^A100-MIG-3g.20gb +1 +1 of 1 free`)
	w.has(w.fails(w.launch("c", "", "--gpus", "H200:8", "true")...), "no H200 node fits H200:8")

	w.has(w.Must(w.launch("c", driver, "--gpus", "H200:2", "--num-nodes", "2", `echo "[$CUDA_VISIBLE_DEVICES]"`)...),
		`\(worker1[^\n]*\[0,1\]`)
	w.has(claimed("c"), "gpu-1", "gpu-2", "gpu-3", "gpu-4", "!gpu-0")
	w.has(w.Must("gpus", "list"), `^H200 +1, 2, 4 +0 of 4 free`, `^B200 +1 +1 of 1 free`)
	w.has(w.fails(w.launch("d", "provision_timeout: 3", "--gpus", "H200", "true")...), "each pod claims H200:1, and no node has that free")
	w.Must(w.launch("slice", driver, "--gpus", "A100-MIG-3g.20gb", "true")...)
	w.has(claimed("slice"), `\Amig-0\z`)

	// A user who cannot see the devices says that they are there, and needs one right more.
	limited := &world{w.Cluster, w.NewLimitedUser(image()), t}
	limited.Vars["SKYPILOT_USER_ID"], limited.Vars["CUSTOM_GPU_RESOURCE_KEY"] = "0123abcd", "gpu.nvidia.com"
	blind := limited.launch("blind", driver, "--gpus", "B200", "true")
	limited.has(limited.fails(blind...), "through DRA: .* lacks the right to create resourceclaimtemplates")
	w.Kubectl("patch", "role", "aloft", "--type=json", "-p", `[{"op":"add","path":"/rules/-","value":
		{"apiGroups":["resource.k8s.io"],"resources":["resourceclaimtemplates"],"verbs":["create","deletecollection"]}}]`)
	limited.Must(blind...)
	w.has(claimed("blind"), `\Agpu-0\z`)

	limited.Must("down", "-ay")
	w.Must("down", "-ay")
	w.has(w.Kubectl("get", "resourceclaimtemplates", "-o", "name"), `\A\z`)
	testenv.Eventually(t, patience, func() error { return match(`\A\z`, w.Kubectl("get", "resourceclaims", "-o", "name")) })
}
