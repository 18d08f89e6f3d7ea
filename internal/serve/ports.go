package serve

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/task"
)

// portVariable tells a replica where to listen, so that several can share a machine.
const portVariable = "ALOFT_SERVE_PORT"

// ports holds the port that each replica has on a machine that others may share, as it does not listen there at once.
// The machine's own claims, which other servers see too, do not outlast an agent.
type ports struct{ claims sync.Map }

type portClaim struct {
	machine string
	port    int
}

func (p *ports) release(machine string, port int) { p.claims.Delete(portClaim{machine, port}) }

// claim returns the port that the task names if that is free, and otherwise another if the task can take one.
func (p *ports) claim(ctx context.Context, machine string, t *task.Task, named int, claimThere func(port int) (bool, error)) (int, error) {
	for port := named; ctx.Err() == nil; port = 31000 + rand.IntN(1500) {
		if _, taken := p.claims.LoadOrStore(portClaim{machine, port}, true); !taken {
			claimed, err := claimThere(port)
			if claimed {
				return port, nil
			}
			p.release(machine, port)
			if err != nil {
				return 0, fmt.Errorf("finding a free port: %w", err)
			}
		}
		if !strings.Contains(t.Setup+t.Run, portVariable) {
			return 0, &faultError{fmt.Sprintf("port %d is taken on the machine that it shares; have run listen on $%s", named, portVariable)}
		}
	}
	return 0, context.Cause(ctx)
}

// faultError is a launch that failed through the task's own fault.
type faultError struct{ reason string }

func (e *faultError) Error() string { return e.reason }
