package proc

import (
	"context"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
)

// srun starts a step of a Slurm job. Its tasks are not its descendants, and it answers SIGTERM by killing them at once.
const srun = "srun"

// signalStep sends SIGTERM to the tasks of the srun whose process ID is $1. It fails if that has no step.
const signalStep = `host=$(uname -n)
step=$(scontrol --oneliner show step "${SLURM_JOB_ID:?}" |
  sed -nE "s/^StepId=([^ ]+) .* SrunHost:Pid=${host%%.*}(\.[^:]*)?:$1( .*)?\$/\1/p")
[ -n "$step" ] && scancel --signal=TERM "$step"`

// terminateStep lets the tasks of an srun save their work. The srun ends when they do.
func terminateStep(launcher proctree.Info, others []proctree.Info) {
	if slices.ContainsFunc(others, func(other proctree.Info) bool { return other.PID == launcher.Parent && other.Name == srun }) {
		return // each srun has a helper, which ends with it
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	// The tree reaps every child, so the script's exit status is lost, and it must say how it went.
	said, _ := exec.CommandContext(ctx, "/bin/sh", "-c", signalStep+" && echo sent", "sh", strconv.Itoa(launcher.PID)).Output()
	if len(said) == 0 {
		launcher.Signal(syscall.SIGTERM)
	}
}
