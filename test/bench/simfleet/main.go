//go:build bench

// Command simfleet is aloft with one provider, whose nodes cost almost nothing.
// `simfleet nodes ADDRESS` plays them all, over real connections and the real protocol.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/aloft-run/aloft/internal/agentbin"
	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/cli"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
)

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if len(os.Args) == 3 && os.Args[1] == "nodes" {
		fmt.Fprintln(os.Stderr, new(nodes).serve(ctx, os.Args[2]))
		return 1
	}
	vars := environ.Parse(os.Environ())
	service := api.New(vars.StateDir(), agentbin.New(vars), provider.Descriptor{
		Provider: config.Provider{Name: "sim"}, New: func(provider.Env) provider.Provider { return fleet(vars["SIMFLEET"]) },
	})
	defer service.Close()
	return cli.Main(ctx, cli.Process{Args: os.Args, Vars: vars, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Service: service})
}
