package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/server/client"
)

// placedController is a controller on a cluster of its own, as one command reaches it.
type placedController struct {
	*api.Client
	name string
	link *api.ControllerLink
}

// findController returns the user's controller of a kind, or nil if that work is not on one. It needs a.call first.
func (a *app) findController(ctx context.Context, call api.Call, kind api.ControllerKind, effort api.ControllerEffort) (*placedController, error) {
	if a.remote != nil {
		return nil, nil
	}
	placed, err := api.ControllerOf(ctx, a.service, call, kind)
	if err != nil {
		return nil, err
	}
	link, err := placed.Open(ctx, effort, a.asides())
	if link == nil {
		return nil, err
	}
	transport := client.Through(client.Login{Endpoint: link.Endpoint(), Token: link.Token}, link.Dial)
	a.clients = append(a.clients, transport)
	return &placedController{api.NewClient(transport), placed.Name(), link}, nil
}

// readyController is findController for new work. It launches the controller if the config asks for one that is not there.
func (a *app) readyController(ctx context.Context, call api.Call, kind api.ControllerKind, agreed *confirmation) (*placedController, error) {
	if err := api.CheckControllerKeys(call, kind); err != nil {
		return nil, err
	}
	key := call.Config.Placement(string(kind)).AskedBy()
	if a.remote != nil && key != "" {
		return nil, fmt.Errorf("cannot honour the config key %s: the API server at %s is the controller; remove the key, or run `%s api logout`", key, a.remote.Endpoint(), a.program)
	} else if a.remote != nil {
		return nil, nil
	}
	placed, err := api.ControllerOf(ctx, a.service, call, kind)
	if err != nil {
		return nil, err
	}
	found, err := a.findController(ctx, call, kind, api.Renew)
	if err == nil && found == nil && key != "" {
		if err = a.launchController(ctx, call, placed, kind, agreed); err == nil {
			found, err = a.findController(ctx, call, kind, api.Renew)
		}
	}
	if found == nil {
		return nil, err
	}
	known, err := placed.Volumes(ctx)
	if err == nil && len(known.Volumes) > 0 {
		_, err = found.KnowVolumes(ctx, call, known, nil)
	}
	return found, err
}

func (a *app) launchController(ctx context.Context, call api.Call, placed *api.PlacedController, kind api.ControllerKind, agreed *confirmation) error {
	// From then on every command goes to the new controller, and none would reach these.
	if work, err := liveWork(ctx, call, a.api, kind); err != nil {
		return err
	} else if work != "" {
		return fmt.Errorf("this machine still looks after %s; end that, or remove %s until it has ended", work, call.Config.Placement(string(kind)).AskedBy())
	}
	return placed.Launch(ctx, func(plan api.Plan) error {
		a.out.Heading("Controller")
		a.printPlan(plan, false)
		return agreed.ask(ctx, a, "Launching the controller '%s', which stays until `%s down %[1]s`.", placed.Name(), a.program)
	}, a.progress())
}

// liveWork describes what a controller of a kind is looking after, or is empty.
func liveWork(ctx context.Context, call api.Call, ops *api.Client, kind api.ControllerKind) (string, error) {
	var work []string
	pools := kind == api.JobsController
	if pools {
		if open, err := ops.HasOpenJobs(ctx, call, api.None{}, nil); err != nil {
			return "", err
		} else if open {
			work = append(work, "unfinished managed jobs (`aloft jobs cancel -a` ends them)")
		}
	}
	states, err := ops.Services(ctx, call, api.ServicesRequest{Pools: pools}, nil)
	if words := wordsFor(pools); len(states) > 0 {
		work = append(work, fmt.Sprintf("%s (`aloft %s down -a` removes all)", ui.Count(len(states), words.noun), words.command))
	}
	return strings.Join(work, " and "), err
}
