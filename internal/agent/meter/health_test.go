package meter

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/hardware/driver"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestOnlyNewFaultsOfAJobsOwnGPUsCount(t *testing.T) {
	gpu := func(index, errors int, action string) string {
		return fmt.Sprintf("%d, GPU-%[1]d, 00000000:1%[1]d:00.0, 0, 0, 81559, 70, 700, 30, %d, No, %s, 0, H100\n", index, errors, action)
	}
	xid := func(priority, index, code int) string {
		return fmt.Sprintf("%d,9,5000,-;NVRM: Xid (PCI:0000:1%d:00): %d, pid=1, name=python, detail\n", priority, index, code)
	}
	const lost = "Unable to determine the device handle for GPU0000:11:00.0: Unknown Error\n"
	other, own := gpu(0, 0, "None"), gpu(1, 2, "None")
	for name, test := range map[string]struct {
		says, logs string
		want       wire.Cause
		text       string
	}{
		"old errors and an old Xid":  {says: other + own},
		"new errors":                 {says: other + gpu(1, 5, "None"), want: wire.BadGPU, text: "3 new"},
		"a reset is asked for":       {says: other + gpu(1, 2, "Reset"), want: wire.BadGPU, text: "Reset"},
		"it is no longer listed":     {says: other, want: wire.BadGPU, text: "GPU 1 is faulty: it is lost"},
		"none is listed":             {says: lost, want: wire.BadGPU},
		"it has fallen off the bus":  {says: other + own, logs: xid(4, 1, 31) + xid(4, 1, 79), want: wire.BadGPU, text: "Xid 79"},
		"the program's own Xid":      {says: other + own, logs: xid(4, 1, 31), want: wire.GPUMisuse, text: "Xid 31"},
		"an Xid to ignore":           {says: other + own, logs: xid(4, 1, 63)},
		"a program has written one":  {says: other + own, logs: xid(12, 1, 79)},
		"another job's GPU is bad":   {says: gpu(0, 9, "Reset") + own, logs: xid(4, 0, 79)},
		"another job's GPU is lost":  {says: lost + own},
		"the job has broken the CLI": {says: "Failed to initialize NVML: Driver/library version mismatch\n"},
	} {
		root := t.TempDir()
		write := func(path, text string) {
			_ = os.MkdirAll(filepath.Dir(root+path), 0o700)
			if err := os.WriteFile(root+path, []byte(text), 0o700); err != nil {
				t.Fatal(err)
			}
		}
		write("/bin/nvidia-smi", "#!/bin/sh\nexec /bin/cat "+root+"/says\n")
		write("/says", other+own)
		old := "4,8,10,-;NVRM: Xid (PCI:0000:11:00): 79, GPU has fallen off the bus.\n SUBSYSTEM=pci\n"
		write("/dev/kmsg", old)
		m := Open(Node{
			Root: root, GPUs: func() (wire.GPUs, []string) { return wire.GPUs{Count: 2, Maker: driver.NVIDIA}, []string{"0", "1"} },
			System: func() driver.System { return driver.System{Root: root, Env: environ.Vars{"PATH": "/bin"}} },
		})
		if c := m.Check(t.Context(), wire.ProcID{}, nil); c.Finding != nil || len(c.GPUs) != 2 {
			t.Fatalf("a new node's check gives %+v", c)
		}
		id := wire.ProcID{Job: 1, Step: wire.StepRun}
		m.Track(wire.ProcSpec{ID: id, GPUs: 2}, proctree.Process{}, "")
		write("/says", test.says)
		write("/dev/kmsg", old+test.logs)
		got := m.Check(t.Context(), id, []string{"1"}).Finding
		if got == nil && test.want != "" || got != nil && (got.Cause != test.want || !strings.Contains(got.Text, test.text)) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestWhatCountsAsProgress(t *testing.T) {
	unknown := math.NaN()
	at := func(use, traffic, watts float64) driver.Reading {
		return driver.Reading{Use: use, MemoryTraffic: traffic, Watts: watts, PowerLimit: 700}
	}
	steady := func(r driver.Reading) []activity { return []activity{activityOf(r, r)} }
	for name, test := range map[string]struct {
		now  vitals
		want bool
	}{
		"a deadlock":                {now: vitals{cpus: 0.01, moved: 4096}},
		"a spin in a collective":    {now: vitals{cpus: 2, gpus: []activity{activityOf(at(100, 0, 125), at(100, 0, 120))}}},
		"a spin, with no power":     {now: vitals{cpus: 1, gpus: steady(at(100, 0, unknown))}},
		"a blocked rank's GPU":      {now: vitals{gpus: steady(at(0, 0, 70))}},
		"silent training":           {now: vitals{cpus: 1, gpus: steady(at(100, 0, 650))}, want: true},
		"decoding at half power":    {now: vitals{cpus: 1, gpus: steady(at(100, 60, 350))}, want: true},
		"a GPU that gives only use": {now: vitals{cpus: 1, gpus: steady(at(100, unknown, unknown))}, want: true},
		"kernels begin and end":     {now: vitals{gpus: steady(at(60, 0, 120))}, want: true},
		"the power swings":          {now: vitals{gpus: []activity{activityOf(at(100, 0, 200), at(100, 0, 300))}}, want: true},
		"work on the CPU":           {now: vitals{cpus: 1, gpus: steady(at(0, 0, 70))}, want: true},
		"work beside a barrier":     {now: vitals{cpus: 8, gpus: steady(at(100, 0, 120))}, want: true},
		"work on an unread GPU":     {now: vitals{cpus: 1, gpus: steady(noReading())}, want: true},
		"a checkpoint is written":   {now: vitals{moved: 50 << 20}, want: true},
		"a model is loaded slowly":  {now: vitals{memoryMiB: 100}, want: true},
	} {
		if got := test.now.showsProgress(vitals{}); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestGPUsAreStalledOnlyWhileAllAreSeenToBe(t *testing.T) {
	spinning := driver.Reading{Use: 100, Watts: 120, PowerLimit: 700}
	for name, test := range map[string]struct {
		readings []driver.Reading
		want     time.Duration
	}{
		"one spins and one rests": {[]driver.Reading{spinning, {Index: 1}}, 3 * Every},
		"one works":               {[]driver.Reading{spinning, {Index: 1, Use: 50}}, 0},
		"one gives no use":        {[]driver.Reading{spinning, {Index: 1, Use: math.NaN()}}, 0},
		"none answers":            {nil, 0},
	} {
		m := &Meter{}
		for range 3 {
			m.noteGPUs(test.readings, time.Now(), Every.Seconds())
		}
		if got := m.GPUsStalledFor([]string{"0", "1"}); got != test.want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
