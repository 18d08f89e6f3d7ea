package meter

import (
	"cmp"
	"fmt"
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

// endedSteps is how many steps are remembered after their end, for a head that asks late.
const endedSteps = 32

// step is one script of a job.
type step struct {
	ID         wire.ProcID      `json:"id"`
	Name       string           `json:"name,omitempty"`
	Shim       proctree.Process `json:"shim"`
	Log        string           `json:"log"`
	Devices    []string         `json:"devices,omitempty"`
	LastOutput time.Time        `json:"last_output"`
	Usage      wire.Usage       `json:"usage"`
	Ended      time.Time        `json:"ended,omitzero"`
	// GPUsBefore is the node's GPUs as it began, and KernelLog the end of that log then, if it may be read.
	GPUsBefore []wire.GPU `json:"gpus_before,omitempty"`
	KernelLog  int64      `json:"kernel_log,omitempty"`

	// stalled is the length of the latest samples in which it got nowhere. A new agent begins it afresh.
	stalled time.Duration
	vitals  vitals
	// cpu is how much its processes had run at cpuAt.
	cpu   time.Duration
	cpuAt time.Time
}

func (s *step) hasEnded() bool { return !s.Ended.IsZero() }

// stepLoad is what the system says of a step.
type stepLoad struct {
	cpu       time.Duration
	memoryMiB wire.Gauge
	moved     int64
	written   time.Time
}

// Track begins to measure a script that has been started. It may be repeated.
func (m *Meter) Track(spec wire.ProcSpec, shim proctree.Process, log string) {
	var kernelLog int64
	if spec.GPUs > 0 {
		_, kernelLog = driver.System{Root: m.node.Root}.Xids(math.MaxInt64)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.find(spec.ID) != nil {
		return
	}
	s := &step{
		ID: spec.ID, Name: spec.JobName, Shim: shim, Log: log, LastOutput: time.Now(), cpuAt: time.Now(),
		GPUsBefore: m.lastSeen, KernelLog: kernelLog,
		Devices: strings.FieldsFunc(spec.Env["CUDA_VISIBLE_DEVICES"], func(r rune) bool { return r == ',' }),
		Usage:   wire.Usage{PeakMemoryMiB: wire.Missing(), PeakGPUMemoryMiB: wire.Missing()},
	}
	m.pausesFor([]step{*s})
	// A new job gets the whole idle time to begin using its GPUs.
	for _, i := range m.positionsOf(s.Devices) {
		m.gpus[i].idleSince, m.gpus[i].idleUntil = time.Time{}, time.Time{}
	}
	surplus := len(m.kept.Steps) - endedSteps
	m.kept.Steps = append(slices.DeleteFunc(m.kept.Steps, func(old *step) bool {
		surplus--
		return old.hasEnded() && surplus >= 0
	}), s)
	m.isDirty = true
}

// End returns what a script that has ended used, or nil if it was not tracked. It may be repeated.
func (m *Meter) End(id wire.ProcID) *wire.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.find(id)
	if s == nil {
		return nil
	}
	if !s.hasEnded() {
		s.Ended, s.vitals = time.Now(), vitals{}
	}
	return new(s.Usage)
}

// UsageSinceEnd returns what the GPUs of a script have done since it ended, or nil if it is not known to have.
func (m *Meter) UsageSinceEnd(id wire.ProcID) *wire.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.find(id)
	if s == nil || !s.hasEnded() {
		return nil
	}
	usage := wire.Usage{PeakMemoryMiB: wire.Missing(), PeakGPUMemoryMiB: wire.Missing()}
	own := m.positionsOf(s.Devices)
	for _, sample := range history(m.kept.Long.Samples, m.recent, s.Ended, 0) {
		for _, i := range own {
			if i < len(sample.GPUs) {
				usage.GPUUse.Add(sample.GPUs[i].Use, float64(sample.Seconds))
				usage.PeakGPUMemoryMiB = usage.PeakGPUMemoryMiB.Max(sample.GPUs[i].MemoryMiB)
			}
		}
	}
	return &usage
}

// find needs the lock.
func (m *Meter) find(id wire.ProcID) *step {
	if i := slices.IndexFunc(m.kept.Steps, func(s *step) bool { return s.ID == id }); i >= 0 {
		return m.kept.Steps[i]
	}
	return nil
}

