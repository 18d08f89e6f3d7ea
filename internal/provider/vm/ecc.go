package vm

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	eccKey = "nvidia_gpus.disable_ecc"
	// rebootTimeout allows for large GPU machines.
	rebootTimeout = 15 * time.Minute
	// lookTimeout ends a check of a machine that went down without closing the connection.
	lookTimeout = 90 * time.Second
)

var errECCStays = errors.New("ECC is still on")

// disablesECC reports whether the config's wish bears on a machine. A device of no known family counts as NVIDIA's.
func (p *Provider) disablesECC(gpus task.Accelerator) bool {
	maker := accelerator.Maker(gpus.Name)
	return p.env.Config.DisableECC && gpus.Count > 0 && (maker == "nvidia" || maker == "")
}

// readECC prints what tells this boot from the next, and then a line for each GPU. nvidia-smi complains on its standard output.
const readECC = `cat /proc/sys/kernel/random/boot_id
modes=$(nvidia-smi --query-gpu=ecc.mode.current --format=csv,noheader) || { echo "$modes" >&2; exit 1; }
echo "$modes"`

func lookAtECC(ctx context.Context, run runner) (boot string, isOn bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	said, err := run(ctx, readECC)
	boot, modes, _ := strings.Cut(said, "\n")
	return boot, strings.Contains(modes, "Enabled"), err
}

// disableECC turns ECC off, which takes a reboot. It leaves a machine alone that has it off, or whose GPUs have none.
func disableECC(ctx context.Context, run runner, logOut func(), events event.Sink) error {
	before, isOn, err := lookAtECC(ctx, run)
	if err != nil || !isOn {
		return err
	}
	events.Progressf("rebooting to turn ECC off")
	if _, err := run(ctx, `$sudo nvidia-smi --ecc-config=0 >&2`); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, rebootTimeout)
	defer cancel()
	asking, answered := context.WithTimeout(ctx, lookTimeout)
	defer answered()
	// Only a refusal counts, as the reboot may end the command or its connection.
	if said, _ := run(asking, `why=$($sudo reboot 2>&1) || [ $? -gt 128 ] || echo "refused: $why" | tr '\n' ' '`); said != "" {
		return fmt.Errorf("%w, as the reboot was %s", errECCStays, strings.TrimSpace(said))
	}
	for pace := (pacer{}); ; {
		logOut()
		boot, isOn, err := lookAtECC(ctx, run)
		switch {
		case err == nil && !isOn:
			return nil
		case err == nil && boot != before:
			return fmt.Errorf("%w after a reboot, so these machines do not let it be turned off; remove the key", errECCStays)
		case pace.wait(ctx, pollEvery) != nil:
			return errors.Join(fmt.Errorf("the machine was not back with ECC off within %s of its reboot", rebootTimeout), err)
		}
	}
}
