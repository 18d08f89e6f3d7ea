package hosting

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/shellquote"
)

const crontabTimeout = 15 * time.Second

// unitText has a condition because the hosts that share a home folder share its units.
const unitText = `[Unit]
Description=aloft node %s
ConditionHost=%s

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart="%s" node-revive "%s"
`

// startAtBoot has the host revive the node when it boots, if a login can arrange that there.
func (n Node) startAtBoot(ctx context.Context) error {
	switch {
	case lingers():
		return n.addUnit()
	case hasCron(ctx):
		// cron would turn a bare % into a line break.
		command := strings.ReplaceAll(shellquote.Join(n.binary(), "node-revive", string(n)), "%", `\%`)
		return n.setCronLine(ctx, "@reboot "+command+" >/dev/null 2>&1 # "+n.label()+"\n")
	}
	return nil
}

func (n Node) forgetAtBoot(ctx context.Context) error {
	unit, link := n.unitFiles()
	for _, path := range []string{link, unit} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("removing the node's systemd unit: %w", err)
		}
	}
	if _, err := readCrontab(ctx); err != nil {
		return nil //nolint:nilerr // a login that has no crontab has no line in it
	}
	return n.setCronLine(ctx, "")
}

// label names the node in places that other nodes, and other hosts, also use.
func (n Node) label() string {
	return fmt.Sprintf("aloft-%s-%.4x", filepath.Base(string(n)), sha256.Sum256([]byte(n)))
}

// lingers reports whether systemd starts the login's units at boot.
func lingers() bool {
	info, err := os.Stat(filepath.Join("/var/lib/systemd/linger", os.Getenv("USER")))
	return err == nil && !info.IsDir()
}

func (n Node) unitFiles() (unit, link string) {
	home := filepath.Dir(filepath.Dir(string(n.root())))
	dir, name := filepath.Join(home, ".config", "systemd", "user"), n.label()+".service"
	return filepath.Join(dir, name), filepath.Join(dir, "default.target.wants", name)
}

func (n Node) addUnit() error {
	unit, link := n.unitFiles()
	host, err := os.Hostname()
	if err == nil {
		err = os.MkdirAll(filepath.Dir(link), 0o755)
	}
	if err == nil {
		quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace
		err = atomicfile.Write(unit, fmt.Appendf(nil, unitText, filepath.Base(string(n)), host, quote(n.binary()), quote(string(n))), 0o644)
	}
	if err == nil {
		err = os.Symlink(unit, link)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("adding the node's systemd unit: %w", err)
	}
	return nil
}

// hasCron reports whether cron runs and lets the login have a crontab.
func hasCron(ctx context.Context) bool {
	if running, _ := filepath.Glob("/var/run/cron*.pid"); len(running) == 0 {
		return false
	}
	_, err := readCrontab(ctx)
	return err == nil
}

// setCronLine replaces the node's line in the login's crontab, and keeps all others.
func (n Node) setCronLine(ctx context.Context, line string) error {
	before, err := readCrontab(ctx)
	if err != nil {
		return err
	}
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(before)), func(other string) bool {
		return other != line && strings.HasSuffix(strings.TrimSpace(other), "# "+n.label())
	})
	if !slices.Contains(lines, line) {
		lines = append(lines, line)
	}
	switch after := strings.Join(lines, ""); after {
	case before:
	case "":
		_, err = crontab(ctx, "", "-r")
	default:
		_, err = crontab(ctx, after, "-")
	}
	return err
}

func readCrontab(ctx context.Context) (string, error) {
	text, err := crontab(ctx, "", "-l")
	if err != nil && (strings.Contains(err.Error(), "no crontab") || strings.Contains(err.Error(), "No such file")) {
		return "", nil
	}
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return text, err
}

func crontab(ctx context.Context, input, option string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, crontabTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "crontab", option)
	cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), "LC_ALL=C"), strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("crontab %s: %s (%w)", option, bytes.TrimSpace(stderr.Bytes()), err)
	}
	return string(out), nil
}
