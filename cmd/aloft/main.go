// Command aloft runs AI jobs on any infrastructure.
package main

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/aloft-run/aloft/cmd/aloft/providers"
	"github.com/aloft-run/aloft/internal/agent"
	"github.com/aloft-run/aloft/internal/agentbin"
	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/cli"
)

func main() {
	// On the local provider this binary is also the agent.
	if filepath.Base(os.Args[0]) == agent.Name {
		os.Exit(agent.Main(os.Args[1:]))
	}
	os.Exit(run())
}

func run() int {
	// The first signal lets the command clean up; a second one ends it at once.
	ending := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		ending = append(ending, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), ending...)
	defer stop()
	context.AfterFunc(ctx, stop)

	klog.SetLogger(logr.Discard()) // client-go would print what it also returns

	vars := environ.Parse(os.Environ())
	service := api.New(vars.StateDir(), agentbin.New(vars), providers.All()...)
	defer service.Close()
	return cli.Main(ctx, cli.Process{Args: os.Args, Vars: vars, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Service: service})
}
