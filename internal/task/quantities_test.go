package task

import (
	"math"
	"strconv"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv/standin"
)

// FuzzQuantities checks that what is accepted is a usable amount, and means the same when it is written out again.
func FuzzQuantities(f *testing.F) {
	for _, seed := range []string{"4", "0.5+", "500m", "16GB+", "4x", "1_000", "1e400", "nvme:1TB+", "8000-8010,22", "H100:8",
		"nvidia:24GB+:2", "2h"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, key := range []string{"cpus", "memory", "disk_size", "local_disk", "max_hourly_cost", "ports", "accelerators", "autostop"} {
			file, err := Parse("t.yaml", []byte("resources:\n  "+key+": "+strconv.Quote(text)), Options{Providers: standin.Providers()})
			if err != nil {
				continue
			}
			for _, r := range file.Tasks[0].Resources {
				for _, n := range []float64{r.CPUs.Value, r.MemoryGB.Value, float64(r.DiskGB), r.LocalDisk.SizeGB.Value, r.MaxHourlyCost,
					r.Accelerator.Count} {
					if n < 0 || math.IsNaN(n) || math.IsInf(n, 0) {
						t.Errorf("%s: %q gives %v", key, text, n)
					}
				}
				if amount := map[string]Amount{"cpus": r.CPUs, "memory": r.MemoryGB}[key]; amount.Value != 0 {
					again := mustParse(t, "resources:\n  "+key+": "+amount.String(), Options{}).Tasks[0].Resources[0]
					if again.CPUs != r.CPUs || again.MemoryGB != r.MemoryGB {
						t.Errorf("%s: %q is shown as %s, which is another amount", key, text, amount)
					}
				}
			}
		}
	})
}
