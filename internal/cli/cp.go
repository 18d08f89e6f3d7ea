package cli

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/spf13/cobra"
)

func (a *app) cpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cp SOURCE... DESTINATION",
		Short: "Copy files and folders to or from a node",
		Long: `Copy files and folders to or from a node, sending only what has changed.
Write a node's path as CLUSTER[-workerN]:PATH; a relative one is under ~/sky_workdir.
As with cp -r, a source lands inside a destination that is a folder, and DIR/. means its contents.`,
		Example: fmt.Sprintf(`  %[1]s cp dev:checkpoints .
  %[1]s cp data.csv dev-worker1:~/inputs/`, a.program),
		Args: needArgs("SOURCE", "DESTINATION"),
		RunE: func(cmd *cobra.Command, args []string) error {
			sources, destination := args[:len(args)-1], args[len(args)-1]
			if len(sources) > 1 && !strings.HasSuffix(destination, "/") && !strings.HasSuffix(destination, ":") {
				destination += "/"
			}
			toHost, to := splitHost(destination)
			for _, source := range sources {
				if fromHost, _ := splitHost(source); (fromHost == "") == (toHost == "") {
					return usagef("one of %s and %s must be on a node, written CLUSTER:PATH, and the other on this machine", source, destination)
				}
			}
			call, err := a.call()
			if err != nil {
				return err
			}
			// SSH allocates each packet anew. With so small a heap, collecting them would take a sixth of the time.
			defer runtime.KeepAlive(make([]byte, 32<<20))
			progress := a.progress()
			for _, source := range sources {
				err := progress.Step("Copying "+source, func() error {
					if fromHost, from := splitHost(source); fromHost != "" {
						return a.api.Download(cmd.Context(), call, fromHost, from, to, progress)
					}
					return a.api.Upload(cmd.Context(), call, source, toHost, to, progress)
				})
				if err != nil {
					return err
				}
			}
			return nil
		},
	}
}

// splitHost reads HOST:PATH. As for scp, a slash before the colon makes it a local path.
func splitHost(arg string) (host, path string) {
	if host, path, ok := strings.Cut(arg, ":"); ok && host != "" && !strings.Contains(host, "/") {
		return host, path
	}
	return "", arg
}
