package session

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/controller"
)

// Jobs returns the server that has the user's managed jobs. If this machine has unfinished
// ones, it starts the private server, which may have died.
func (s *Session) Jobs(ctx context.Context, call api.Call, mode controller.ConnectMode) (*Server, error) {
	if found, err := s.Controller(ctx, call, controller.Jobs, mode); found != nil || err != nil {
		return found, err
	}
	if s.Remote == nil {
		if open, err := s.API.HasOpenJobs(ctx, call, api.None{}, nil); !open || err != nil {
			s.reclaimSpace(ctx, call)
			return &Server{Client: s.API}, err
		}
	}
	return s.Background(ctx)
}

// reclaimSpace starts the private server if uploads or logs have expired, since only a server frees their space.
// The user asked for something else, so a failure is left for the next command to try again.
func (s *Session) reclaimSpace(ctx context.Context, call api.Call) {
	state, err := s.Local.Store(ctx)
	if err != nil {
		return
	}
	if due, _ := state.HasSpaceToReclaim(ctx, time.Now(), call.Config.Server.JobLogRetention); due {
		_, _ = s.background(ctx)
	}
}

// Services returns the server that keeps the user's services, or their pools, and starts it if need be.
func (s *Session) Services(ctx context.Context, call api.Call, pools bool) (*Server, error) {
	if found, err := s.Controller(ctx, call, KindFor(pools), controller.StartIfStopped); found != nil || err != nil {
		return found, err
	}
	return s.Background(ctx)
}

// KindFor is the kind of controller that keeps pools, or services.
func KindFor(pools bool) controller.Kind {
	if pools {
		return controller.Jobs
	}
	return controller.Serve
}

// ForNewWork returns the server that new work of a kind goes to. It first launches a controller, if the config asks for one.
func (s *Session) ForNewWork(ctx context.Context, call api.Call, kind controller.Kind, ask LaunchPrompts) (*Server, error) {
	if found, err := s.readyController(ctx, call, kind, ask); found != nil || err != nil {
		return found, err
	}
	return s.Background(ctx)
}

// LiveWork describes what a server of a kind is looking after, or is empty.
func LiveWork(ctx context.Context, call api.Call, ops *api.Client, kind controller.Kind) (string, error) {
	var work []string
	pools, noun, command := kind == controller.Jobs, "service", "serve"
	if pools {
		noun, command = "pool", "jobs pool"
		if open, err := ops.HasOpenJobs(ctx, call, api.None{}, nil); err != nil {
			return "", err
		} else if open {
			work = append(work, "unfinished managed jobs (`aloft jobs cancel -a` ends them)")
		}
	}
	states, err := ops.Services(ctx, call, api.ServicesRequest{Pools: pools}, nil)
	if len(states) > 1 {
		noun += "s"
	}
	if len(states) > 0 {
		work = append(work, fmt.Sprintf("%d %s (`aloft %s down -a` removes all)", len(states), noun, command))
	}
	return strings.Join(work, " and "), err
}
