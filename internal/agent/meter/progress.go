package meter

import (
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/hardware/driver"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// movedBytes in one sample is more than heartbeats and loggers read and write.
	movedBytes = mebibyte
	// A GPU that waits in a collective shows this much use, with no traffic to its memory, at a steady power under computingPower
	// of its limit.
	spinningUse    = 98
	computingPower = 0.7
	powerSwing     = 0.1
	// A rank that waits for its GPU keeps up to spinningCPUs busy, and one that is blocked less than restingCPUs.
	spinningCPUs = 2.5
	restingCPUs  = 0.1
)

// activity is what a GPU's readings say of the work on it.
type activity int

const (
	// resting is also that of a GPU whose use is not known, for which the job's processes must speak.
	resting activity = iota
	waiting
	working
)

// activityOf compares a reading with the one before. Use alone is no sign of work, as NCCL spins while it hangs.
func activityOf(now, before driver.Reading) activity {
	switch {
	case now.Fault != "":
		return waiting
	case math.Abs(now.MemoryMiB-before.MemoryMiB) >= busyMemoryMiB:
		return working
	case math.IsNaN(now.Use) || now.Use < busyUse:
		return resting
	case now.Use < spinningUse, now.MemoryTraffic >= busyUse:
		return working
	case now.Watts >= computingPower*now.PowerLimit, math.Abs(now.Watts-before.Watts) >= powerSwing*now.PowerLimit:
		return working
	case math.IsNaN(now.MemoryTraffic) && math.IsNaN(now.Watts/now.PowerLimit): // nothing tells this from work
		return working
	}
	return waiting
}

// vitals is what tells whether a step gets anywhere.
type vitals struct {
	// moved is the bytes that its processes have read and written.
	moved           int64
	cpus, memoryMiB wire.Gauge
	gpus            []activity
}

// showsProgress compares them with those of the sample before.
func (v vitals) showsProgress(before vitals) bool {
	if v.moved-before.moved >= movedBytes || math.Abs(float64(v.memoryMiB-before.memoryMiB)) >= busyMemoryMiB {
		return true
	}
	whileStuck := wire.Gauge(restingCPUs)
	for _, gpu := range v.gpus {
		if gpu == waiting {
			whileStuck += spinningCPUs
		}
	}
	return v.cpus > whileStuck || slices.Contains(v.gpus, working)
}

// bytesMoved adds up what processes have read and written, through files and pipes.
func bytesMoved(processes []proctree.Info) (total int64) {
	for _, process := range processes {
		text, _ := os.ReadFile("/proc/" + strconv.Itoa(process.PID) + "/io") // it may have ended
		if words := strings.Fields(string(text)); len(words) >= 4 {
			read, _ := strconv.ParseInt(words[1], 10, 64)
			written, _ := strconv.ParseInt(words[3], 10, 64)
			total += read + written
		}
	}
	return total
}

// StalledFor is how long a step has been seen to write no output and make no progress.
func (m *Meter) StalledFor(id wire.ProcID) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.find(id); s != nil {
		return s.stalled
	}
	return 0
}

// GPUsStalledFor is how long all of some GPUs have been seen to do no work, whichever process uses them.
func (m *Meter) GPUsStalledFor(devices []string) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	var times []time.Duration
	for _, i := range m.positionsOf(devices) {
		times = append(times, m.gpus[i].stalled)
	}
	if len(times) == 0 {
		return 0
	}
	return slices.Min(times)
}