// runningSteps returns copies.
func (m *Meter) runningSteps() (running []step) {
	m.mu.Lock()
	for _, s := range m.kept.Steps {
		if !s.hasEnded() {
			running = append(running, *s)
		}
	}
	m.mu.Unlock()
	return slices.DeleteFunc(running, func(s step) bool { return !m.node.IsRunning(s.ID) && m.End(s.ID) != nil })
}

func (m *Meter) readSteps(running []step, node wire.Load) []stepLoad {
	if len(running) == 0 {
		return nil
	}
	shims := make([]proctree.Process, len(running))
	for i, s := range running {
		shims[i] = s.Shim
	}
	loads := make([]stepLoad, len(running))
	for i, tree := range m.census.Take(shims...) {
		for _, process := range tree {
			loads[i].cpu += process.CPU
		}
		// Processes that have forked count their common pages once each, so the sum can pass what the whole node uses.
		if loads[i].memoryMiB = memoryOf(tree[min(1, len(tree)):]); loads[i].memoryMiB > node.MemoryMiB {
			loads[i].memoryMiB = node.MemoryMiB
		}
		if info, err := os.Stat(running[i].Log); err == nil {
			loads[i].written = info.ModTime()
		}
		if !loads[i].written.After(running[i].LastOutput) { // output is progress enough
			loads[i].moved = bytesMoved(tree)
		}
	}
	return loads
}

// memoryOf adds up the resident memory of processes. Files and shared memory count only as far as one process has them.
func memoryOf(processes []proctree.Info) wire.Gauge {
	private, mostShared, isKnown := 0, 0, false
	for _, process := range processes {
		var size, resident, shared int
		text, _ := os.ReadFile("/proc/" + strconv.Itoa(process.PID) + "/statm") // it may have ended
		if _, err := fmt.Sscan(string(text), &size, &resident, &shared); err == nil {
			private, mostShared, isKnown = private+resident-shared, max(mostShared, shared), true
		}
	}
	if !isKnown {
		return wire.Missing()
	}
	return wire.Gauge(private+mostShared) * wire.Gauge(os.Getpagesize()) / mebibyte
}

// noteStep needs the lock.
func (m *Meter) noteStep(running step, load stepLoad, node wire.Sample) wire.JobSample {
	s, now := cmp.Or(m.find(running.ID), &running), time.Now()
	sample := wire.JobSample{Job: s.ID.Job, CPUs: wire.Missing(), MemoryMiB: load.memoryMiB}
	if !s.cpuAt.IsZero() && load.memoryMiB.Known() && now.After(s.cpuAt) {
		sample.CPUs = wire.Gauge(max(0, load.cpu-s.cpu).Seconds() / now.Sub(s.cpuAt).Seconds())
	}
	s.cpu, s.cpuAt = load.cpu, now
	hasWritten, signs := load.written.After(s.LastOutput), vitals{moved: load.moved, cpus: sample.CPUs, memoryMiB: load.memoryMiB}
	if hasWritten {
		s.LastOutput = load.written
	}
	var use, memory wire.Mean
	for _, i := range m.positionsOf(s.Devices) {
		signs.gpus = append(signs.gpus, m.gpus[i].activity)
		use.Add(node.GPUs[i].Use, 1)
		memory.Add(node.GPUs[i].MemoryMiB, 1)
		s.Usage.GPUUse.Add(node.GPUs[i].Use, float64(node.Seconds))
		s.Usage.PeakGPUMemoryMiB = s.Usage.PeakGPUMemoryMiB.Max(node.GPUs[i].MemoryMiB)
	}
	if hasWritten || signs.showsProgress(s.vitals) {
		s.stalled = 0
	} else {
		s.stalled += time.Duration(float64(node.Seconds) * float64(time.Second))
	}
	s.vitals = signs
	s.Usage.PeakMemoryMiB = s.Usage.PeakMemoryMiB.Max(load.memoryMiB)
	sample.GPUUse, sample.GPUMemoryMiB = use.Value(), memory.Value()*wire.Gauge(memory.Weight)
	return sample
}
