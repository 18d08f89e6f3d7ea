package meter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/hardware/driver"
	"github.com/aloft-run/aloft/internal/wire"
)

// Checkup is what the driver says of some GPUs when it is asked afresh.
type Checkup struct {
	GPUs []wire.GPUState
	// Problem says why some could not be read. That alone does not make a Finding, as an image or a setup can break nvidia-smi.
	Problem string
	Finding *wire.Finding
}

// Check asks the driver about some of the node's GPUs, or about all if devices is nil.
// Errors count only if they have come since a step began.
func (m *Meter) Check(ctx context.Context, since wire.ProcID, devices []string) (c Checkup) {
	expected, own := m.node.GPUs()
	if expected.Count == 0 {
		return c
	} else if devices == nil {
		devices = own
	}
	system := m.node.System()
	readings, err := m.monitor.Probe(ctx, system, expected.Maker)
	isHeld := func(g wire.GPU) bool {
		return slices.ContainsFunc(devices, func(device string) bool { return names(device, g.Index, g.UUID) })
	}

	m.mu.Lock()
	var began step
	if s := m.find(since); s != nil {
		began = *s
	}
	before := slices.DeleteFunc(slices.Clone(began.GPUsBefore), func(g wire.GPU) bool { return !isHeld(g) })
	m.keepBaseline(readings)
	m.mu.Unlock()

	for _, r := range readings {
		// The GPUs after one that is lost may have been given other numbers.
		if g := stateOf(r); len(before) == 0 && isHeld(g.GPU) || slices.ContainsFunc(before, g.Is) {
			c.GPUs = append(c.GPUs, g)
		}
	}
	if err != nil {
		c.Problem = err.Error()
	}
	if errors.Is(err, driver.ErrLost) && len(c.GPUs) >= len(devices) { // that GPU is another's
		err = nil
	}
	var xids []driver.Xid
	if began.KernelLog > 0 {
		xids, _ = system.Xids(began.KernelLog)
	}
	c.Finding = judgeGPUs(before, c.GPUs, len(readings) > 0, err, xids)
	return c
}

// judgeGPUs compares a step's GPUs with what they were as it began.
func judgeGPUs(before []wire.GPU, now []wire.GPUState, anyAnswers bool, err error, xids []driver.Xid) *wire.Finding {
	bad := func(g wire.GPU, what any) *wire.Finding {
		return &wire.Finding{Cause: wire.BadGPU, Text: fmt.Sprintf("GPU %d is faulty: %v", g.Index, what)}
	}
	var misuse *wire.Finding
	for _, g := range before {
		for _, xid := range xids {
			if xid.IsOf(g.BusID) && xid.MarksBadNode() {
				return bad(g, xid)
			} else if xid.IsOf(g.BusID) && xid.IsProgramsOwn() && misuse == nil {
				misuse = &wire.Finding{
					Cause: wire.GPUMisuse, Text: fmt.Sprintf("%v on GPU %d, which is a fault of the program and not of the GPU", xid, g.Index),
				}
			}
		}
	}
	for _, g := range now {
		if g.Fault != "" {
			return bad(g.GPU, g.Fault)
		}
	}
	for _, g := range before {
		switch at := slices.IndexFunc(now, func(n wire.GPUState) bool { return n.Is(g) }); {
		case at >= 0 && now[at].UncorrectedErrors > g.UncorrectedErrors:
			return bad(g, fmt.Sprintf("its memory has had %.0f new uncorrected error(s)", now[at].UncorrectedErrors-g.UncorrectedErrors))
		case at < 0 && anyAnswers:
			return bad(g, "it is lost")
		}
	}
	// One lost GPU can keep the driver from listing any, and one that answered at the start should not hang now.
	if errors.Is(err, driver.ErrLost) || errors.Is(err, driver.ErrHangs) && len(before) > 0 {
		return &wire.Finding{Cause: wire.BadGPU, Text: "a GPU is faulty: " + err.Error()}
	}
	return misuse
}

// HasFault reports whether the latest reading of any of some GPUs had one. It does not ask the driver.
func (m *Meter) HasFault(devices []string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(m.positionsOf(devices), func(i int) bool { return m.gpus[i].Fault != "" })
}

// keepBaseline keeps what a step that begins next is compared with. It needs the lock.
func (m *Meter) keepBaseline(readings []driver.Reading) {
	if len(readings) == 0 || readings[0].At.Before(m.lastRead) {
		return
	}
	m.lastRead, m.lastSeen = readings[0].At, nil
	for _, r := range readings {
		m.lastSeen = append(m.lastSeen, stateOf(r).GPU)
	}
}

func stateOf(r driver.Reading) wire.GPUState {
	return wire.GPUState{
		GPU: wire.GPU{
			Index: r.Index, UUID: r.UUID, BusID: r.BusID, Name: r.Name, Fault: r.Fault, MemoryTotalMiB: wire.Gauge(r.MemoryTotalMiB),
			PowerLimit: wire.Gauge(r.PowerLimit), UncorrectedErrors: wire.Gauge(r.UncorrectedErrors),
		},
		GPUSample: wire.GPUSample{
			Use: wire.Gauge(r.Use), MemoryMiB: wire.Gauge(r.MemoryMiB), Watts: wire.Gauge(r.Watts), Celsius: wire.Gauge(r.Celsius),
		},
	}
}
