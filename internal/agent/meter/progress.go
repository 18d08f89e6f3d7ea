package meter

import (
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// movedBytes in one sample is more than heartbeats and loggers read and write.
	movedBytes = mebibyte
	// A GPU that waits in a collective shows this much use, at a steady power under computingPower of its limit.
	spinningUse    = 98
	computingPower = 0.7
	powerSwing     = 0.1
	// A rank that waits for its GPU keeps up to spinningCPUs busy, and one that is blocked less than restingCPUs.
	spinningCPUs = 2.5
	restingCPUs  = 0.1
)

// vitals is what tells whether a step gets anywhere.
type vitals struct {
	// moved is the bytes that its processes have read and written.
	moved           int64
	cpus, memoryMiB wire.Gauge
	gpus            []wire.GPUState
}

// showsProgress compares them with those of the sample before. Use alone is no sign, as NCCL spins while it hangs.
func (v vitals) showsProgress(before vitals) bool {
	differs := func(a, b, by wire.Gauge) bool { return math.Abs(float64(a-b)) >= float64(by) }
	if v.moved-before.moved >= movedBytes || differs(v.memoryMiB, before.memoryMiB, busyMemoryMiB) || len(v.gpus) != len(before.gpus) {
		return true
	}
	waiting := wire.Gauge(restingCPUs)
	for i, g := range v.gpus {
		switch was := before.gpus[i]; {
		case g.Fault != "":
			waiting += spinningCPUs
		case differs(g.MemoryMiB, was.MemoryMiB, busyMemoryMiB):
			return true
		case !g.Use.Known() || g.Use < busyUse:
		case g.Use < spinningUse, g.Watts >= computingPower*g.PowerLimit, differs(g.Watts, was.Watts, powerSwing*g.PowerLimit):
			return true
		default:
			waiting += spinningCPUs
		}
	}
	return v.cpus > waiting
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
