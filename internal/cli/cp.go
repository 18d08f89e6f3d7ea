package cli

import (
	"context"
	"fmt"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/controller"
)

func (a *app) cpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cp SOURCE... DESTINATION",
		Short: "Copy files and folders to or from a node",
		Long: `Copy files and folders to or from a node, sending only what has changed.
Write a node's path as CLUSTER[-workerN]:PATH; a relative one is under ~/sky_workdir.
As with cp -r, a source lands inside a destination that is a folder, and DIR/. means its contents.
A source may be a quoted glob. Its matches keep the part of their paths from the first wildcard on.`,
		Example: fmt.Sprintf(`  %[1]s cp dev:checkpoints .
  %[1]s cp 'dev:*.pt' models/
  %[1]s cp data.csv dev-worker1:~/inputs/`, a.program),
		Args: needArgs("SOURCE", "DESTINATION"),
		RunE: func(cmd *cobra.Command, args []string) error {
			copies, err := parseCopies(args, "on a node, written CLUSTER:PATH")
			if err != nil {
				return err
			}
			call, err := a.call()
			if err != nil {
				return err
			}
			progress := a.progress()
			for _, c := range copies {
				owner, err := a.clusterOwner(cmd.Context(), call, c.host)
				if err == nil {
					err = c.run(cmd.Context(), owner, call, progress)
				}
				if err != nil {
					return err
				}
			}
			return nil
		},
	}
}

// fileCopy is one source of a command, and where it goes.
type fileCopy struct {
	// source is as the user wrote it.
	source              string
	host, remote, local string
	isUpload            bool
}

// parseCopies reads SOURCE... DESTINATION. Elsewhere says how the side that is not this machine is written.
func parseCopies(args []string, elsewhere string) (copies []fileCopy, _ error) {
	sources, destination := args[:len(args)-1], args[len(args)-1]
	if len(sources) > 1 && !strings.HasSuffix(destination, "/") && !strings.HasSuffix(destination, ":") {
		destination += "/"
	}
	toHost, to := splitHost(destination)
	for _, source := range sources {
		switch fromHost, from := splitHost(source); {
		case (fromHost == "") == (toHost == ""):
			return nil, usagef("one of %s and %s must be %s, and the other on this machine", source, destination, elsewhere)
		case fromHost == "":
			copies = append(copies, fileCopy{source: source, host: toHost, remote: to, local: from, isUpload: true})
		default:
			copies = append(copies, fileCopy{source: source, host: fromHost, remote: from, local: to})
		}
	}
	return copies, nil
}

func (c fileCopy) run(ctx context.Context, ops *api.Client, call api.Call, progress event.Sink) error {
	// SSH allocates each packet anew. With so small a heap, collecting them would take a sixth of the time.
	defer runtime.KeepAlive(make([]byte, 32<<20))
	return progress.Step("Copying "+c.source, func() error {
		if c.isUpload {
			return ops.Upload(ctx, call, c.local, c.host, c.remote, progress)
		}
		return ops.Download(ctx, call, c.host, c.remote, c.local, progress)
	})
}

// clusterOwner connects to a node, and returns the operations that know it. Only a placed controller has the records of its jobs' clusters.
func (a *app) clusterOwner(ctx context.Context, call api.Call, host string) (*api.Client, error) {
	_, err := a.api.Connect(ctx, call, host)
	if errcode.Is(err, errcode.NotFound) {
		if placed, _ := a.session.Controller(ctx, call, controller.Jobs, controller.IfRunning); placed != nil {
			return placed.Client, nil
		}
	}
	return a.api, err
}

// splitHost reads HOST:PATH. As for scp, a slash before the colon makes it a local path.
func splitHost(arg string) (host, path string) {
	if host, path, ok := strings.Cut(arg, ":"); ok && host != "" && !strings.Contains(host, "/") {
		return host, path
	}
	return "", arg
}
