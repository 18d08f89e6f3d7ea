package gcp_test

import (
	"slices"
	"strings"
	"testing"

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

// refusedCreates launches where every create fails, and returns the requests, each after its zone.
func refusedCreates(w *vmtest.World, f *fake, failure [2]string, flags string) (creates []string, output string) {
	f.with(func() { f.refusals[""], f.creates = failure, nil })
	output = w.User.Run(subject().Launch("dev", strings.Fields(flags)...)...).Output()
	f.with(func() { creates = f.creates })
	return creates, output
}

func TestRequestsAndTheReachOfErrors(t *testing.T) {
	t.Parallel()
	w, f := subject().Setup(t)
	for failure, want := range map[[2]string][]string{
		{"ZONE_RESOURCE_POOL_EXHAUSTED", "The zone is full."}:                            {"us-central1-a", "us-central1-b", "europe-west4-a"},
		{"QUOTA_EXCEEDED", "Quota 'CPUS' exceeded. Limit: 8 in region that one."}:        {"us-central1-a", "europe-west4-a"},
		{"QUOTA_EXCEEDED", "Quota 'GPUS_ALL_REGIONS' exceeded. Limit: 0."}:               {"us-central1-a"},
		{"QUOTA_EXCEEDED", "Quota 'CPUS_ALL_REGIONS' exceeded. Limit: 4 globally."}:      {"us-central1-a"},
		{"CONDITION_NOT_MET", "Constraint constraints/compute.requireOsLogin violated."}: {"us-central1-a"},
	} {
		creates, output := refusedCreates(w, f.(*fake), failure, "")
		if !slices.EqualFunc(creates, want, strings.HasPrefix) || !strings.Contains(output, failure[1]) {
			t.Errorf("after %q it made %d requests, want them in %q:\n%s", failure, len(creates), want, output)
		}
	}

	for flags, parts := range map[string][]string{
		"--gpus T4 --use-spot --disk-tier ultra": {"nvidia-tesla-t4", `"acceleratorCount":1`, `"SPOT"`, `"TERMINATE"`, "/pd-ssd", "with-nvidia"},
		"--gpus L4 --disk-tier low":              {"g2-standard-4", "/pd-balanced", "!guestAccelerators", `!"default"`, "block-project-ssh"},
		"--gpus H100 --use-spot":                 {"a3-highgpu-1g", "with-nvidia"},
		"--gpus V100 -t n1-standard-8":           {"nvidia-tesla-v100", "ubuntu-2204-lts", "!with-nvidia"},
		"--gpus H100:8 --disk-tier ultra":        {"/hyperdisk-balanced"},
		"-t n4-standard-2 --disk-tier high":      {"/hyperdisk-balanced", "ubuntu-2204-lts", "!TERMINATE"},
		"-t n2-standard-64 --disk-tier best":     {"/pd-extreme", `"provisionedIops":"20000"`},
		"--gpus tpu-v6e-1 --use-spot": {`"acceleratorType":"v6e-1"`, "v2-alpha-tpuv6e", `"spot":true`,
			`"subnetwork":"projects/research/`},
		"--config gcp.use_internal_ips=true --config gcp.placement_policy=compact --config " +
			"gcp.enable_gvnic=true --config gcp.remote_identity=SERVICE_ACCOUNT": {
			"!accessConfigs", "resourcePolicies/aloft-dev", "GVNIC", `"email":"default"`,
		},
	} {
		creates, output := refusedCreates(w, f.(*fake), [2]string{"DENIED", "No permission."}, flags)
		if len(creates) != 1 {
			t.Fatalf("%s made %d requests:\n%s", flags, len(creates), output)
		}
		for _, part := range parts {
			if text, absent := strings.CutPrefix(part, "!"); strings.Contains(creates[0], text) == absent {
				t.Errorf("%s: want %s in %s", flags, part, creates[0])
			}
		}
	}
	vmtest.Want(t, w.User.Run(subject().Launch("dev", "--gpus", "H100")...).Stderr, "on demand; try use_spot")
	if left := f.Leftovers(); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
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
