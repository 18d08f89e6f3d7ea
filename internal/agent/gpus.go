package agent

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/agent/meter"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/hardware/driver"
	"github.com/aloft-run/aloft/internal/wire"
)

// gpuTestLasts spares a launch a second run of nvidia-smi, which can take seconds.
const gpuTestLasts = 10 * time.Second

// gpuTest is the latest test that the node's GPUs passed.
type gpuTest struct {
	working int
	at      time.Time
}

// checkGPUs implements wire.CheckGPUs.
func (n *node) checkGPUs(ctx context.Context, req wire.None) (faults []wire.GPUFault, _ error) {
	defer n.lifecycle.MarkBusy()()
	var answers sync.Mutex
	add := func(found ...wire.GPUFault) {
		answers.Lock()
		defer answers.Unlock()
		faults = append(faults, found...)
	}
	var own sync.WaitGroup
	own.Go(func() {
		var checkup meter.Checkup
		var asking sync.WaitGroup
		asking.Go(func() { checkup = n.meter.Check(ctx, wire.ProcID{}, nil) })
		err := n.testGPUs(ctx, n.expectedGPUs().Count)
		asking.Wait()
		if checkup.Finding != nil {
			add(wire.GPUFault{Node: n.identity.Index, Problem: checkup.Finding.Text, Damaged: true})
		} else if err != nil {
			add(wire.GPUFault{Node: n.identity.Index, Problem: err.Error(), NoDriver: errors.Is(err, driver.ErrAbsent)})
		}
	})
	errs := n.workers.Each(ctx, func(_ int, conn *wire.Conn) error {
		theirs, err := wire.CheckGPUs.Call(ctx, conn, req)
		add(theirs...)
		return err
	})
	own.Wait()
	slices.SortFunc(faults, func(a, b wire.GPUFault) int { return a.Node - b.Node })
	return faults, errors.Join(errs...)
}

func (n *node) expectedGPUs() wire.GPUs {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.config.GPUs
}

func (n *node) testGPUs(ctx context.Context, count int) error {
	need := driver.Need{Count: count, Maker: n.expectedGPUs().Maker, InPod: n.identity.Pod}
	working, err := driver.System{Env: n.login.Environment()}.Check(ctx, need)
	if err == nil {
		n.gpus.Store(&gpuTest{working, time.Now()})
	}
	return err
}

// requireGPUs refuses a script whose GPUs do not answer. They can fail long after a launch, and setup can install or break a driver.
func (n *node) requireGPUs(ctx context.Context, spec wire.ProcSpec) error {
	expected, last := n.expectedGPUs(), n.gpus.Load()
	if spec.ID.Step == wire.StepSetup && last != nil {
		n.gpus.Store(&gpuTest{working: last.working})
	}
	if devices := splitDevices(spec.Env["CUDA_VISIBLE_DEVICES"]); spec.GPUs > 0 && n.meter.HasFault(devices) {
		if n.meter.Check(ctx, spec.ID, devices).Finding != nil { // it may have been reset since that reading
			return wire.Errorf(wire.NoGPU, "its driver reports a fault")
		}
	}
	if spec.GPUs == 0 || expected.Count == 0 || last != nil && last.working >= spec.GPUs && time.Since(last.at) < gpuTestLasts {
		return nil
	}
	// A device of an unknown maker may have a driver that aloft does not know.
	if err := n.testGPUs(ctx, spec.GPUs); err != nil && (expected.Maker != "" || !errors.Is(err, driver.ErrAbsent)) {
		return wire.Errorf(wire.NoGPU, "its GPUs do not answer: %v", err)
	}
	return nil
}

// withGPUs keeps a script's own variables from hiding its GPUs.
func (n *node) withGPUs(spec wire.ProcSpec) wire.ProcSpec {
	if n.expectedGPUs().Count == 0 {
		return spec
	}
	env := environ.Vars(maps.Clone(spec.Env))
	for name, value := range (driver.System{Env: n.login.Environment().With(env)}).Paths() {
		if _, replaced := env[name]; replaced {
			env[name] = value
		}
	}
	if last := n.gpus.Load(); last != nil && last.working > 0 && last.working < spec.GPUs {
		env["CUDA_VISIBLE_DEVICES"] = foldDevices(env["CUDA_VISIBLE_DEVICES"], last.working)
	}
	spec.Env = env
	return spec
}

// foldDevices maps the numbers of GPUs that are shares of fewer devices onto those devices. CUDA takes a higher number to mean no GPU.
func foldDevices(list string, devices int) string {
	var folded []string
	for name := range strings.SplitSeq(list, ",") {
		if index, err := strconv.Atoi(name); err == nil && index >= 0 {
			name = strconv.Itoa(index % devices)
		}
		if !slices.Contains(folded, name) {
			folded = append(folded, name)
		}
	}
	return strings.Join(folded, ",")
}
