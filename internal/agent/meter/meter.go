// Package meter samples what a node and its jobs use, and keeps a bounded history of that.
package meter

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/hardware/driver"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// Every is the time between samples. The first comes sooner, so that a new node has something to show.
	Every      = 5 * time.Second
	firstAfter = time.Second
	// saveEvery bounds what a restart of the agent forgets.
	saveEvery = 2 * time.Minute
)

// Node is what a Meter must know of its node.
type Node struct {
	// File keeps the measurements across restarts. Home is on the disk to measure.
	File, Home string
	InPod      bool
	// GPUs returns what the node should have, and their names as in CUDA_VISIBLE_DEVICES.
	GPUs      func() (wire.GPUs, []string)
	System    func() driver.System
	IsRunning func(wire.ProcID) bool
	// Root is empty, except in tests.
	Root string
}

// Meter measures one node. Only Run and Check wait for the system, so a driver or a disk that hangs holds up no other method.
type Meter struct {
	node    Node
	monitor driver.Monitor
	machine machine
	census  proctree.Census

	mu       sync.Mutex
	kept     kept
	isDirty  bool
	capacity wire.Load
	gpus     []gpu
	// gpuProblem says why some of gpus have no reading.
	gpuProblem string
	recent     []wire.Sample
	// lastSeen is the GPUs as they were at lastRead.
	lastSeen []wire.GPU
	lastRead time.Time
}

// kept is what outlives the agent.
type kept struct {
	Steps   []*step      `json:"steps"`
	GPUTime wire.GPUTime `json:"gpu_time"`
	Long    longHistory  `json:"history"`
}

// Open loads what an earlier agent measured. No GPU is idle until it has been seen so again.
func Open(node Node) *Meter {
	m := &Meter{node: node, monitor: driver.Monitor{Every: Every}, machine: machine{root: node.Root, home: node.Home, inPod: node.InPod}}
	m.kept, _ = atomicfile.ReadJSON[kept](node.File) // a new node has none
	m.capacity = wire.Load{CPUs: wire.Missing(), MemoryMiB: wire.Missing(), DiskMiB: wire.Missing()}
	return m
}

// Run takes samples until ctx ends.
func (m *Meter) Run(ctx context.Context) {
	m.machine.read() // use of the CPU is a difference
	last, saved := time.Now(), time.Now()
	for tick := time.NewTimer(firstAfter); ; tick.Reset(Every) {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
		now := time.Now()
		m.sample(ctx, now, now.Sub(last))
		last = now
		if m.save(time.Since(saved) > saveEvery) {
			saved = now
		}
	}
}

func (m *Meter) sample(ctx context.Context, now time.Time, elapsed time.Duration) {
	running := m.runningSteps()
	used, capacity := m.machine.read()
	readings, problem := m.readGPUs(ctx, running)
	loads := m.readSteps(running, used)

	m.mu.Lock()
	defer m.mu.Unlock()
	// After a machine has slept, nothing is known of the time between.
	seconds := min(elapsed, 2*Every).Seconds()
	s := wire.Sample{Time: now.Truncate(time.Second), Seconds: float32(seconds), Load: used}
	m.capacity, m.gpuProblem = capacity, problem
	s.GPUs = m.noteGPUs(readings, now, seconds)
	for i, step := range running {
		s.Jobs = append(s.Jobs, m.noteStep(step, loads[i], s))
	}
	m.remember(s)
}

func (m *Meter) remember(s wire.Sample) {
	m.recent = append(m.recent[max(0, len(m.recent)+1-recentSamples):], s)
	m.kept.Long.add(m.recent)
}

func (m *Meter) save(isDue bool) bool {
	m.mu.Lock()
	isDue, m.isDirty = isDue || m.isDirty, false
	copied := kept{GPUTime: m.kept.GPUTime, Long: m.kept.Long}
	for _, s := range m.kept.Steps {
		copied.Steps = append(copied.Steps, new(*s))
	}
	m.mu.Unlock()
	if !isDue {
		return false
	}
	if err := atomicfile.WriteJSON(m.node.File, copied); err != nil {
		slog.Warn("saving the node's measurements", "error", err)
	}
	return true
}

// Report returns the latest measurements.
func (m *Meter) Report(req wire.MeasureRequest) wire.NodeMetrics {
	m.mu.Lock()
	defer m.mu.Unlock()
	report := wire.NodeMetrics{Capacity: m.capacity, GPUProblem: m.gpuProblem, GPUTime: m.kept.GPUTime}
	var all []int
	for i, g := range m.gpus {
		report.GPUs, all = append(report.GPUs, g.GPU), append(all, i)
	}
	// A sampler that is stuck must not go on showing its last sample as the present.
	if n := len(m.recent); n > 0 && time.Since(m.recent[n-1].Time) < 4*Every {
		report.Now, report.GPUsIdleFor = new(m.recent[n-1]), m.idleFor(all)
		report.LastMinute = new(average(m.recent[max(0, n-int(time.Minute/Every)):]))
	} else if n > 0 {
		report.GPUProblem = "the node has stopped taking samples, as when its disk or its GPU driver hangs"
	}
	for _, s := range m.kept.Steps {
		if !s.hasEnded() {
			own := m.positionsOf(s.Devices)
			report.Steps = append(report.Steps, wire.StepMetrics{
				ID: s.ID, Name: s.Name, GPUs: own, SilentFor: max(0, time.Since(s.LastOutput)), GPUsIdleFor: m.idleFor(own),
			})
		}
	}
	if req.History > 0 {
		report.History = history(m.kept.Long.Samples, slices.Clone(m.recent), time.Now().Add(-req.History), req.Points)
	}
	return report
}
