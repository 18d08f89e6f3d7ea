package session

import (
	"context"
	"errors"
	"fmt"

	"github.com/aloft-run/aloft/internal/admission"
	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/server/client"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/upload"
)

// LaunchPrompts is the user's part in the launch of a controller.
type LaunchPrompts struct {
	// Agree fails if the user does not want the controller's cluster, which has the plan's name. It returns the task's PriceCeiling.
	Agree func(api.Plan) (*float64, error)
	// Progress returns a sink for the launch's events.
	Progress func() event.Sink
}

func (s *Session) controllerCluster(ctx context.Context, call api.Call, kind controller.Kind) (*controller.Cluster, error) {
	m, err := s.Local.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	kits, _ := m.Agents.(controller.Kits)
	return &controller.Cluster{Kind: kind, Manager: m, Kits: kits, NewToken: auth.NewSecret}, nil
}

// Controller returns the user's controller of a kind. It returns nil if they have none, or if it is stopped and mode is IfRunning.
func (s *Session) Controller(ctx context.Context, call api.Call, kind controller.Kind, mode controller.ConnectMode) (*Server, error) {
	if s.Remote != nil {
		return nil, nil
	}
	c, err := s.controllerCluster(ctx, call, kind)
	if err != nil {
		return nil, err
	}
	record, err := c.Record(ctx)
	if record == nil {
		return nil, err
	}
	events := s.Notes()
	if mode == controller.StartAndUpgrade {
		if err := c.NoteDrift(record, events); err != nil {
			return nil, err
		}
	}
	link, err := c.Open(ctx, record, mode, events)
	if lost, ok := errors.AsType[*controller.LostError](err); ok && lost.Idle {
		return nil, nil
	} else if errors.Is(err, controller.ErrStopped) {
		events.Notef("The controller %s is stopped, and was not asked.", record.Name)
		return nil, nil
	} else if link == nil {
		return nil, err
	}
	transport := client.Through(client.Login{Endpoint: link.Endpoint(), Token: link.Token}, link.Dial)
	transport.Policy = api.ClientPolicy{Python: &s.Local.Admitter.Interpreters, NoServerFollows: true}
	s.clients = append(s.clients, transport)
	return &Server{Client: api.NewClient(transport), Endpoint: link.Endpoint(), Controller: c.Name(), Dial: link.Dial}, nil
}

// readyController is Controller for new work. It launches the controller if the config asks for one that is not there.
func (s *Session) readyController(ctx context.Context, call api.Call, kind controller.Kind, ask LaunchPrompts) (*Server, error) {
	if err := controller.CheckKeys(call.Config, kind); err != nil {
		return nil, err
	}
	key := call.Config.Placement(string(kind)).AskedBy()
	if s.Remote != nil && key != "" {
		return nil, fmt.Errorf("cannot honour the config key %s: the API server at %s is the controller; remove the key, or run `%s api logout`",
			key, s.Remote.Endpoint(), s.Program)
	}
	found, err := s.Controller(ctx, call, kind, controller.StartAndUpgrade)
	if err == nil && found == nil && key != "" {
		if err = s.launchController(ctx, call, kind, ask); err == nil {
			found, err = s.Controller(ctx, call, kind, controller.StartAndUpgrade)
		}
	}
	if found == nil {
		return nil, err
	}
	return found, s.sendVolumes(ctx, call, found)
}

// sendVolumes gives a controller this machine's records of volumes.
func (s *Session) sendVolumes(ctx context.Context, call api.Call, to *Server) error {
	state, err := s.Local.Store(ctx)
	if err != nil {
		return err
	}
	records, err := state.Volumes(ctx)
	if err != nil || len(records) == 0 {
		return err
	}
	var known api.KnownVolumes
	for _, record := range records {
		known.Volumes = append(known.Volumes, record.Volume)
	}
	_, err = to.KnowVolumes(ctx, call, known, nil)
	return err
}

func (s *Session) launchController(ctx context.Context, call api.Call, kind controller.Kind, ask LaunchPrompts) error {
	c, err := s.controllerCluster(ctx, call, kind)
	if err != nil {
		return err
	}
	// From then on every command goes to the new controller, and none would reach this machine's work.
	if work, err := LiveWork(ctx, call, s.API, kind); err != nil {
		return err
	} else if work != "" {
		return fmt.Errorf("this machine still looks after %s; end that, or remove %s until it has ended", work, c.Placement().AskedBy())
	}
	req := admission.Request{Cluster: c.Name(), Source: task.Secret(controller.Source(c.Placement()))}
	m, err := s.Local.Admitter.Admit(ctx, call, &req, upload.LocalFiles{Vars: call.Vars}, admission.Action{Name: "launch"})
	if err != nil {
		return err
	}
	choices, err := c.Choices(ctx, req.Task)
	if err != nil {
		return err
	}
	plan, err := api.PlanOf(ctx, m, c.Name(), choices, nil)
	if err != nil {
		return err
	}
	if req.Task.PriceCeiling, err = ask.Agree(plan); err != nil {
		return err
	}
	return c.Launch(ctx, req.Task, choices, ask.Progress())
}
