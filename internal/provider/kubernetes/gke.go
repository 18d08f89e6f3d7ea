package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
)

const gkeTimeout = 5 * time.Second

var (
	gkeContext  = regexp.MustCompile(`^gke_([a-z0-9.:-]+)_([a-z0-9-]+)_([a-z0-9-]+)$`)
	machineCPUs = regexp.MustCompile(`-(?:standard|highmem|highcpu|custom)-(\d+)(?:-|$)`)
	tpuMachine  = regexp.MustCompile(`^(ct\w+|tpu7x)-\w+-(\d+)t$`)
)

// gkeCluster is what GKE's own API says about how a cluster grows.
type gkeCluster struct {
	Autopilot   struct{ Enabled bool }
	Autoscaling struct{ EnableNodeAutoprovisioning bool }
	NodePools   []gkePool
}

type gkePool struct {
	Name            string
	Autoscaling     struct{ Enabled bool }
	PlacementPolicy struct{ TPUTopology string }
	Config          struct {
		MachineType  string
		Spot         bool
		Labels       map[string]string
		Accelerators []struct{ AcceleratorType, AcceleratorCount, GPUPartitionSize string }
	}
}

// addPools asks GKE which nodes its autoscaler can make, and reports whether
// that is known. Where it is not, any node may come.
func (p *Provider) addPools(ctx context.Context, client *kubeapi.Client, f *fleet.Fleet) bool {
	parts := gkeContext.FindStringSubmatch(client.Context)
	contexts, _ := p.contexts() // the client came from them
	// Only this plugin's token is Google's, and no other should be sent there.
	if f.Settings.Autoscaler != "gke" || parts == nil || contexts.Plugin(client.Context) != "gke-gcloud-auth-plugin" {
		return false
	}
	endpoint := strings.TrimSuffix(cmp.Or(p.env.Vars["CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER"], "https://container.googleapis.com"), "/")
	cluster, err := askGKE(ctx, client, fmt.Sprintf("%s/v1/projects/%s/locations/%s/clusters/%s", endpoint, parts[1], parts[2], parts[3]))
	if err != nil || cluster.Autopilot.Enabled || cluster.Autoscaling.EnableNodeAutoprovisioning {
		return false
	}
	for _, pool := range cluster.NodePools {
		if pool.Autoscaling.Enabled {
			f.AddPool(pool.sample())
		}
	}
	f.PoolsKnown = true
	return true
}

func askGKE(ctx context.Context, client *kubeapi.Client, url string) (cluster gkeCluster, err error) {
	ctx, cancel := context.WithTimeout(ctx, gkeTimeout)
	defer cancel()
	transport, err := client.Authenticate(http.DefaultTransport)
	if err != nil {
		return cluster, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return cluster, err
	}
	res, err := transport.RoundTrip(req)
	if err != nil {
		return cluster, err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return cluster, fmt.Errorf("GKE answered %s", res.Status)
	}
	err = json.NewDecoder(res.Body).Decode(&cluster)
	return cluster, err
}

// sample is a node as the pool would make it. What the machine type does not tell is taken to be plenty.
func (pool gkePool) sample() *corev1.Node {
	node := &corev1.Node{}
	node.Name = "a node of " + pool.Name
	node.Labels = map[string]string{
		corev1.LabelInstanceTypeStable: pool.Config.MachineType, fleet.LabelNodePool: pool.Name,
	}
	maps.Copy(node.Labels, pool.Config.Labels)
	has := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1M"), corev1.ResourceMemory: resource.MustParse("1Pi")}
	set := func(name corev1.ResourceName, amount string) {
		if quantity, err := resource.ParseQuantity(amount); err == nil {
			has[name] = quantity
		}
	}
	if cpus := machineCPUs.FindStringSubmatch(pool.Config.MachineType); cpus != nil {
		set(corev1.ResourceCPU, cpus[1])
	}
	if pool.Config.Spot {
		node.Labels["cloud.google.com/gke-spot"] = "true"
	}
	for _, gpu := range pool.Config.Accelerators {
		node.Labels[fleet.LabelGKE] = gpu.AcceleratorType
		set(fleet.ResourceNVIDIA, gpu.AcceleratorCount)
		if gpu.GPUPartitionSize != "" {
			node.Labels[fleet.LabelGKEPartition] = gpu.GPUPartitionSize
			set(fleet.ResourceNVIDIA, "1k")
		}
	}
	if tpu := tpuMachine.FindStringSubmatch(pool.Config.MachineType); tpu != nil {
		node.Labels[fleet.LabelGKETPU] = map[string]string{
			"ct4p": "tpu-v4-podslice", "ct5l": "tpu-v5-lite-device", "ct5lp": "tpu-v5-lite-podslice", "ct5p": "tpu-v5p-slice",
			"ct6e": "tpu-v6e-slice", "tpu7x": "tpu7x",
		}[tpu[1]]
		oneHost := map[string]string{"1": "1x1", "4": "2x2", "8": "2x4"}[tpu[2]]
		if tpu[1] == "ct4p" || tpu[1] == "ct5p" || tpu[1] == "tpu7x" {
			oneHost = "2x2x1"
		}
		node.Labels[fleet.LabelTopology] = cmp.Or(pool.PlacementPolicy.TPUTopology, oneHost)
		set(fleet.ResourceTPU, tpu[2])
	}
	node.Status.Capacity, node.Status.Allocatable = has, has
	return node
}
