package supervise

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

const startTimeout = 30 * time.Second

// Start gives a node its identity and makes sure that an agent runs with it.
// It can be repeated, and restarts the agent only if something has changed.
func Start(ctx context.Context, dir nodedir.Dir, boot wire.Boot) (wire.Booted, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	lock, err := filelock.Acquire(ctx, dir.Path("start.lock"))
	if err != nil {
		return wire.Booted{}, err
	}
	defer lock.Close()

	identity, changed, err := adopt(dir, boot)
	if err != nil {
		return wire.Booted{}, err
	}
	before, _ := atomicfile.ReadJSON[record](recordFile(dir))
	switch {
	case !before.Process.Alive():
		if err := launch(dir); err != nil {
			return wire.Booted{}, err
		}
	case changed:
		before.Process.Signal(syscall.SIGHUP)
	default:
		return wire.Booted{Port: before.Port, Keys: identity.Keys}, nil
	}
	for {
		if now, err := atomicfile.ReadJSON[record](recordFile(dir)); err == nil && now != before {
			return wire.Booted{Port: now.Port, Keys: identity.Keys}, nil
		}
		if wake.After(ctx, 2*time.Millisecond) != nil {
			return wire.Booted{}, fmt.Errorf("the agent did not start within %s; its log ends: %s", startTimeout, lastLine(dir.Log()))
		}
	}
}

// adopt saves the identity, and reports whether a running agent would have a stale one.
func adopt(dir nodedir.Dir, boot wire.Boot) (identity nodedir.Identity, changed bool, err error) {
	client, enrol := boot.Client, boot.Enrol
	boot.Client, boot.Enrol = nil, false
	identity, err = dir.Identity()
	if err != nil || !enrol {
		if !reflect.DeepEqual(identity.Keys, boot.Keys) {
			identity.Clients = nil
		}
		changed = !reflect.DeepEqual(identity.Boot, boot)
		identity.Boot = boot
	}
	if !slices.ContainsFunc(identity.Clients, func(known wire.PublicKey) bool { return bytes.Equal(known, client) }) {
		identity.Clients = append(identity.Clients, client)
	}
	return identity, changed, atomicfile.WriteJSON(dir.IdentityFile(), identity)
}

// launch starts a supervisor. In a container the first process is a shell stub
// that has left its ID in stub.pid, and that becomes the supervisor on SIGUSR1
// or if it finds identity.json when it starts.
func launch(dir nodedir.Dir) error {
	if text, err := os.ReadFile(dir.Path("stub.pid")); err == nil {
		if stub, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && stub > 0 {
			return errors.Join(syscall.Kill(stub, syscall.SIGUSR1), os.Remove(dir.Path("stub.pid")))
		}
	}
	log, err := os.OpenFile(dir.Log(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return fmt.Errorf("opening the agent's log: %w", err)
	}
	defer log.Close()
	cmd := exec.Command(dir.Binary(), "init", string(dir)) //nolint:noctx // it must outlive this process
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting the supervisor: %w", err)
	}
	return cmd.Process.Release()
}

func lastLine(path string) string {
	data, _ := os.ReadFile(path)
	data = bytes.TrimSpace(data)
	return string(data[bytes.LastIndexByte(data, '\n')+1:])
}
