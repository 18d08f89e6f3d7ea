package hosting

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

// A container cannot remove itself. At autodown it notes why and exits, and its
// monitor, a process on the host, does the rest. Any other exit is restarted.

const longestPause = 15 * time.Second

func (n Node) monitor() proctree.Process {
	process, _ := atomicfile.ReadJSON[proctree.Process](n.path("keeper.json")) // absent until it has started
	return process
}

func (n Node) startMonitor(s state) error {
	if n.monitor().Alive() {
		return nil
	}
	cmd := exec.Command(n.binary(), "node-keep", string(n)) //nolint:noctx // it must outlive this process
	cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", s.Env.List(), &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting the container's monitor: %w", err)
	}
	return errors.Join(atomicfile.WriteJSON(n.path("keeper.json"), proctree.Identify(cmd.Process.Pid)), cmd.Process.Release())
}

func (n Node) stopMonitor() {
	if monitor := n.monitor(); monitor != proctree.Self() && monitor.Alive() {
		_ = syscall.Kill(-monitor.PID, syscall.SIGKILL) // it may end at any moment
	}
}

// Monitor restarts the node's container whenever it exits, unless it has ended itself. It returns when the node is gone.
func (n Node) Monitor(ctx context.Context) error {
	lock, err := filelock.Try(n.path("keeper.lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	for pause := time.Second; ; pause = min(2*pause, longestPause) {
		s, err := n.read()
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		// At boot docker may not be there yet, so every failure is tried again.
		if err == nil && n.Revive(ctx) == nil && exec.CommandContext(ctx, "docker", "wait", containerName(s)).Run() == nil {
			pause = 0
			if ending, ended := readEnding(ctx, s); ended && n.End(ctx, ending) == nil {
				return nil
			}
		}
		if pause = max(pause, time.Second); wake.After(ctx, pause) != nil {
			return context.Cause(ctx)
		}
	}
}

// reviveContainer starts a container that has stopped, unless it stopped for good.
func (n Node) reviveContainer(ctx context.Context, s state) error {
	if s.Port != 0 && !n.monitor().Alive() {
		if err := n.locked(ctx, func(s *state) error { return n.startMonitor(*s) }); err != nil {
			return err
		}
	}
	running, err := docker(ctx, nil, "container", "inspect", "--format", "{{.State.Running}}", containerName(s))
	switch {
	case says(err, "no such container"):
		return n.End(ctx, wire.Ending{Time: time.Now(), Reason: "its container was found removed"})
	case err != nil:
		return fmt.Errorf("asking docker about its container: %w", err)
	case strings.TrimSpace(running) == "true" || s.Port == 0:
		return nil
	}
	if ending, ended := readEnding(ctx, s); ended {
		return n.End(ctx, ending)
	}
	return n.locked(ctx, func(s *state) error {
		if err := n.reclaim(ctx, *s); err != nil {
			return err
		}
		if _, err := docker(ctx, nil, "start", containerName(*s)); err != nil {
			return fmt.Errorf("starting its container again: %w", err)
		}
		_, _ = callInside(ctx, *s, "container-prepare", []string{}, "--user", "0") // a mount that lacks its helper says so
		port, err := callInside(ctx, *s, "container-port", wire.None{})
		if err == nil {
			err = json.Unmarshal([]byte(port), &s.Port)
		}
		return err
	})
}

// readEnding returns what EndInside wrote in a container.
func readEnding(ctx context.Context, s state) (ending wire.Ending, ok bool) {
	archive, err := docker(ctx, nil, "cp", containerName(s)+":"+endingFile(inside), "-")
	if err != nil {
		return ending, false
	}
	reader := tar.NewReader(strings.NewReader(archive))
	if _, err := reader.Next(); err != nil {
		return ending, false
	}
	if json.NewDecoder(reader).Decode(&ending) != nil { // on a full disk the file stays empty
		ending = wire.Ending{Time: time.Now(), Reason: "autodown", PowerOff: s.Whole}
		return ending, s.PoweredOff.IsZero()
	}
	return ending, !ending.Time.Equal(s.PoweredOff)
}

func containerLog(ctx context.Context, s state) string {
	ctx, cancel := context.WithTimeout(ctx, dockerTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "docker", "logs", "--tail", "5", containerName(s))
	out, _ := cmd.CombinedOutput()
	return string(bytes.TrimSpace(out))
}
