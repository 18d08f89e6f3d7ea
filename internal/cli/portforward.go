package cli

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/duplex"
	"github.com/aloft-run/aloft/internal/base/event"
)

func (a *app) portForwardCommand() *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:   "port-forward CLUSTER[-workerN] [LOCAL:]REMOTE...",
		Short: "Reach a node's ports from this machine, until Ctrl-C",
		Example: fmt.Sprintf(`  %[1]s port-forward dev 8888
  %[1]s port-forward dev 9000:6006 :8265   # any free local port for 8265`, a.program),
		Args:              needArgs("CLUSTER", "PORT"),
		ValidArgsFunction: a.completeClusters(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.portForward(cmd.Context(), args[0], address, args[1:])
		},
	}
	cmd.Flags().StringVar(&address, "address", "127.0.0.1", "the local `ADDRESS` to listen on")
	return cmd
}

func (a *app) portForward(ctx context.Context, host, address string, specs []string) error {
	ports := make([][2]string, len(specs))
	for i, spec := range specs {
		local, remote, paired := strings.Cut(spec, ":")
		if !paired {
			remote = local
		}
		if local = cmp.Or(local, "0"); !isPort(local) || !isPort(remote) || remote == "0" {
			return usagef("%q is not a port; write 8080, or 9000:8080 for local port 9000", spec)
		}
		ports[i] = [2]string{local, remote}
	}
	call, err := a.call()
	if err != nil {
		return err
	}
	if _, err := a.api.Connect(ctx, call, host); err != nil {
		return err
	}

	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	warnings := a.notes()
	for _, pair := range ports {
		var config net.ListenConfig
		listener, err := config.Listen(ctx, "tcp", net.JoinHostPort(address, pair[0]))
		if err != nil {
			return fmt.Errorf("%w; write :%s to use any free local port", err, pair[1])
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		a.out.Printf("Forwarding %s to port %s on %s.\n", listener.Addr(), pair[1], host)
		serving.Go(func() {
			for {
				socket, err := listener.Accept()
				if err != nil {
					return
				}
				go a.forwardConnection(ctx, call, socket, host, pair[1], warnings)
			}
		})
	}
	<-ctx.Done()
	return nil
}

// forwardConnection connects afresh if need be, so a forward outlives a laptop's sleep.
func (a *app) forwardConnection(ctx context.Context, call api.Call, socket net.Conn, host, port string, warnings event.Sink) {
	defer socket.Close()
	node, err := a.api.Connect(ctx, call, host)
	var remote net.Conn
	if err == nil {
		remote, err = node.DialContext(ctx, "tcp", net.JoinHostPort("localhost", port))
	}
	if err != nil {
		warnings.Warnf("Port %s on %s: %v", port, host, err)
		return
	}
	duplex.Join(ctx, socket, remote)
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}
