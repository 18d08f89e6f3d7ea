package agent

import (
	"context"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/agent/examine"
	"github.com/aloft-run/aloft/internal/agent/meter"
	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

// examineStep implements wire.ExamineProc.
func (n *node) examineStep(ctx context.Context, req wire.ExamineRequest) (report wire.RankReport, _ error) {
	_, report.Running = n.procs.State(req.ID)
	report.StalledFor = n.meter.StalledFor(req.ID)
	if !report.Running {
		report.StalledFor = n.meter.GPUsStalledFor(splitDevices(req.Devices))
	}
	switch req.For {
	case wire.ForProgress:
		return report, nil
	case wire.ForUsage:
		report.UsageSinceEnd = n.meter.UsageSinceEnd(req.ID)
		return report, nil
	case wire.ByAborting:
		examine.Abort(n.processesOf(req.ID))
		return report, wake.After(ctx, time.Second) // for them to print
	}

	var gpus meter.Checkup
	var asking sync.WaitGroup
	if devices := splitDevices(req.Devices); devices != nil || req.ID.Step == wire.StepSetup {
		asking.Go(func() { gpus = n.meter.Check(ctx, req.ID, devices) })
	}
	tail := examine.Tail(filepath.Join(n.login.Own, req.Log))
	if req.For == wire.ForStacks {
		report.Processes, report.LastLines = n.spy(ctx).Describe(ctx, n.processesOf(req.ID)), examine.LastLines(tail)
	}
	asking.Wait()
	report.Finding, report.GPUs, report.GPUProblem = gpus.Finding, gpus.GPUs, gpus.Problem
	if req.For == wire.ForCause {
		report.Finding = examine.Likelier(gpus.Finding, examine.Cause(tail))
	}
	// A job that holds no GPU cannot have met a bad one here, whatever it prints.
	if f := report.Finding; f != nil && f.Cause == wire.ReportedBadGPU && req.Devices == "" {
		report.Finding = nil
	}
	return report, nil
}

// splitDevices reads a value of CUDA_VISIBLE_DEVICES.
func splitDevices(list string) []string {
	if list == "" {
		return nil
	}
	return strings.Split(list, ",")
}

// processesOf includes those that the step has started here from another node, as mpirun does.
func (n *node) processesOf(id wire.ProcID) []proctree.Info {
	return append(proctree.Descendants(n.procs.Shim(id)), proctree.Marked(n.procs.SSHProcMark(id.String())+"\x00")...)
}

func (n *node) spy(ctx context.Context) (spy examine.Spy) {
	tools := n.login.Tools()
	tools.Log = io.Discard
	var supplied struct {
		sync.Once
		path string
		err  error
	}
	spy.Supply = func() (string, error) {
		supplied.Do(func() {
			ctx, cancel := context.WithTimeout(ctx, wire.StacksTimeout/2) // the rest of the report is worth having without it
			defer cancel()
			supplied.path, supplied.err = tools.Program(ctx, "py-spy")
		})
		return supplied.path, supplied.err
	}
	if !tools.SharesMachine { // on another's machine, a sudo that fails is an incident
		spy.Sudo = tools.Env.LookPath("sudo")
	}
	return spy
}
