package fleet_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
)

const gfd = "nvidia.com/gpu.product"

func pairs(text string) map[string]string {
	all := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(pair, "=")
		all[key] = value
	}
	return all
}

func amounts(text string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for name, amount := range pairs(text) {
		list[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return list
}

// node is a ready node with 32 CPUs and 256 GiB, of which a little is reserved.
func node(name, labels, devices string) *corev1.Node {
	n := &corev1.Node{Status: corev1.NodeStatus{
		Capacity: amounts("cpu=32 memory=256Gi " + devices), Allocatable: amounts("cpu=31500m memory=250Gi ephemeral-storage=90Gi " + devices),
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "ip-of-" + name}},
	}}
	n.Name, n.Labels = name, pairs(labels)
	return n
}

func fleetOf(f fleet.Fleet, nodes ...*corev1.Node) *fleet.Fleet {
	for _, n := range nodes {
		f.Add(n)
	}
	return &f
}

func gpus(name string, count float64) task.Resources {
	return task.Resources{Accelerator: task.Accelerator{Name: name, Count: count}}
}

func with(r task.Resources, change func(*task.Resources)) task.Resources {
	change(&r)
	return r
}

// describe puts a fit, or the refusal, on one line.
func describe(fit fleet.Fit, err error) string {
	if err != nil {
		return err.Error()
	}
	p := fit.Placement
	where := diagnose.DescribeSelection(&corev1.PodSpec{Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: p.Terms},
	}}})
	return fmt.Sprintf("%s %s [%s] %s×%d %v %v", fit.Size.InstanceType(), p.Resource, where, p.Topology, fit.Hosts, p.Fabric, fit.Notes)
}

