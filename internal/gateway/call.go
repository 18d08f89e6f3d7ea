package gateway

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/session"
	"github.com/aloft-run/aloft/internal/upload"
)

// overrideName stands for body.Config in messages.
const overrideName = "skypilot_config.yaml"

// call is one call of the SDK, with a session of its own.
type call struct {
	*session.Session
	gateway   *Gateway
	operation string
	body      body
	// Call is set by connect. A long-running operation ends with an *api.AcceptedError.
	Call api.Call

	// output and live reach the program at once.
	output io.Writer
	live   event.Sink

	mu sync.Mutex
	// ticket gathers what is kept of a call that gets a request ID.
	ticket ticket
}

// connect reads the config anew, as each command does, and picks the server.
func (c *call) connect(fromTask ...config.Layer) error {
	sources := config.Sources{Layers: fromTask, Workspace: c.body.Workspace}
	if c.body.Config != nil {
		sources.Flags = []string{overrideName}
		sources.ReadFile = func(path string) ([]byte, error) {
			if path == overrideName {
				return c.body.Config, nil
			}
			return yamlfile.ReadFile(path)
		}
	}
	settings, err := c.LoadConfig(sources)
	if err != nil {
		return err
	}
	c.Call = api.Call{Caller: auth.LocalCaller(c.Vars), Config: settings, Vars: c.Vars, Command: c.gateway.Command, Async: true}
	return c.Connect(settings)
}

// record is a sink for the events that belong in the request's log.
func (c *call) record(e event.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.Kind != event.Progress {
		c.ticket.Events = append(c.ticket.Events, e)
	}
}

func (c *call) files() api.Files { return upload.LocalFiles{Vars: c.Vars} }

// serverForNewWork launches a controller without asking, if the config wants one.
func (c *call) serverForNewWork(ctx context.Context, kind controller.Kind) (*session.Server, error) {
	server, err := c.ForNewWork(ctx, c.Call, kind, session.LaunchPrompts{
		Progress: c.Notes,
		Agree: func(plan api.Plan) (*float64, error) {
			c.live.Warnf("Launching the controller '%s', which stays until `aloft down %[1]s`.", plan.Cluster)
			return nil, nil
		},
	})
	c.noteServer(server, kind)
	return server, err
}

// noteServer has the ticket say so, if the request goes to a controller.
func (c *call) noteServer(server *session.Server, kind controller.Kind) {
	if server != nil && server.Controller != "" {
		c.ticket.Controller = kind
	}
}

// watching returns a context that ends with the first error of check, which it calls each second.
func watching(ctx context.Context, check func() error) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for wake.After(ctx, time.Second) == nil {
			if err := check(); err != nil {
				cancel(err)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
