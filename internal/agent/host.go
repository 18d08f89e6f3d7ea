package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/aloft-run/aloft/internal/agent/door"
	"github.com/aloft-run/aloft/internal/agent/hosting"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/supervise"
	"github.com/aloft-run/aloft/internal/wire"
)

// hostCommands are the subcommands for nodes on a host with sshd.
func hostCommands() map[string]command {
	return map[string]command{
		// Run by providers, on a hosting.Root.
		string(wire.SurveyHost):  answer(wire.SurveyHost, hosting.Root.Survey),
		string(wire.ClaimHost):   answer(wire.ClaimHost, hosting.Root.Claim),
		string(wire.StartOnHost): answer(wire.StartOnHost, hosting.Root.Start),
		string(wire.AdmitOnHost): answer(wire.AdmitOnHost, hosting.Root.Admit),
		string(wire.ReleaseHost): answer(wire.ReleaseHost, hosting.Root.Release),
		string(wire.VacateHost):  answer(wire.VacateHost, hosting.Root.Vacate),

		// Run through sudo.
		"host-open": reading(func(_ context.Context, _ nodedir.Dir, grant hosting.Grant) error { return grant.Apply() }),

		// Run on a hosting.Node.
		"node-relay":  relayOnHost,
		"node-revive": func(ctx context.Context, dir nodedir.Dir) error { return hosting.Node(dir).Revive(ctx) },
		"node-keep":   func(ctx context.Context, dir nodedir.Dir) error { return hosting.Node(dir).Monitor(ctx) },
		"node-end": reading(func(ctx context.Context, dir nodedir.Dir, ending wire.Ending) error {
			return hosting.Node(dir).End(ctx, ending)
		}),

		// Run in a node's container.
		"container-init":    supervise.Stub,
		"container-door":    onceStubRuns(door.Serve),
		"container-prepare": reading(hosting.PrepareInside),
		"container-start":   onceStubRuns(start),
		"container-port":    onceStubRuns(printPort),
		"container-end": reading(func(_ context.Context, dir nodedir.Dir, ending wire.Ending) error {
			return hosting.EndInside(dir, ending)
		}),
	}
}

// reading makes a command that takes one JSON value on its standard input.
func reading[In any](run func(context.Context, nodedir.Dir, In) error) command {
	return func(ctx context.Context, dir nodedir.Dir) error {
		// Whoever ran it may go away, and half-done work helps nobody.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
		var input In
		if err := json.NewDecoder(os.Stdin).Decode(&input); err != nil {
			return fmt.Errorf("reading the request: %w", err)
		}
		return run(ctx, dir, input)
	}
}

func answer[Req, Res any](_ wire.HostCall[Req, Res], run func(hosting.Root, context.Context, Req) (Res, error)) command {
	return reading(func(ctx context.Context, dir nodedir.Dir, req Req) (err error) {
		var reply wire.HostReply[Res]
		if reply.Result, err = run(hosting.Root(dir), ctx, req); err != nil {
			reply.Failure = &wire.HostFailure{}
			if classified, ok := errors.AsType[*wire.HostFailure](err); ok {
				*reply.Failure = *classified
			}
			reply.Failure.Message = err.Error()
		}
		return json.NewEncoder(os.Stdout).Encode(reply)
	})
}

func onceStubRuns(run command) command {
	return func(ctx context.Context, dir nodedir.Dir) error {
		if err := supervise.AwaitStub(ctx, dir); err != nil {
			return err
		}
		return run(ctx, dir)
	}
}

func printPort(_ context.Context, dir nodedir.Dir) error {
	port, err := supervise.Port(dir)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(port)
}
