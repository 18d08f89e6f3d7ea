// Package supervise keeps an agent running, and starts and stops the whole of a node.
package supervise

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/filelock"
)

const (
	// ListenerDescriptor is where the agent finds the socket that the supervisor
	// listens on. Connections wait in its backlog while the agent restarts.
	ListenerDescriptor = 3
	// restartPause keeps an agent that cannot start from spinning.
	restartPause = 500 * time.Millisecond
)

// record is what a running supervisor says about itself.
type record struct {
	Process proctree.Process `json:"process"`
	Port    int              `json:"port"`
	// Generation counts the restarts that were asked for with SIGHUP.
	Generation int `json:"generation"`
}

func recordFile(dir nodedir.Dir) string { return dir.Path("supervisor.json") }

// Port is the port that the node's agent listens on.
func Port(dir nodedir.Dir) (int, error) {
	r, err := atomicfile.ReadJSON[record](recordFile(dir))
	return r.Port, err
}

// Run is the supervisor, and a pod's init. It reaps orphans, restarts the agent
// when it dies or on SIGHUP, and on SIGTERM lets the agent finish and returns.
func Run(ctx context.Context, dir nodedir.Dir) error {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	reap := make(chan os.Signal, 1)
	signal.Notify(reap, syscall.SIGCHLD)
	proctree.AdoptOrphans()
	reapAll(0) // what a container's stub left

	lock, err := filelock.Try(dir.Path("supervisor.lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	listener, port, err := listen(ctx, dir)
	if err != nil {
		return err
	}
	defer listener.Close()
	self := record{Process: proctree.Self(), Port: port}
	if err := atomicfile.WriteJSON(recordFile(dir), self); err != nil {
		return err
	}

	var (
		agent           int
		started         time.Time
		ending, renewed bool
		restart         = time.After(0)
	)
	for {
		select {
		case <-restart:
			if _, err := os.Stat(dir.IdentityFile()); err != nil {
				return fmt.Errorf("the node has been removed: %w", err)
			}
			started = time.Now()
			if agent, err = startAgent(dir, listener); err != nil {
				slog.Error("starting the agent", "error", err)
				restart = time.After(restartPause)
			} else if renewed {
				self.Generation, renewed = self.Generation+1, false
				_ = atomicfile.WriteJSON(recordFile(dir), self) // Start times out without it
			}
		case received := <-signals:
			ending, renewed = ending || received != syscall.SIGHUP, true
			switch {
			case agent == 0 && ending:
				return nil
			case ending:
				_ = syscall.Kill(agent, syscall.SIGTERM)
			case agent != 0:
				started = time.Time{}
				_ = syscall.Kill(agent, syscall.SIGKILL) // it keeps nothing only in memory
			}
		case <-reap:
			if !reapAll(agent) {
				continue
			}
			if ending {
				return nil
			}
			agent, restart = 0, time.After(time.Until(started.Add(restartPause)))
		}
	}
}

// listen prefers the port of the last run, which the other nodes know.
func listen(ctx context.Context, dir nodedir.Dir) (*os.File, int, error) {
	identity, err := dir.Identity()
	if err != nil {
		return nil, 0, err
	}
	preferred := identity.ListenPort
	if previous, err := Port(dir); err == nil {
		preferred = previous
	}
	var config net.ListenConfig
	listener, err := config.Listen(ctx, "tcp", net.JoinHostPort(identity.ListenHost, strconv.Itoa(preferred)))
	if err != nil {
		listener, err = config.Listen(ctx, "tcp", net.JoinHostPort(identity.ListenHost, "0"))
	}
	if err != nil {
		return nil, 0, fmt.Errorf("listening for connections: %w", err)
	}
	defer listener.Close()
	file, err := listener.(*net.TCPListener).File()
	if err != nil {
		return nil, 0, fmt.Errorf("sharing the listener: %w", err)
	}
	return file, listener.Addr().(*net.TCPAddr).Port, nil
}

func startAgent(dir nodedir.Dir, listener *os.File) (int, error) {
	log, err := os.OpenFile(dir.Log(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer log.Close()
	null, err := os.Open(os.DevNull)
	if err != nil {
		return 0, err
	}
	defer null.Close()
	return syscall.ForkExec(dir.Binary(), []string{dir.Binary(), "serve", string(dir)}, &syscall.ProcAttr{
		Env: os.Environ(),
		// The supervisor's own output is the log too, or in a container that of the container.
		Files: []uintptr{null.Fd(), uintptr(syscall.Stdout), log.Fd(), listener.Fd()},
	})
}

// reapAll collects every dead child, and reports whether the agent was one.
func reapAll(agent int) (agentDied bool) {
	for {
		pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			return agentDied
		}
		agentDied = agentDied || pid == agent
	}
}
