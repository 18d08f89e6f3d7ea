package meter

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/hardware/driver"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestAGPUIsIdleOnlyWhileItIsSeenToBe(t *testing.T) {
	idle := []driver.Reading{{Index: 0}, {Index: 1, Use: 2}}
	for name, test := range map[string]struct {
		// interruption replaces one of 100 idle readings, 20 before their end.
		interruption []driver.Reading
		gap          time.Duration
		want         time.Duration
	}{
		"idle throughout":      {interruption: idle, want: 99 * Every},
		"one is used":          {interruption: []driver.Reading{{Index: 0}, {Index: 1, Use: 40}}, want: 19 * Every},
		"one loads a model":    {interruption: []driver.Reading{{Index: 0, MemoryMiB: 9000}, {Index: 1}}, want: 18 * Every},
		"one is not listed":    {interruption: idle[:1], want: 19 * Every},
		"one has no such data": {interruption: []driver.Reading{{Index: 0}, {Index: 1, Use: math.NaN()}}, want: 19 * Every},
		"the machine slept":    {interruption: idle, gap: time.Hour, want: 20 * Every},
	} {
		m, now := &Meter{}, time.Now()
		for i := range 100 {
			readings := idle
			now = now.Add(Every)
			if i == 79 {
				readings, now = test.interruption, now.Add(test.gap)
			}
			m.noteGPUs(readings, now, Every.Seconds())
		}
		if got := m.idleFor([]int{0, 1}); got != test.want {
			t.Errorf("%s: idle for %s, want %s", name, got, test.want)
		}
		if total := m.kept.GPUTime; total.IdleSeconds > total.MeasuredSeconds || total.IdleSeconds < 198*Every.Seconds() {
			t.Errorf("%s: the totals are %+v", name, total)
		}
		m.gpuProblem = "nvidia-smi hangs"
		if m.idleFor([]int{0}) != 0 {
			t.Errorf("%s: a GPU that cannot be read counts as idle", name)
		}
	}
}

func TestHistoryIsBoundedAndKeepsItsAverages(t *testing.T) {
	var long longHistory
	var recent []wire.Sample
	start := time.Now()
	now := start
	for ; now.Sub(start) < 5*24*time.Hour; now = now.Add(Every) {
		use := wire.Gauge(100)
		if now.Sub(start) >= 4*24*time.Hour {
			use = 0
		}
		sample := wire.Sample{Time: now, Seconds: float32(Every.Seconds()), GPUs: []wire.GPUSample{{Use: use, Watts: wire.Missing()}}}
		recent = append(recent[max(0, len(recent)+1-recentSamples):], sample)
		long.add(recent)
	}
	if all := history(long.Samples, recent, start, 0); len(all) > longSamples+recentSamples || now.Sub(all[0].Time) < 95*time.Hour {
		t.Errorf("%d samples reach back %s", len(all), now.Sub(all[0].Time))
	}
	points := history(long.Samples, recent, now.Add(-48*time.Hour), 8)
	for i, point := range points {
		want, gpu := wire.Gauge(100*(1-i/4)), point.GPUs[0]
		if len(points) != 8 || math.Abs(float64(gpu.Use-want)) > 6 || gpu.Watts.Known() || math.Abs(float64(point.Seconds)/3600-6) > 0.4 {
			t.Errorf("point %d of %d is %+v, want six hours at %v%%", i, len(points), point, want)
		}
	}
}

func TestAFullHistoryOfEightGPUsAndEightJobsIsSmall(t *testing.T) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	m, before := &Meter{}, heap()
	for now, end := time.Now(), time.Now().Add(5*24*time.Hour); now.Before(end); now = now.Add(Every) {
		s := wire.Sample{Time: now, Seconds: float32(Every.Seconds()), GPUs: make([]wire.GPUSample, 8)}
		for job := range 8 {
			s.Jobs = append(s.Jobs, wire.JobSample{Job: job})
		}
		m.remember(s)
	}
	// The collector lets a heap grow to twice what is live.
	if mib := heap() - before; 2*mib > 3 || len(m.kept.Long.Samples) != longSamples {
		t.Errorf("%d samples take %.2f MiB", len(m.kept.Long.Samples), mib)
	} else {
		t.Logf("they take %.2f MiB", mib)
	}
}

