package gcp_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/gcp"
	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
)

func subject() vmtest.Subject {
	return vmtest.Subject{Name: "gcp", Cheap: "us-central1", Dear: "europe-west4", Stops: true, OpensPorts: true, New: gcp.New,
		NewFake: newFake, Prices: `InstanceType,vCPUs,MemoryGiB,AcceleratorName,AcceleratorCount,GpuInfo,Region,AvailabilityZone,Price,SpotPrice
n2-standard-8,8,32,,,,us-central1,us-central1-a,0.38,0.1
n2-standard-8,8,32,,,,us-central1,us-central1-b,0.39,0.1
n2-standard-8,8,32,,,,europe-west4,europe-west4-a,0.42,0.1
n2-standard-64,64,256,,,,us-central1,us-central1-a,3.1,1
n4-standard-2,2,8,,,,us-central1,us-central1-a,0.09,0.03
n1-standard-8,8,30,,,,us-central1,us-central1-a,0.38,0.1
n1-highmem-4,4,26,,,,us-central1,us-central1-a,0.24,0.1
n1-highmem-8,8,52,,,,us-central1,us-central1-a,0.47,0.1
g2-standard-4,4,16,,,,us-central1,us-central1-a,0.15,0.05
a3-highgpu-8g,208,1872,,,,us-central1,us-central1-a,10,3
a3-megagpu-8g,208,1872,,,,us-central1,us-central1-a,10,3
a3-ultragpu-8g,224,2952,,,,us-central1,us-central1-a,10,3
a3-ultragpu-8g,224,2952,,,,europe-west4,europe-west4-a,10,4
,,,H200,8,H200,europe-west4,europe-west4-a,84,20
a3-highgpu-1g,26,234,,,,us-central1,us-central1-a,1.2,0.3
,,,H100,1,H100,us-central1,us-central1-a,9.8,2
,,,V100,1,V100,us-central1,us-central1-a,2.5,1
,,,H100-MEGA,8,H100-MEGA,us-central1,us-central1-a,82,20
,,,H200,8,H200,us-central1,us-central1-a,84,20
,,,T4,1,T4,us-central1,us-central1-a,0.35,0.1
,,,L4,1,L4,us-central1,us-central1-a,0.56,0.2
,,,H100,8,H100,us-central1,us-central1-a,78,20
,,,tpu-v4-16,1,tpu-v4-16,us-central1,us-central1-a,25.76,8
,,,tpu-v6e-1,1,tpu-v6e-1,us-central1,us-central1-a,2.7,0.6
`}
}

func TestSuite(t *testing.T) {
	t.Parallel()
	vmtest.Run(t, subject())
}

func TestLive(t *testing.T) { vmtest.Live(t, "gcp", gcp.New) }

func TestTheReachOfErrors(t *testing.T) {
	inProcess(t, func(in *vmtest.InProcess, f *fake) {
		aloft := in.Command()
		spec := aloft.First("dev", "{}")
		for failure, want := range map[[2]string]provider.FailureScope{
			{"ZONE_RESOURCE_POOL_EXHAUSTED", "The zone is full."}:                               provider.ThisOffer,
			{"QUOTA_EXCEEDED", "Quota 'CPUS' exceeded. Limit: 8 in region that one."}:           provider.ThisTypeInRegion,
			{"QUOTA_EXCEEDED", "Quota 'GPUS_ALL_REGIONS' exceeded. Limit: 0."}:                  provider.ThisTypeAnywhere,
			{"QUOTA_EXCEEDED", "Quota 'CPUS_ALL_REGIONS' exceeded. Limit: 4 globally."}:         provider.ThisTypeAnywhere,
			{"CONDITION_NOT_MET", "Constraint constraints/gcp.resourceLocations violated."}:     provider.ThisZone,
			{"CONDITION_NOT_MET", "Constraint constraints/compute.requireOsLogin violated."}:    provider.ThisProvider,
			{"CONDITION_NOT_MET", "Constraint constraints/compute.requireShieldedVm violated."}: provider.ThisProvider,
		} {
			f.with(func() { f.refusals[""] = failure })
			if err := aloft.Launch(in.T.Context(), spec); provider.ScopeOf(err) != want || !strings.Contains(fmt.Sprint(err), failure[1]) {
				in.T.Errorf("%v has the reach %d, want %d", err, provider.ScopeOf(err), want)
			}
		}
		aloft.MustRemove(spec)
	})
}

func TestRequestsSayAllOfTheTask(t *testing.T) {
	inProcess(t, func(in *vmtest.InProcess, f *fake) {
		aloft := in.Command()
		for resources, parts := range map[string][]string{
			"gpus: T4, use_spot: true, disk_tier: ultra":     {"nvidia-tesla-t4", `"acceleratorCount":1`, `"SPOT"`, `"TERMINATE"`, "/pd-ssd"},
			"gpus: L4, disk_tier: low":                       {"g2-standard-4", "/pd-balanced", "!guestAcc", `!"default"`, "block-project-ssh"},
			"gpus: H100, use_spot: true":                     {"a3-highgpu-1g", "with-nvidia"},
			"gpus: V100":                                     {"nvidia-tesla-v100"},
			"gpus: 'H100:8', disk_tier: ultra":               {"/hyperdisk-balanced"},
			"instance_type: n4-standard-2, disk_tier: high":  {"/hyperdisk-balanced", "ubuntu-2204-lts", "!TERMINATE"},
			"instance_type: n2-standard-64, disk_tier: best": {"/pd-extreme", `"provisionedIops":"20000"`},
			"gpus: tpu-v6e-1, use_spot: true":                {`:"v6e-1"`, "v2-alpha-tpuv6e", `"spot":true`, `"subnetwork":"projects/research/`},
		} {
			spec := aloft.MustLaunch("dev", "resources: {"+resources+"}")
			wantCreate(in.T, f, parts...)
			aloft.MustRemove(spec)
		}
		aloft = in.Command(
			"gcp.use_internal_ips=true", "gcp.placement_policy=compact", "gcp.enable_gvnic=true", "gcp.remote_identity=SERVICE_ACCOUNT")
		spec := aloft.MustLaunch("dev", "{}")
		wantCreate(in.T, f, "!accessConfigs", "resourcePolicies/aloft-dev", "GVNIC", `"email":"default"`)
		aloft.MustRemove(spec)
	})
}

func TestASliceIsOneMachineAndSeveralNodes(t *testing.T) {
	t.Parallel()
	w, f := subject().Setup(t)
	launch := subject().Launch("pod", "--gpus", "tpu-v4-16", "echo host $SKYPILOT_NODE_RANK of $SKYPILOT_NUM_NODES")
	vmtest.Want(t, w.User.Must(launch...), "host 0 of 2", "host 1 of 2", "25.76")
	vmtest.Want(t, w.User.Run("stop", "-y", "pod").Stderr, "cannot be stopped")

	f.(*fake).with(func() {
		for _, m := range f.(*fake).machines {
			m.state = "PREEMPTED"
		}
	})
	vmtest.Want(t, w.User.Must("status", "-r"), "INIT", "preempted")
	vmtest.Want(t, w.User.Must(launch...), "host 1 of 2")

	w.User.Must("autostop", "-y", "pod", "-i", "0", "--down")
	vmtest.AwaitRunning(t, f, 0)
	if c := w.Status(); c.Status != "gone" || len(f.Leftovers()) > 0 {
		t.Fatalf("it is %s, and has left %q", c.Status, f.Leftovers())
	}
}
