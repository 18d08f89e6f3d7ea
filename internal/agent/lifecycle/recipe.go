package lifecycle

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	stepTimeout = 90 * time.Second
	// attemptsBeforePowerOff gives a recipe's calls the time to get past a short outage of the cloud's API.
	attemptsBeforePowerOff = 8
)

// recipe is how this node ends itself under a policy.
func (m *Manager) recipe(policy wire.Policy) wire.Recipe {
	own := m.node.Identity
	if a := policy.Autodown; a != nil && own.Index < len(a.Recipes) {
		recipe := a.Recipes[own.Index]
		if recipe.PowerOff { // only the host can, and this may be a container
			recipe.Command = own.Teardown.Command
		}
		return recipe
	} else if a != nil && len(a.Recipes) > 0 {
		return wire.Recipe{}
	}
	return own.Teardown
}

// followOrPowerOff makes an attempt at a recipe, counted from 1. Once its calls have been refused,
// or have failed often enough, it turns the machine off instead if that stops the bill.
func (m *Manager) followOrPowerOff(ctx context.Context, recipe wire.Recipe, ending wire.Ending, attempt int) error {
	err := follow(ctx, recipe, ending)
	if err == nil || !recipe.OrPowerOff || attempt < attemptsBeforePowerOff && !errors.Is(err, errRefused) {
		return err
	}
	slog.Error("turning the machine off, as it could not be removed", "error", err)
	// The disk stays, as after a stop, so a machine that is started again must not resume this ending.
	ending.Stop = true
	_ = m.update(func() { m.state.Ending = &ending }) // a full disk must not keep a machine on
	if offErr := follow(ctx, wire.Recipe{Command: m.node.Identity.Teardown.Command, PowerOff: true}, ending); offErr != nil {
		return errors.Join(err, offErr)
	}
	return nil
}

// follow makes one attempt at a recipe.
func follow(ctx context.Context, recipe wire.Recipe, ending wire.Ending) error {
	for _, call := range recipe.Calls {
		if err := send(ctx, call); err != nil {
			return err
		}
	}
	if len(recipe.Command) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	ending.PowerOff = recipe.PowerOff
	input, _ := json.Marshal(ending) // a time and a string always encode
	cmd := exec.CommandContext(ctx, recipe.Command[0], recipe.Command[1:]...)
	cmd.Stdin = bytes.NewReader(input)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // it may have to outlive the agent
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("running %s: %w: %s", recipe.Command[0], err, bytes.TrimSpace(output))
	}
	return nil
}

// send makes a call of a recipe, for which what is not found is gone already.
func send(ctx context.Context, call wire.HTTPCall) error {
	if _, err := fetch(ctx, call); !errors.Is(err, errNotFound) {
		return err
	}
	return nil
}

// awaitNotice drains the node once its cloud says that the machine is about to be taken away.
func (m *Manager) awaitNotice(ctx context.Context, notice wire.PreemptionProbe) {
	const every = 3 * time.Second
	for wake.After(ctx, every) == nil {
		if reply, err := fetch(ctx, notice.Call); err == nil && bytes.Contains(reply, []byte(notice.Says)) {
			m.Drain(ctx)
			return
		}
	}
}