func TestEveryLabelOfTheCorpus(t *testing.T) {
	table, err := os.ReadFile(testenv.Corpus(t, "gpu-labels.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range strings.Split(strings.TrimSpace(string(table)), "\n")[1:] {
		cells := strings.Split(row, "\t")
		labels, devices := cells[0]+"="+cells[1], "nvidia.com/gpu=4"
		if cells[0] == fleet.LabelGKETPU {
			labels, devices = labels+" "+fleet.LabelTopology+"=2x2", "google.com/tpu=4"
		}
		f := fleetOf(fleet.Fleet{}, node("n", labels, devices))
		if got := f.Nodes[0].Devices[0]; got.Name != cells[2] || got.Shared != strings.HasSuffix(cells[1], "-SHARED") {
			t.Errorf("%s is read as %+v, want %s", labels, got, cells[2])
		}
		for _, request := range []string{strings.ToLower(cells[2]), cells[1]} {
			if got := describe(f.Place(gpus(request, 4), 1)); !strings.Contains(got, "["+cells[0]+"="+cells[1]+"]") {
				t.Errorf("a request for %s: %s", request, got)
			}
		}
	}
}

func TestPlace(t *testing.T) {
	tainted, cordoned := node("tainted", gfd+"=NVIDIA-A40", "nvidia.com/gpu=2"), node("cordoned", gfd+"=NVIDIA-A30", "nvidia.com/gpu=2")
	tainted.Spec.Taints, cordoned.Spec.Unschedulable = []corev1.Taint{{Key: "team", Value: "x", Effect: corev1.TaintEffectNoSchedule}}, true
	l4 := node("l4", gfd+"=NVIDIA-L4 karpenter.sh/capacity-type=spot", "nvidia.com/gpu=4")
	l4.Spec.Taints = []corev1.Taint{
		{Key: "nvidia.com/gpu", Effect: corev1.TaintEffectNoSchedule}, {Key: "soft", Effect: corev1.TaintEffectPreferNoSchedule},
	}
	const v6e = fleet.LabelGKETPU + "=tpu-v6e-slice " + fleet.LabelTopology
	nodes := []*corev1.Node{
		node("plain", "", ""), tainted, cordoned, l4,
		node("l40", gfd+"=NVIDIA-L40", "nvidia.com/gpu=8"),
		node("h1", gfd+"=NVIDIA-H100-80GB-HBM3 ib.coreweave.cloud/fabric=a", "nvidia.com/gpu=8"),
		node("h2", gfd+"=NVIDIA-H100-PCIe", "nvidia.com/gpu=2"),
		node("h3", "skypilot.co/accelerator= cloud.google.com/gke-accelerator=nvidia-h100-80gb", "nvidia.com/gpu=8"),
		node("a40g", "karpenter.k8s.aws/instance-gpu-name=a100 karpenter.k8s.aws/instance-gpu-memory=40960", "nvidia.com/gpu=8"),
		node("a80g", "karpenter.k8s.aws/instance-gpu-name=a100 karpenter.k8s.aws/instance-gpu-memory=81920 topology.k8s.aws/zone-id=a",
			"nvidia.com/gpu=8 vpc.amazonaws.com/efa=4"),
		node("mixed", gfd+"=NVIDIA-H200", "nvidia.com/gpu=1 nvidia.com/mig-1g.18gb=7"),
		node("broken", gfd+"=NVIDIA-B200-MIG-INVALID", "nvidia.com/gpu=1"),
		node("t4", gfd+"=Tesla-T4-SHARED", "nvidia.com/gpu=16"),
		node("renamed", gfd+"=Tesla-T4-SHARED skypilot.co/accelerator=reserved", "nvidia.com/gpu=16"),
		node("amd", "amd.com/gpu.product-name=AMD_Instinct_MI300X_OAM", "amd.com/gpu=8"),
		node("noplugin", gfd+"=NVIDIA-A2", ""),
		node("tpu8", v6e+"=2x4", "google.com/tpu=8"), node("tpu16", v6e+"=4x4", "google.com/tpu=4"),
	}
	spot := func(r *task.Resources) { r.UseSpot = new(true) }
	best := func(r *task.Resources) { r.NetworkTier = "best" }
	denied := fleet.Fleet{Unknown: errors.New("denied")}
	scaling := func(autoscaler string) fleet.Fleet {
		return fleet.Fleet{Settings: kubesettings.Context{Autoscaler: autoscaler}}
	}
	only := func(allowed kubesettings.AllowedNodes) fleet.Fleet {
		return fleet.Fleet{Settings: kubesettings.Context{AllowedNodes: allowed}}
	}
	for _, c := range []struct {
		fleet fleet.Fleet
		want  task.Resources
		nodes int
		says  string
	}{
		{says: "2CPU--2GB  [] "},
		{want: task.Resources{CPUs: task.Amount{Value: 8, AtLeast: true}, MemoryGB: task.Amount{Value: 4, PerCPU: true}}, says: "8CPU--32GB "},
		{want: task.Resources{InstanceType: "0.5CPU--1.5GB"}, says: "0.5CPU--1.5GB "},
		{want: task.Resources{InstanceType: "4CPU--16GB--1L4"}, says: "4CPU--16GB--L4:1 "},
		{want: task.Resources{InstanceType: "4CPU--16GB--H200-MIG-1g.18gb:2"}, says: "H200-MIG-1g.18gb:2 nvidia.com/mig-1g.18gb"},
		{want: task.Resources{InstanceType: "m5.large"}, says: "names no size here"},
		{want: task.Resources{InstanceType: "4CPU--16GB", CPUs: task.Amount{Value: 8}}, says: "disagrees with cpus;"},
		{want: task.Resources{InstanceType: "4CPU--16GB", MemoryGB: task.Amount{Value: 8}}, says: "disagrees with memory;"},
		{want: task.Resources{CPUs: task.Amount{Value: 32}, MemoryGB: task.Amount{Value: 256}}, says: "28.3CPU--237.2GB"},
		{want: task.Resources{CPUs: task.Amount{Value: 31.9}}, says: "has 31.5 CPUs and 250 GB"},
		{want: task.Resources{EphemeralStorageGB: 100}, says: "with 90 GB of storage"},
		{want: gpus("l4", 0.5), says: "4CPU--16GB--L4:1 nvidia.com/gpu [" + gfd + "=NVIDIA-L4] "},
		{want: gpus("L4", 5), says: "the largest, l4, has L4:4, 31.5 CPUs"},
		{
			want: gpus("H100", 1), says: "[" + gfd + "=NVIDIA-H100-80GB-HBM3|NVIDIA-H100-PCIe, " +
				"or cloud.google.com/gke-accelerator=nvidia-h100-80gb]",
		},
		{want: gpus("A100-80GB", 1), says: "[karpenter.k8s.aws/instance-gpu-name=a100 and karpenter.k8s.aws/instance-gpu-memory=81920]"},
		{want: gpus("A100", 1), says: "--A100:1 nvidia.com/gpu [karpenter.k8s.aws/instance-gpu-name=a100, or"},
		{want: gpus("T4", 1), says: "Tesla-T4-SHARED and skypilot.co/accelerator NotIn reserved] ×0 { 0 } [T4 is time-sliced"},
		{want: gpus("MI300X", 1), says: " amd.com/gpu "},
		{want: gpus("B200", 1), says: "no node has B200; the cluster has A100, A100-80GB, A2"},
		{want: gpus("A2", 1), says: "advertises no nvidia.com/gpu; check that its device plugin runs"},
		{want: gpus("A30", 1), says: "cordoned is cordoned"},
		{want: gpus("A40", 1), says: "tainted has the taint team=x:NoSchedule; to use a tainted node"},
		{fleet: fleet.Fleet{Tolerations: []corev1.Toleration{{Key: "team", Value: "x"}}}, want: gpus("A40", 1), says: "--A40:1"},
		{fleet: fleet.Fleet{Selector: pairs("disk=ssd")}, says: "nodeSelector, disk=ssd"},
		{fleet: fleet.Fleet{CustomResource: "x.test/gpu"}, want: gpus("L4", 1), says: "advertises no x.test/gpu"},
		{want: with(gpus("L4", 1), spot), says: "NVIDIA-L4 and karpenter.sh/capacity-type=spot]"},
		{want: with(gpus("L40", 1), spot), says: "cannot honour use_spot"},
		{want: with(gpus("H100", 1), best), says: "HBM3] ×0 {coreweave 0 }"},
		{want: with(gpus("A100-80GB", 4), best), says: "{efa 2 }"},
		{want: with(gpus("L4", 1), best), says: "cannot honour network_tier: best"},
		{want: gpus("tpu-v6e-8", 1), nodes: 3, says: "tpu-v6e-slice:8 google.com/tpu [cloud.google.com/gke-tpu-accelerator=tpu-v6e-slice] 2x4×0"},
		{
			want: gpus("tpu-v6e-16", 1), says: "16CPU--64GB--tpu-v6e-slice:4 " +
				"google.com/tpu [cloud.google.com/gke-tpu-accelerator=tpu-v6e-slice] 4x4×4",
		},
		{want: gpus("tpu-v6e-slice", 4), nodes: 4, says: "4x4×4"},
		{want: gpus("tpu-v6e-slice", 4), says: "no TPU slice has 4 chips"},
		{want: gpus("tpu-v6e-16", 1), nodes: 2, says: "A cluster takes one multi-host slice, whole"},
		{fleet: only(kubesettings.AllowedNodes{Names: []string{"l4"}}), want: gpus("L40", 1), says: "the cluster has L4."},
		{
			fleet: only(kubesettings.AllowedNodes{IPs: []string{"ip-of-l4"}, LabelSelector: pairs("a=b")}), want: gpus("L4", 1),
			says: "[" + gfd + "=NVIDIA-L4 and a=b, or " + gfd + "=NVIDIA-L4 and metadata.name=l4]",
		},
		{fleet: only(kubesettings.AllowedNodes{Names: []string{"none"}}), says: "no node matches kubernetes.allowed_nodes"},
		{fleet: scaling("gke"), want: gpus("V100", 1), says: "[cloud.google.com/gke-accelerator=nvidia-tesla-v100]"},
		{fleet: scaling("gke"), want: with(gpus("B200", 8), best), says: "nvidia-b200] ×0 {rdma-a4 0 a4-highgpu-8g}"},
		{fleet: scaling("gke"), want: with(gpus("B200", 8), spot), says: "nvidia-b200 and cloud.google.com/gke-spot=true"},
		{
			fleet: scaling("gke"), want: gpus("tpu-v5p-16", 1),
			says: "tpu-v5p-slice:4 google.com/tpu [cloud.google.com/gke-tpu-accelerator=tpu-v5p-slice] 2x2x2×2",
		},
		{fleet: scaling("karpenter"), want: gpus("RTXPRO6000", 1), says: "gpu-name=rtx-pro-server-6000, or eks.amazonaws.com/"},
		{fleet: scaling("coreweave"), want: gpus("gh200", 1), says: "[gpu.nvidia.com/class=GH200]"},
		{fleet: scaling("nebius"), want: gpus("b300", 1), says: "[nebius.com/gpu-name=B300]"},
		{fleet: scaling("generic"), want: gpus("L4", 1), says: "NVIDIA-L4, or skypilot.co/accelerator=l4]"},
		{fleet: denied, want: gpus("H100", 1), says: "|NVIDIA-H100-80GB-HBM3|"},
		{fleet: denied, want: task.Resources{CPUs: task.Amount{Value: 999}}, says: "was not checked"},
	} {
		f := &c.fleet
		if f.Unknown == nil {
			f = fleetOf(c.fleet, nodes...)
		}
		if got := describe(f.Place(c.want, max(1, c.nodes))); !strings.Contains(got, c.says) {
			t.Errorf("%+v\n got %s\nwant %s", c.want, got, c.says)
		}
	}
}

func TestRequestsAreCountedAsTheSchedulerDoes(t *testing.T) {
	container := func(cpus string) corev1.Container {
		return corev1.Container{Resources: corev1.ResourceRequirements{Requests: amounts("cpu=" + cpus)}}
	}
	sidecar := container("2")
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	two := []corev1.Container{container("1"), container("3")}
	for want, spec := range map[int64]corev1.PodSpec{
		4:  {Containers: two, InitContainers: []corev1.Container{container("3")}},
		6:  {Containers: two, InitContainers: []corev1.Container{container("5"), sidecar}},
		7:  {Containers: two, InitContainers: []corev1.Container{sidecar, container("5")}},
		9:  {Containers: two, Overhead: amounts("cpu=5")},
		11: {Containers: two, Resources: &corev1.ResourceRequirements{Requests: amounts("cpu=11")}},
	} {
		if got := fleet.Requests(&spec); got.Cpu().Value() != want {
			t.Errorf("got %v CPUs, want %d", got.Cpu(), want)
		}
	}
}

func TestStock(t *testing.T) {
	down := node("down", gfd+"=NVIDIA-L4", "nvidia.com/gpu=1")
	down.Status.Conditions = nil
	pricing := config.Pricing{Accelerators: map[string]float64{"l4": 0.5}}
	f := fleetOf(fleet.Fleet{Settings: kubesettings.Context{Pricing: pricing}}, node("up", gfd+"=NVIDIA-L4", "nvidia.com/gpu=6"), down,
		node("bare", "", "nvidia.com/gpu=1"))
	used := fleet.Usage{}
	for _, where := range []string{"a up Running", "a up Pending", "a up Failed", "a  Pending", "cw-hpc-verification up Running"} {
		fields, pod := strings.Split(where, " "), &corev1.Pod{}
		pod.Namespace, pod.Spec.NodeName, pod.Status.Phase = fields[0], fields[1], corev1.PodPhase(fields[2])
		pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: amounts("nvidia.com/gpu=1")}}}
		used.Add(pod)
	}
	const want = "[{up L4 NVIDIA-L4 6 4 [1 2 4 6] 0.5 false } {down L4 NVIDIA-L4 1 0 [1] 0.5 false not ready}]"
	if got := fmt.Sprint(f.GPUs(used)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
