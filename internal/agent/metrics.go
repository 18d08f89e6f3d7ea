package agent

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/agent/meter"
	"github.com/aloft-run/aloft/internal/hardware/driver"
	"github.com/aloft-run/aloft/internal/wire"
)

// measureTimeout is short, as a worker that is down must not hold up a look at the others.
const measureTimeout = 3 * time.Second

func (n *node) openMeter() *meter.Meter {
	return meter.Open(meter.Node{
		File: n.dir.Path("meter.json"), Home: n.login.Own, InPod: n.identity.Pod,
		System: func() driver.System { return driver.System{Env: n.login.Environment()} },
		GPUs: func() (wire.GPUs, []string) {
			n.mu.Lock()
			defer n.mu.Unlock()
			if n.identity.Index >= len(n.config.Nodes) {
				return wire.GPUs{}, nil
			}
			return n.config.GPUs, n.config.Nodes[n.identity.Index].Devices
		},
		IsRunning: func(id wire.ProcID) bool {
			_, running := n.procs.State(id)
			return running
		},
	})
}

// measure implements wire.Measure.
func (n *node) measure(ctx context.Context, req wire.MeasureRequest) ([]wire.NodeMetrics, error) {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	var answers sync.Map
	errs := n.workers.Each(ctx, func(index int, conn *wire.Conn) error {
		theirs, err := wire.Measure.Call(ctx, conn, req)
		if len(theirs) > 0 {
			answers.Store(index, theirs[0])
		}
		return err
	})
	all := []wire.NodeMetrics{n.meter.Report(req)}
	all[0].Node = n.identity.Index
	for index := 1; index < len(errs); index++ {
		if answer, ok := answers.Load(index); ok {
			all = append(all, answer.(wire.NodeMetrics))
		} else {
			all = append(all, wire.NodeMetrics{Node: index, Problem: fmt.Sprint(errs[index])})
		}
	}
	for _, node := range all {
		for i, step := range node.Steps {
			if since := n.queue.StalledSince(step.ID.Job); !since.IsZero() {
				node.Steps[i].StalledFor = time.Since(since)
			}
		}
	}
	return all, nil
}

func (n *node) gpusIdleFor(ctx context.Context) time.Duration {
	all, _ := n.measure(ctx, wire.MeasureRequest{}) // a node that does not answer has not been idle
	idle := time.Duration(math.MaxInt64)
	for _, node := range all {
		idle = min(idle, node.GPUsIdleFor)
	}
	return idle
}
