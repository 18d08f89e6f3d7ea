package supervise

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

// Running reports whether the node has a supervisor.
func Running(dir nodedir.Dir) bool {
	r, err := atomicfile.ReadJSON[record](recordFile(dir))
	return err == nil && r.Process.Alive()
}

// Revive starts a node again with the identity that it has, as after a reboot.
func Revive(ctx context.Context, dir nodedir.Dir) (wire.Booted, error) {
	identity, err := dir.Identity()
	if err != nil {
		return wire.Booted{}, fmt.Errorf("the agent has not been started: %w", err)
	}
	return Start(ctx, dir, wire.Boot{Enrol: true, Client: identity.Clients[0]})
}

// Stop asks the supervisor to let its agent finish, and to exit.
func Stop(dir nodedir.Dir) error {
	r, err := atomicfile.ReadJSON[record](recordFile(dir))
	if err != nil {
		return fmt.Errorf("finding the supervisor: %w", err)
	}
	r.Process.Signal(syscall.SIGTERM)
	return nil
}

// Stub is the first process of a container. It becomes the supervisor once Start
// has given the node an identity.
func Stub(ctx context.Context, dir nodedir.Dir) error {
	started := make(chan os.Signal, 1)
	signal.Notify(started, syscall.SIGUSR1)
	if _, err := dir.Identity(); err != nil {
		if err := atomicfile.Write(dir.Path("stub.pid"), []byte(strconv.Itoa(os.Getpid())), 0o644); err != nil {
			return err
		}
		<-started
	}
	return Run(ctx, dir)
}

// AwaitStub returns once Start would find the container's first process.
func AwaitStub(ctx context.Context, dir nodedir.Dir) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, errors.New("the container's first process did not start"))
	defer cancel()
	for {
		if _, err := os.Stat(dir.Path("stub.pid")); err == nil || Running(dir) {
			return nil
		}
		if err := wake.After(ctx, 2*time.Millisecond); err != nil {
			return err
		}
	}
}