func TestAContainerMeasuresItselfAndNotItsHost(t *testing.T) {
	const meminfo = "MemTotal: 1048576000 kB\nMemAvailable: 524288000 kB\n"
	for name, test := range map[string]struct {
		files map[string]string
		inPod bool
		want  [3]wire.Gauge
	}{
		"a machine": {map[string]string{"sys/fs/cgroup/memory.current": "1"}, false, [3]wire.Gauge{512000, 1024000, -1}},
		"cgroup v2": {map[string]string{
			"proc/self/cgroup": "0::/pod\n", "sys/fs/cgroup/pod/memory.current": "3145728\n", "sys/fs/cgroup/pod/memory.max": "max\n",
			"sys/fs/cgroup/pod/memory.stat": "anon 1\ninactive_file 1048576\n", "sys/fs/cgroup/pod/cpu.max": "50000 100000\n",
		}, true, [3]wire.Gauge{2, 1024000, 0.5}},
		"cgroup v1": {map[string]string{
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "3145728\n", "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 0\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "8388608\n", "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n",
		}, true, [3]wire.Gauge{3, 8, -1}},
	} {
		root := t.TempDir()
		test.files["proc/meminfo"] = meminfo
		for path, text := range test.files {
			path = filepath.Join(root, path)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
				t.Fatal(err)
			}
		}
		used, capacity := (&machine{root: root, home: root, inPod: test.inPod}).read()
		if capacity.CPUs >= 1 { // as many as this machine has
			capacity.CPUs = -1
		}
		if got := [3]wire.Gauge{used.MemoryMiB, capacity.MemoryMiB, capacity.CPUs}; got != test.want || !(used.DiskMiB <= capacity.DiskMiB) {
			t.Errorf("%s: got %v, want %v; the disk has %v of %v", name, got, test.want, used.DiskMiB, capacity.DiskMiB)
		}
	}
}

func TestAJobIsMeasuredAcrossARestartOfTheAgent(t *testing.T) {
	// The shell's child holds 16 MiB until its input ends.
	job := exec.CommandContext(t.Context(), "sh", "-c", `(x=$(head -c 16777216 /dev/zero | tr '\0' x); echo; cat; :)`)
	input, _ := job.StdinPipe()
	output, _ := job.StdoutPipe()
	if err := job.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = job.Wait() }()
	defer input.Close()
	if _, err := output.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	dir, id := t.TempDir(), wire.ProcID{Job: 7, Step: wire.StepRun}
	node := Node{
		File: dir + "/meter.json", Home: dir, IsRunning: func(wire.ProcID) bool { return true },
		GPUs: func() (wire.GPUs, []string) { return wire.GPUs{}, nil },
	}
	m := Open(node)
	m.Track(wire.ProcSpec{ID: id}, proctree.Identify(job.Process.Pid), dir+"/log")
	m.sample(t.Context(), time.Now(), Every)
	m.save(false)
	report := m.Report(wire.MeasureRequest{})
	if now := report.Now.Jobs[0]; now.Job != 7 || now.MemoryMiB < 16 || now.MemoryMiB > 128 || !(now.CPUs > 0) || now.GPUUse.Known() {
		t.Errorf("the job's sample is %+v", now)
	}
	if _, err := json.Marshal(report); err != nil {
		t.Error(err)
	}
	if usage := Open(node).End(id); usage == nil || usage.PeakMemoryMiB < 16 || usage.PeakGPUMemoryMiB.Known() {
		t.Errorf("the next agent says that it used %+v", usage)
	}
}
