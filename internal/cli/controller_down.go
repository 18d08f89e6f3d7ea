package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/session"
)

func kindOfController(name string) controller.Kind {
	if strings.HasPrefix(name, "sky-serve-") {
		return controller.Serve
	}
	return controller.Jobs
}

// workOf is session.LiveWork for a controller's cluster. Someone else may have stopped the controller while it had work,
// so workOf starts it, unless purge is set.
func (a *app) workOf(ctx context.Context, call api.Call, c *api.Cluster, purge bool) (string, error) {
	kind, effort := kindOfController(c.Name), controller.StartIfStopped
	switch {
	case a.session.Remote != nil:
		return "", fmt.Errorf("%s cannot be asked through an API server; run `%s api logout` first", c.Name, a.program)
	case c.Owner.ID != call.Caller.ID:
		return "", fmt.Errorf("%s is %s's", c.Name, c.Owner.Name)
	case purge:
		effort = controller.IfRunning
	}
	found, err := a.session.Controller(ctx, call, kind, effort)
	if found == nil {
		return "", err
	}
	return session.LiveWork(ctx, call, found.Client, kind)
}

// downController removes a controller that looks after nothing. With purge it need not answer.
func (a *app) downController(ctx context.Context, call api.Call, name string, how api.DownOptions) error {
	request := api.StatusRequest{Patterns: []string{name}}
	clusters, err := a.findClusters(ctx, call, request)
	if len(clusters) == 0 {
		return err
	}
	work, failure := a.workOf(ctx, call, &clusters[0], how.Purge)
	if clusters, err = a.api.Status(ctx, call, request, nil); len(clusters) == 0 { // asking has shown that it is gone
		if failure != nil {
			a.notes().Warnf("%v.", failure)
		}
		return err
	}
	switch {
	case work != "":
		return fmt.Errorf("%s still looks after %s, so it stays", name, work)
	case failure != nil && !how.Purge:
		return fmt.Errorf("%w\nIt may still have work, so it stays; --purge removes it unasked", failure)
	case failure != nil:
		a.notes().Warnf("Any clusters that %s launched stay up; `%s status --discover` finds them.", name, a.program)
	}
	a.out.Printf("Removing %s erases all its records and logs.\n", name)
	if answer, err := a.console.Ask(ctx, "Type 'delete' to go on", false); err != nil {
		return err
	} else if answer != "delete" {
		return ui.ErrAborted
	}
	_, err = a.api.Down(ctx, call, api.DownRequest{OnClusters: api.OnClusters{Clusters: []string{name}}, DownOptions: how, Controller: true},
		a.progress())
	return err
}
