package sshpool

import (
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/hardware"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

func TestARequestByMemorySettlesOnATypeThatEnoughHostsHave(t *testing.T) {
	var hosts []hostReply
	for i, product := range []string{"NVIDIA L4", "NVIDIA H200", "NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe"} {
		var s hostReply
		s.ID, s.Machine = string(rune('a'+i)), hardware.Machine{GPUs: []hardware.GPU{{Product: product}}}
		hosts = append(hosts, s)
	}
	want := task.Resources{AcceleratorByMemory: task.DeviceQuery{MemoryGB: task.Amount{Value: 80, AtLeast: true}, Count: 1}}
	for nodes, gpu := range map[int]string{1: "H200:1", 2: "H100:1", 3: ""} {
		offer, err := offerOf(hosts, provider.Request{Resources: want, NumNodes: nodes})
		if offer.Accelerator.String() != gpu || (err == nil) != (gpu != "") {
			t.Errorf("%d nodes get %s, %v", nodes, offer.Accelerator, err)
		}
	}
}

func TestALaunchKeepsOffTheHostsThatItAvoids(t *testing.T) {
	hosts := make([]hostReply, 2)
	for i, name := range []string{"bad", "good"} {
		hosts[i].ID, hosts[i].target.Address = name, name
	}
	l := launch{spec: provider.Spec{Avoid: []string{"bad"}}}
	v := fitHosts(l.withoutAvoided(hosts), task.Resources{}, nil)
	if len(v.free) != 1 || v.free[0].ID != "good" || !strings.Contains(v.shortOf(2, 1).Error(), "avoided for a faulty GPU") {
		t.Errorf("the hosts fit as %+v", v)
	}
}
