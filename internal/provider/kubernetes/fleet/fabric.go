package fleet

import (
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// FabricKind is a kind of fast network between nodes.
type FabricKind string

// The fast networks.
const (
	Nebius    FabricKind = "nebius"
	Together  FabricKind = "together"
	CoreWeave FabricKind = "coreweave"
	OCI       FabricKind = "oci"
	EFA       FabricKind = "efa"
	TCPX      FabricKind = "tcpx"
	TCPXO     FabricKind = "tcpxo"
	RDMAUltra FabricKind = "rdma-a3u"
	RDMAA4    FabricKind = "rdma-a4"
)

// ResourceEFA is the resource of AWS's network adapters.
const ResourceEFA corev1.ResourceName = "vpc.amazonaws.com/efa"

var errNoFabric = errors.New("no node is on a fast network that aloft knows; remove it")

// Fabric is the fast network that a pod is wired for.
type Fabric struct {
	Kind FabricKind `json:"kind,omitempty"`
	// Adapters is the pod's share of its node's EFAs.
	Adapters int `json:"adapters,omitempty"`
	// MachineType is set where the wiring suits only one type of machine.
	MachineType string `json:"machine_type,omitempty"`
}

func gkeFabrics() map[string]FabricKind {
	return map[string]FabricKind{
		"a3-highgpu-8g": TCPX, "a3-edgegpu-8g": TCPX, "a3-megagpu-8g": TCPXO, "a3-ultragpu-8g": RDMAUltra, "a4-highgpu-8g": RDMAA4,
	}
}

func fabricOf(node *Node) FabricKind {
	keys := slices.Collect(maps.Keys(node.Labels))
	for _, sign := range []struct {
		prefix string
		kind   FabricKind
	}{
		{"nebius.com/", Nebius}, {"node-role.together.ai/", Together}, {"ib.coreweave.cloud/", CoreWeave}, {"oci.oraclecloud.com/rdma.", OCI},
		{"k8s.io/cloud-provider-aws", EFA}, {"topology.k8s.aws", EFA}, {"topology.ebs.csi.aws.com", EFA}, {"eks.amazonaws.com/", EFA},
	} {
		if slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, sign.prefix) }) {
			return sign.kind
		}
	}
	return gkeFabrics()[node.Labels[corev1.LabelInstanceTypeStable]]
}

// lacksAdapters reports whether a node is AWS's, but has only the ordinary network.
func lacksAdapters(node *Node) bool {
	adapters := node.Allocatable[ResourceEFA]
	return fabricOf(node) == EFA && adapters.IsZero()
}

// futureAdapters is the EFAs to ask of a node that is yet to come. A pod that takes a whole p4, p5 or p6 takes all of them.
// Any other asks for the one that every instance type with EFA has, as more could force a larger machine.
func futureAdapters(size Size) int {
	return max(1, map[string]int{"A100:8": 4, "A100-80GB:8": 4, "H100:8": 32, "H200:8": 16, "B200:8": 8}[size.Accelerator.String()])
}

func fabricFor(c candidate, size Size) Fabric {
	fabric := Fabric{Kind: fabricOf(c.Node)}
	if machine := c.Labels[corev1.LabelInstanceTypeStable]; gkeFabrics()[machine] == fabric.Kind {
		fabric.MachineType = machine
	}
	if adapters := c.Allocatable[ResourceEFA]; fabric.Kind == EFA && adapters.Value() > 0 {
		fabric.Adapters = max(1, int(size.Accelerator.Count)*int(adapters.Value())/max(1, c.devices.Count))
	}
	return fabric
}

// futureFabric is the network of the nodes that an autoscaler would add.
func (f *Fleet) futureFabric(size Size) Fabric {
	if f.Settings.Autoscaler == "gke" {
		machine := map[string]string{
			"H100:8": "a3-highgpu-8g", "H100-MEGA-80GB:8": "a3-megagpu-8g", "H200:8": "a3-ultragpu-8g", "B200:8": "a4-highgpu-8g",
		}[size.Accelerator.String()]
		return Fabric{Kind: gkeFabrics()[machine], MachineType: machine}
	}
	for _, node := range f.Nodes { // the other clouds mark all their nodes
		if kind := fabricOf(node); kind == EFA {
			return Fabric{Kind: kind, Adapters: futureAdapters(size)}
		} else if kind != "" {
			return Fabric{Kind: kind}
		}
	}
	return Fabric{Kind: map[string]FabricKind{"coreweave": CoreWeave, "nebius": Nebius}[f.Settings.Autoscaler]}
}
