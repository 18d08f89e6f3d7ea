package cli

import (
	"context"
	"fmt"
	"runtime/debug"
	"strconv"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/controller"
)

// prepareController sets the server up to run on a controller's node, and returns its owner's token.
func (a *app) prepareController(o *apiStartOptions) (token string) {
	o.SingleUser = true
	if o.restWhenIdle {
		o.IdleExit = privateIdleExit
	}
	// Go follows the limit on CPUs by itself. A tenth of the memory is left to the agent, and to what Go does not count.
	if limit, err := strconv.ParseInt(a.vars[api.MemoryLimitVar], 10, 64); err == nil && a.vars["GOMEMLIMIT"] == "" {
		debug.SetMemoryLimit(limit / 10 * 9)
	}
	token = a.vars[controller.TokenVar]
	delete(a.vars, controller.TokenVar) // the programs that the server runs get the rest
	return token
}

// refusePlacement keeps a server from ignoring a config that wants its controllers elsewhere.
func (a *app) refusePlacement() error {
	settings, err := a.loadServerConfig()
	if err != nil {
		return err
	}
	for _, kind := range []controller.Kind{controller.Jobs, controller.Serve} {
		if key := settings.Placement(string(kind)).AskedBy(); key != "" {
			return fmt.Errorf("cannot honour the config key %s, as an API server is itself the controller; "+
				"remove it, or set %s.controller.consolidation_mode to true", key, kind)
		}
	}
	return nil
}

// controllerExit tells the agent whether the server has ended for want of work.
func controllerExit(ctx context.Context, o *apiStartOptions, err error) error {
	if err == nil && o.restWhenIdle && ctx.Err() == nil {
		return exitCode(api.ControllerRests)
	}
	return err
}
