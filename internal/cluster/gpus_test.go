package cluster

import (
	"testing"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestOnlyGPUsAreTested(t *testing.T) {
	for devices, want := range map[task.Accelerator]wire.GPUs{
		{Name: "A10", Count: 0.5}: {Count: 1, Maker: "nvidia"}, {Name: "MI300X", Count: 8}: {Count: 8, Maker: "amd"},
		{Name: "RTX6000-Ada", Count: 1}: {Count: 1, Maker: "nvidia"}, {Name: "Novel9", Count: 2}: {Count: 2},
		{Name: "tpu-v6e-8", Count: 1}: {}, {Name: "Trainium", Count: 1}: {}, {Name: "Gaudi HL-205", Count: 8}: {}, {}: {},
	} {
		if got := gpusOf(provider.Offer{Accelerator: devices}); got != want {
			t.Errorf("%v: got %+v, want %+v", devices, got, want)
		}
	}
}

func TestAMissingDriverIsSparedOnlyIfItMayYetBeInstalled(t *testing.T) {
	l4, run, setup := task.Accelerator{Name: "L4", Count: 1}, task.Task{Run: "train"}, task.Task{Setup: "install", Run: "train"}
	for name, c := range map[string]struct {
		offer            provider.Offer
		task             task.Task
		noDriver, spared bool
	}{
		"an image that should have it": {provider.Offer{Accelerator: l4}, setup, true, false},
		"a bare image with setup":      {provider.Offer{Accelerator: l4, NoDriver: true}, setup, true, true},
		"a bare image with no script":  {provider.Offer{Accelerator: l4, NoDriver: true}, task.Task{}, true, true},
		"a bare image with only run":   {provider.Offer{Accelerator: l4, NoDriver: true}, run, true, false},
		"a broken GPU":                 {provider.Offer{Accelerator: l4, NoDriver: true}, setup, false, false},
		"an unknown device":            {provider.Offer{Accelerator: task.Accelerator{Name: "Novel9", Count: 1}}, run, true, true},
	} {
		warned := false
		err := checkGPUReports(&store.Cluster{Offer: c.offer}, &c.task, []wire.GPUFault{{NoDriver: c.noDriver}},
			func(event.Event) { warned = true })
		if (err == nil) != c.spared || warned != c.spared || err != nil && provider.ScopeOf(err) == provider.TheRequest {
			t.Errorf("%s: warned is %t, and the error is %v", name, warned, err)
		}
	}
}
