package manifest_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
	"github.com/aloft-run/aloft/internal/task"
)

func fragments(texts ...string) (all []json.RawMessage) {
	for _, text := range texts {
		all = append(all, json.RawMessage(text))
	}
	return all
}

func TestPod(t *testing.T) {
	podConfig := func(texts ...string) func(*manifest.Cluster) {
		return func(c *manifest.Cluster) { c.Settings.PodConfig = fragments(texts...) }
	}
	fabric := func(f fleet.Fabric) func(*manifest.Cluster) {
		return func(c *manifest.Cluster) { c.Placement.Fabric = f }
	}
	for name, c := range map[string]struct {
		change     func(*manifest.Cluster)
		has, lacks []string
	}{
		"as it comes": {change: func(*manifest.Cluster) {}, has: []string{
			`"requests":{"cpu":"4","memory":"16Gi","nvidia.com/gpu":"2"}`, `"limits":{"nvidia.com/gpu":"2"}`,
			`/skypilot-gpu:2`, `"medium":"Memory"`,
			`{"key":"nvidia.com/gpu","operator":"Exists","effect":"NoSchedule"}`, `"weight":100`, `"name":"c-1-worker1"`, `echo $$$$`,
			`"terminationGracePeriodSeconds":30`,
			`"karpenter.sh/do-not-disrupt":"true"`, `/safe-to-evict":"false"`, `"skypilot-cluster":"c-1"`, `"skypilot-head-node":"0"`,
			`{"name":"SKYPILOT_POD_MEMORY_GB_LIMIT","value":"16"}`, `"sidecar.istio.io/inject":"false"`, `"linkerd.io/inject":"disabled"`,
		}, lacks: []string{"ray-cluster-name", "imagePullPolicy", "NVIDIA_VISIBLE_DEVICES", "initContainers"}},
		"no accelerator": {
			change: func(c *manifest.Cluster) {
				c.Offer.Accelerator, c.Placement.AvoidLabels = task.Accelerator{}, []string{"gpu"}
			},
			has: []string{`{"name":"NVIDIA_VISIBLE_DEVICES","value":"none"}`, `/skypilot:2`, `"operator":"DoesNotExist"`},
		},
		"a mesh that the user asks for": {
			change: podConfig(`{"metadata":{"annotations":{"sidecar.istio.io/inject":"true","linkerd.io/inject":"enabled"}}}`),
			has:    []string{`"sidecar.istio.io/nativeSidecar":"true"`, `proxy-enable-native-sidecar":"true"`},
			lacks:  []string{`inject":"false"`, "disabled"},
		},
		"a GPUDirect daemon takes pod_config, and ends with the pod": {
			change: func(c *manifest.Cluster) {
				podConfig(`{"spec":{"containers":[{"name":"tcpxo-daemon","image":"newer"}]}}`)(c)
				c.Placement.Fabric.Kind = fleet.TCPXO
			},
			has: []string{
				`"initContainers":[{"name":"tcpxo-daemon","image":"newer","command"`, `"restartPolicy":"Always"`, "a3plus_tuner_config",
			},
		},
		"limits": {change: func(c *manifest.Cluster) { c.Settings.LimitFactor = 1.5 }, has: []string{`"limits":{"cpu":"6","memory":"24Gi"`}},
		"hooks set the grace": {
			change: func(c *manifest.Cluster) {
				c.Request.Hooks = []task.Hook{
					{Events: []string{"preemption"}, Timeout: 90 * time.Second}, {Events: []string{"down"}, Timeout: time.Hour},
				}
			},
			has: []string{`"terminationGracePeriodSeconds":90`},
		},
		"lists merge by key, and later wins": {
			change: podConfig(
				`{"spec":{"containers":[{"env":[{"name":"A","value":"1"},{"name":"B","value":"1"}]},{"name":"side","image":"x","args":["a"]}],
					"imagePullSecrets":[{"name":"one"}],"volumes":[{"name":"dshm","emptyDir":{"sizeLimit":"1Gi"}}],"tolerations":[{"key":"t"}]}}`,
				`{"spec":{"containers":[{"name":"ray-node","env":[{"name":"B","valueFrom":{"fieldRef":{"fieldPath":"p"}}}]},{"name":"side",
					"args":["b"]}],
					"imagePullSecrets":[{"name":"two"},{"name":"one"}]}}`),
			has: []string{
				`{"name":"A","value":"1"},{"name":"B","valueFrom":{"fieldRef":{"fieldPath":"p"}}}]`, `{"name":"side","image":"x","args":["b"]`,
				`"imagePullSecrets":[{"name":"one"},{"name":"two"}]`, `{"medium":"Memory","sizeLimit":"1Gi"}`, `"effect":"NoSchedule"},{"key":"t"}]`,
			},
		},
		"a term of the user's does not escape the GPU's": {
			change: podConfig(`{"spec":{"affinity":{"nodeAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":{"nodeSelectorTerms":[
				{"matchExpressions":[{"key":"a","operator":"Exists"}]},{"matchExpressions":[{"key":"b","operator":"Exists"}]}]}}}}}`),
			has: []string{`"nodeSelectorTerms":[{"matchExpressions":[{"key":"a","operator":"Exists"},{"key":"gpu","operator":"Exists"}]},` +
				`{"matchExpressions":[{"key":"b","operator":"Exists"},{"key":"gpu","operator":"Exists"}]}]`},
		},
		"aloft's own labels stay": {
			change: func(c *manifest.Cluster) {
				c.Settings.CustomMetadata = fragments(`{"labels":{"aloft.run/cluster":"other","team":"a"}}`)
			},
			has: []string{`"aloft.run/cluster":"c-1"`, `"team":"a"`},
		},
		"an empty runtime class disables it": {
			change: func(c *manifest.Cluster) {
				podConfig(`{"spec":{"runtimeClassName":""}}`)(c)
				c.Placement.RuntimeClass = "nvidia"
			},
			lacks: []string{"runtimeClassName"},
		},
		"host network": {
			change: podConfig(`{"spec":{"hostNetwork":true}}`),
			has:    []string{`"podAntiAffinity":{"requiredDuringScheduling`, "ClusterFirstWithHostNet"},
		},
		"mounts": {
			change: func(c *manifest.Cluster) {
				c.Request.Mounts = []provider.Mount{{Path: "/data/in"}, {Path: "/data"}, {Path: "/tmp/x"}, {Path: "/etc/$(A)", IsFile: true}}
			},
			has: []string{`"aloft","folder","/data","file","/etc/$$(A)"]`}, lacks: []string{"/data/in", "/tmp/x"},
		},
		"flex start": {change: func(c *manifest.Cluster) { c.Settings.DWS.Enabled = true },
			has: []string{`"cloud.google.com/gke-flex-start":"true"`}},
		"queued provisioning": {
			change: func(c *manifest.Cluster) {
				c.Settings.Queue, c.Settings.DWS = "q", kubesettings.DWS{Enabled: true, MaxRunMinutes: 10}
			},
			has: []string{`maxRunDurationSeconds":"600"`, `pod-group-total-count":"2"`}, lacks: []string{"flex-start"},
		},
		"docker": {
			change: func(c *manifest.Cluster) { c.Settings.EnableDocker.Mode = "ALL" },
			has:    []string{`"privileged":true`, "DOCKER_HOST", `"mountPath":"/usr/local/bin/docker"`},
		},
		"docker with a cache": {
			change: func(c *manifest.Cluster) {
				c.Settings.EnableDocker.Mode = "ALL"
				c.Request.Volumes = []provider.Attachment{
					{DockerCache: true, Volume: provider.Volume{CloudName: "layers", VolumeSpec: task.VolumeSpec{Name: "v", Type: task.VolumeClaim}}},
				}
			},
			has: []string{
				`"claimName":"layers"`, `{"name":"aloft-volume-0","mountPath":"/var/lib/docker","subPathExpr":"dind-storage/$(POD_NAME)"}`,
			},
			lacks: []string{`"mountPath":""`},
		},
		"buildkit": {change: func(c *manifest.Cluster) { c.Settings.EnableDocker.Mode = "BUILD" }, has: []string{"BUILDKIT_HOST"},
			lacks: []string{"privileged"}},
		"nebius":    {change: fabric(fleet.Fabric{Kind: fleet.Nebius}), has: []string{"IPC_LOCK", "mlx5_0:1,mlx5_1:1"}, lacks: []string{"rdma"}},
		"together":  {change: fabric(fleet.Fabric{Kind: fleet.Together}), has: []string{`"nvidia.com/rdma_ib":"2"`}},
		"coreweave": {change: fabric(fleet.Fabric{Kind: fleet.CoreWeave}), has: []string{`"rdma/ib":"1"`, `"value":"ibp"`}},
		"oci":       {change: fabric(fleet.Fabric{Kind: fleet.OCI}), has: []string{`"hostNetwork":true`, "/dev/infiniband", "NCCL_IB_TC"}},
		"efa":       {change: fabric(fleet.Fabric{Kind: fleet.EFA, Adapters: 8}), has: []string{`"vpc.amazonaws.com/efa":"8"`, "FI_PROVIDER"}},
		"tcpx": {
			change: fabric(fleet.Fabric{Kind: fleet.TCPX}),
			has:    []string{"container.tcpx-daemon", "TX_BINDINGS", "RX_BINDINGS", "vpc4", "eth1,eth2,eth3,eth4\""}, lacks: []string{"vpc5"},
		},
		"tcpxo": {change: fabric(fleet.Fabric{Kind: fleet.TCPXO}), has: []string{"container.tcpxo-daemon", "vpc8", "/dev/aperture_devices"}},
		"rdma": {
			change: fabric(fleet.Fabric{Kind: fleet.RDMAUltra, MachineType: "a3-ultragpu-8g"}),
			has:    []string{`\"eth9\",\"network\":\"rdma-7\"`, "tuner_config_a3u.txtpb", `instance-type":"a3-ultragpu-8g"`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var cluster manifest.Cluster
			cluster.Ref, cluster.Request.NumNodes = provider.Ref{Name: "c", CloudName: "c-1"}, 2
			cluster.Offer = provider.Offer{CPUs: 4, MemoryGB: 16, Accelerator: task.Accelerator{Name: "L4", Count: 2}}
			cluster.Placement = fleet.Placement{
				Resource: fleet.ResourceNVIDIA, Terms: []corev1.NodeSelectorTerm{
					{MatchExpressions: fleet.Term{{Key: "gpu", Operator: corev1.NodeSelectorOpExists}}},
				},
			}
			c.change(&cluster)
			pod, err := cluster.Pod(1)
			if err != nil {
				t.Fatal(err)
			}
			text, _ := json.Marshal(pod)
			for _, want := range c.has {
				if !strings.Contains(string(text), want) {
					t.Errorf("the pod lacks %s:\n%s", want, text)
				}
			}
			for _, unwanted := range c.lacks {
				if strings.Contains(string(text), unwanted) {
					t.Errorf("the pod has %s:\n%s", unwanted, text)
				}
			}
		})
	}
}

