package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	systemHosts = "/etc/hosts"
	// hostsMark ends each line of systemHosts that is aloft's.
	hostsMark = " # aloft job group"
)

// setHosts implements wire.SetHosts.
func (n *node) setHosts(ctx context.Context, hosts []wire.Host) (shortfall string, err error) {
	var lines strings.Builder
	for _, host := range hosts {
		if len(strings.Fields(host.IP+" "+host.Name)) != 2 {
			return "", fmt.Errorf("%q at %q is no host", host.Name, host.IP)
		}
		lines.WriteString(host.IP + " " + host.Name + hostsMark + "\n")
	}
	path := filepath.Join(n.login.Own, wire.HostsFile)
	if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), atomicfile.Write(path, []byte(lines.String()), 0o644)); err != nil {
		return "", err
	}
	if n.identity.Confined || n.identity.Home != "" {
		shortfall = "the node shares " + systemHosts + " with its machine"
	} else if err := replaceHosts(ctx, lines.String()); err != nil {
		shortfall = err.Error()
	}

	var answers sync.Mutex
	errs := n.workers.Each(ctx, func(_ int, conn *wire.Conn) error {
		theirs, err := wire.SetHosts.Call(ctx, conn, hosts)
		answers.Lock()
		defer answers.Unlock()
		shortfall = cmp.Or(shortfall, theirs)
		return err
	})
	return shortfall, errors.Join(errs...)
}

// replaceHosts writes in place, as in a container the file is a mount.
func replaceHosts(ctx context.Context, lines string) error {
	old, err := os.ReadFile(systemHosts)
	if err != nil {
		return err
	}
	isOurs := func(line string) bool { return strings.HasSuffix(line, hostsMark) }
	kept := slices.DeleteFunc(strings.Split(strings.TrimRight(string(old), "\n"), "\n"), isOurs)
	text := strings.Join(kept, "\n") + "\n" + lines
	if text == string(old) {
		return nil
	}
	if err = os.WriteFile(systemHosts, []byte(text), 0o644); errors.Is(err, fs.ErrPermission) { //nolint:gosec // everyone must read it
		sudo := exec.CommandContext(ctx, "sudo", "-n", "tee", systemHosts)
		sudo.Stdin = strings.NewReader(text)
		if sudo.Run() == nil {
			return nil
		}
		return errors.New("its user may not write " + systemHosts + ", and has no sudo")
	}
	return err
}
