package cluster

import (
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

func TestAClusterIsReusedOnlyIfItsValuesMeetTheTasks(t *testing.T) {
	type resources = task.Resources
	local := func(mode string, gb float64) resources {
		return resources{LocalDisk: task.LocalDisk{Mode: mode, SizeGB: task.Amount{Value: gb, AtLeast: true}}}
	}
	tpu := func(args task.AcceleratorArgs) resources { return resources{AcceleratorArgs: args} }
	runtime := func(version string) resources { return tpu(task.AcceleratorArgs{RuntimeVersion: version}) }
	data, scratch := task.Disk{Path: "/data", Name: "a"}, task.Disk{Path: "/scratch", SizeGB: 100}
	for _, test := range []struct {
		made, want resources
		// unmet is what the refusal names, if there is one.
		unmet string
	}{
		{resources{DiskTier: "low"}, resources{DiskTier: "high"}, "disk_tier"},
		{resources{}, resources{DiskTier: "low"}, "disk_tier, and the cluster was made without"},
		{resources{DiskTier: "high"}, resources{DiskTier: "medium"}, ""},
		{resources{DiskTier: "best"}, resources{DiskTier: "high"}, ""},
		{resources{DiskTier: "low"}, resources{DiskTier: "best"}, ""},
		{resources{NetworkTier: "standard"}, resources{NetworkTier: "best"}, "network_tier"},
		{resources{NetworkTier: "best"}, resources{NetworkTier: "standard"}, ""},
		{resources{EphemeralStorageGB: 10}, resources{EphemeralStorageGB: 500}, "ephemeral_storage"},
		{resources{EphemeralStorageGB: 500}, resources{EphemeralStorageGB: 10}, ""},
		{local("nvme", 100), local("nvme", 1000), "local_disk"},
		{local("ssd", 1000), local("nvme", 100), "local_disk"},
		{local("nvme", 1000), local("ssd", 100), ""},
		{runtime("v1"), runtime("v2"), "accelerator_args"},
		{runtime("v1"), tpu(task.AcceleratorArgs{TPUVM: new(false)}), "accelerator_args"},
		{runtime("v1"), tpu(task.AcceleratorArgs{TPUName: "other"}), "accelerator_args"},
		{runtime("v1"), tpu(task.AcceleratorArgs{TPUVM: new(true), QueuedResource: true}), ""},
		{resources{Disks: []task.Disk{data}}, resources{Disks: []task.Disk{scratch}}, "volumes"},
		{resources{Disks: []task.Disk{data, scratch}}, resources{Disks: []task.Disk{scratch}}, ""},
		{resources{PriorityClass: "low"}, resources{PriorityClass: "high"}, "priority_class"},
		{resources{Image: task.Image{Container: "a"}}, resources{Image: task.Image{Container: "b"}}, "image_id"},
	} {
		c := &store.Cluster{Request: provider.Request{Resources: test.made}}
		if got := mismatch(c, test.want, launchFit); !strings.Contains(got, test.unmet) || test.unmet == "" && got != "" {
			t.Errorf("a task with %+v on a cluster with %+v: got %q, want %q", test.want, test.made, got, test.unmet)
		}
		if got := mismatch(c, test.made, execFit); got != "" {
			t.Errorf("a cluster with %+v does not fit its own task: %s", test.made, got)
		}
	}
}

func TestSizesThatAClusterLacksAreWarnedOf(t *testing.T) {
	c := &store.Cluster{Offer: provider.Offer{CPUs: 4, MemoryGB: 16}, Request: provider.Request{Resources: task.Resources{DiskGB: 100}}}
	for want, resources := range map[string]task.Resources{
		"":                   {DiskGB: 100, MemoryGB: task.Amount{Value: 4, PerCPU: true}},
		"keep the disk_size": {DiskGB: 101},
		"keep the memory":    {MemoryGB: task.Amount{Value: 8, PerCPU: true}},
	} {
		var got string
		new(Manager).warnOfFixedSettings(c, resources, func(e event.Event) { got += e.Text })
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