func TestCheckNamesTheBadSetting(t *testing.T) {
	pod := func(text string) kubesettings.Context {
		return kubesettings.Context{PodConfig: fragments(`{}`, text)}
	}
	for want, settings := range map[string]kubesettings.Context{
		`pod_config.spec.containers[1].imagePulPolicy is not a field of a Kubernetes Container; did you mean "imagePullPolicy"?`: pod(
			`{"spec":{"containers":[{},{"imagePulPolicy":"x"}]}}`),
		"pod_config.spec.containers[0].env[0].value must be " +
			"a string": pod(`{"spec":{"containers":[{"env":[{"value":1}]}]}}`),
		"pod_config.spec.containers[0].resources.limits.cpu must " +
			"be a quantity": pod(`{"spec":{"containers":[{"resources":{"limits":{"cpu":"lots"}}}]}}`),
		"pod_config.spec.volumes[0].hostPath must be a map": pod(`{"spec":{"volumes":[{"hostPath":"/x"}]}}`),

		"pod_config.spec.tolerations must be a list": pod(`{"spec":{"tolerations":{}}}`),
		"containers[0].command":                      pod(`{"spec":{"containers":[{"command":["x"]}]}}`),
		"custom_metadata.labels.n must be a string":  {CustomMetadata: fragments(`{"labels":{"n":1}}`)},
		"a name or namespace":                        {CustomMetadata: fragments(`{"namespace":"x"}`)},
		"dws.enabled without":                        {DWS: kubesettings.DWS{Enabled: true}},
		"enable_docker.cache_volume":                 {EnableDocker: kubesettings.EnableDocker{Mode: "ALL", CacheVolume: "v"}},
		"resources.labels.ok is not":                 {},
	} {
		err := manifest.Check(settings, provider.Request{Resources: task.Resources{Labels: map[string]string{"ok": "not ok"}}})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
