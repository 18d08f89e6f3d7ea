package meter

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/hardware/driver"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// A GPU is in use from this percentage on. Reading it can itself show as 1 or 2.
	busyUse = 3
	// It is also in use if its memory changes by this much between readings, as when a model is loaded.
	busyMemoryMiB = 64
)

// gpu is one of the node's own.
type gpu struct {
	wire.GPU
	// reading is the latest, and activity is what it showed. stalled is the length of the latest samples that showed no work.
	reading  driver.Reading
	activity activity
	stalled  time.Duration
	// idleSince and idleUntil span the latest run of readings that found it idle. They are zero if the latest did not.
	idleSince, idleUntil time.Time
}

func noReading() driver.Reading {
	unknown := math.NaN()
	return driver.Reading{Use: unknown, MemoryMiB: unknown, Watts: unknown, Celsius: unknown}
}

// names reports whether an entry of CUDA_VISIBLE_DEVICES stands for a GPU.
func names(device string, index int, uuid string) bool {
	return device == strconv.Itoa(index) || strings.HasPrefix(device, "GPU-") && strings.HasPrefix(uuid, device)
}

// readGPUs returns the readings of the GPUs that are the node's own, as it may share its machine.
func (m *Meter) readGPUs(ctx context.Context, running []step) (own []driver.Reading, problem string) {
	expected, devices := m.node.GPUs()
	if expected.Count == 0 || m.pausesFor(running) {
		return nil, ""
	}
	readings, err := m.monitor.Read(ctx, m.node.System(), expected.Maker)
	own = slices.DeleteFunc(slices.Clone(readings), func(r driver.Reading) bool {
		return !slices.ContainsFunc(devices, func(device string) bool { return names(device, r.Index, r.UUID) })
	})
	if len(own) == 0 && m.node.InPod { // the parts of a GPU have other names than the whole
		own = readings
	}
	switch {
	case err != nil:
		return own, err.Error()
	case len(readings) > 0 && len(own) < expected.Count && !m.node.InPod: // several of a pod's may be shares of one
		return own, fmt.Sprintf("only %d of its %d GPUs answer", len(own), expected.Count)
	}
	return own, ""
}

// pausesFor leaves the driver alone while a setup runs on a machine, as that may replace it.
func (m *Meter) pausesFor(running []step) bool {
	pauses := !m.node.InPod && slices.ContainsFunc(running, func(s step) bool { return s.ID.Step == wire.StepSetup })
	if pauses {
		m.monitor.Pause()
	}
	return pauses
}

// noteGPUs returns a sample of each GPU that was ever read. It needs the lock.
func (m *Meter) noteGPUs(readings []driver.Reading, now time.Time, seconds float64) []wire.GPUSample {
	m.keepBaseline(readings)
	for _, r := range readings {
		if !slices.ContainsFunc(m.gpus, func(g gpu) bool { return g.Index == r.Index }) {
			m.gpus = append(m.gpus, gpu{GPU: wire.GPU{Index: r.Index}, reading: noReading()})
		}
	}
	isSettingUp := slices.ContainsFunc(m.kept.Steps, func(s *step) bool { return !s.hasEnded() && s.ID.Step == wire.StepSetup })
	samples := make([]wire.GPUSample, len(m.gpus))
	for i := range m.gpus {
		g, s := &m.gpus[i], &samples[i]
		reading := noReading()
		if at := slices.IndexFunc(readings, func(r driver.Reading) bool { return r.Index == g.Index }); at >= 0 {
			reading, g.GPU = readings[at], stateOf(readings[at]).GPU
		}
		reading.Fault = g.Fault // a faulty GPU may stop answering
		*s = stateOf(reading).GPUSample
		hasMoved := math.Abs(reading.MemoryMiB-g.reading.MemoryMiB) >= busyMemoryMiB
		isIdle := s.Use.Known() && s.Use < busyUse && !hasMoved
		g.activity, g.reading = activityOf(reading, g.reading), reading
		g.stalled += time.Duration(seconds * float64(time.Second))
		if g.activity == working || g.activity == resting && !s.Use.Known() {
			g.stalled = 0
		}
		if s.Use.Known() {
			m.kept.GPUTime.MeasuredSeconds += seconds
		}
		if isIdle {
			m.kept.GPUTime.IdleSeconds += seconds
		}
		switch {
		case !isIdle || isSettingUp: // the time of a setup is paid for, but nobody has forgotten the cluster
			g.idleSince, g.idleUntil = time.Time{}, time.Time{}
		case now.Round(0).Sub(g.idleUntil.Round(0)) > 3*Every: // Round drops the monotonic clock, which stands still in a sleep
			g.idleSince, g.idleUntil = now, now
		default:
			g.idleUntil = now
		}
	}
	return samples
}

// idleFor is how long all of some GPUs have been seen idle. It needs the lock.
func (m *Meter) idleFor(positions []int) time.Duration {
	if len(positions) == 0 || m.gpuProblem != "" {
		return 0
	}
	idle := time.Duration(math.MaxInt64)
	for _, i := range positions {
		idle = min(idle, m.gpus[i].idleUntil.Sub(m.gpus[i].idleSince))
	}
	return idle
}

// positionsOf finds a job's GPUs. It needs the lock.
func (m *Meter) positionsOf(devices []string) (positions []int) {
	for i, g := range m.gpus {
		if slices.ContainsFunc(devices, func(device string) bool { return names(device, g.Index, g.UUID) }) {
			positions = append(positions, i)
		}
	}
	return positions
}
