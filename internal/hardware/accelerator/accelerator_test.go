package accelerator_test

import (
	"testing"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
)

func TestName(t *testing.T) {
	for product, want := range map[string]string{
		"NVIDIA H100 80GB HBM3":          "H100",
		"NVIDIA A100-SXM4-80GB":          "A100-80GB",
		"Tesla V100-PCIE-32GB":           "V100-32GB",
		"NVIDIA GeForce RTX 5070 Ti\n":   "RTX5070-Ti",
		"NVIDIA RTX 4000 Ada Generation": "RTX4000-Ada",
		"NVIDIA RTX A5000":               "A5000",
		"NVIDIA T400 4GB":                "T400",
		"NVIDIA-H200-MIG-2g.35gb-SHARED": "H200-MIG-2g.35gb",
		"AMD Instinct MI350":             "MI350X",
		"NVIDIA RTX PRO 4500 Blackwell":  "RTXPRO4500",
		"nvidia-h100-mega-80gb":          "H100-MEGA-80GB",
		"TPU-v6e-slice":                  "tpu-v6e-slice",
		"NVIDIA":                         "NVIDIA",
	} {
		if got := accelerator.Name(product); got != want {
			t.Errorf("Name(%q) = %q, want %q", product, got, want)
		}
		if again := accelerator.Name(want); again != want {
			t.Errorf("the name %q is not its own name, but %q", want, again)
		}
	}
}

func TestMatches(t *testing.T) {
	for _, c := range []struct {
		request, device string
		want            bool
	}{
		{"h100", "NVIDIA H100 PCIe", true},
		{"H100-80GB", "H100", true},
		{"H100", "H100-MEGA-80GB", true},
		{"H100-MEGA", "H100-MEGA-80GB", true},
		{"H100-MEGA", "H100", false},
		{"A100", "A100-80GB", true},
		{"A100-80GB", "A100", false},
		{"A100-40GB", "A100-80GB", false},
		{"V100", "Tesla-V100-SXM2-32GB", true},
		{"RTXA6000", "NVIDIA-RTX-A6000", true},
		{"A100", "A100-MIG-3g.20gb", false},
		{"L4", "L40", false}, {"L40", "L40S", false}, {"A10", "A100", false}, {"A10", "A10G", false},
		{"T4", "T4g", false}, {"H20", "H200", false}, {"H200", "GH200", false},
		{"RTX3070", "RTX3070-Ti", false}, {"RTX6000", "RTX6000-Ada", false},
		{"tpu-v6e-16", "tpu-v6e-slice", true},
		{"tpu-v5litepod-4", "tpu-v5-lite-device", false},
	} {
		if got := accelerator.Matches(c.request, c.device); got != c.want {
			t.Errorf("Matches(%q, %q) = %v", c.request, c.device, got)
		}
	}
}

func TestUsualSlice(t *testing.T) {
	for name, want := range map[string]accelerator.Slice{
		"tpu-v6e-8":        {Topology: "2x4", Hosts: 1, ChipsPerHost: 8},
		"tpu-v6e-16":       {Topology: "4x4", Hosts: 4, ChipsPerHost: 4},
		"tpu-v5litepod-1":  {Topology: "1x1", Hosts: 1, ChipsPerHost: 1},
		"tpu-v4-8":         {Topology: "2x2x1", Hosts: 1, ChipsPerHost: 4},
		"tpu-v5p-32":       {Topology: "2x2x4", Hosts: 4, ChipsPerHost: 4},
		"tpu-v6e-3":        {},
		"tpu-v5lite-16":    {},
		"tpu-v9-something": {},
	} {
		tpu, _ := accelerator.ParseTPU(name)
		if got, err := tpu.UsualSlice(tpu.Chips); got != want || (err != nil) != (want == accelerator.Slice{}) {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, want)
		}
	}
}
