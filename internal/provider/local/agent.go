package local

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/calllog"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

const agentName = "aloft-agent"

// AgentDigest implements provider.Provider.
func (p *Provider) AgentDigest(context.Context) (string, error) { return p.env.Agents.BuildDigest() }

// StartAgent implements provider.Provider.
func (p *Provider) StartAgent(ctx context.Context, ref provider.Ref, node provider.Node, boot wire.Boot) (booted wire.Booted, err error) {
	dir := p.nodeDir(ref, node.Index)
	if boot.Digest, err = p.AgentDigest(ctx); err != nil {
		return booted, err
	}
	if err := p.install(ctx, dir, boot.Digest); err != nil {
		return booted, fmt.Errorf("installing the agent: %w", err)
	}
	boot.Home, boot.Confined, boot.ListenHost = filepath.Join(dir, "home"), true, node.IP
	if boot.Cache, err = filepath.Abs(filepath.Join(p.env.Vars.CacheDir(), "tools")); err != nil {
		return booted, fmt.Errorf("finding the cache folder: %w", err)
	}
	// Other logins cannot see that the node's folder is gone, so its claim must go with it.
	const removal = `rm -f "$2"; exec "$0" remove "$1"`
	boot.Teardown = wire.Recipe{Command: []string{"/bin/sh", "-c", removal, filepath.Join(dir, agentName), dir, p.ledger().File(dir)}}
	identity, err := json.Marshal(boot)
	if err != nil {
		return booted, fmt.Errorf("encoding the node's identity: %w", err)
	}
	answer, err := p.runAgent(ctx, "start", dir, append(identity, '\n'))
	if err != nil {
		return booted, err
	}
	if err := json.Unmarshal(answer, &booted); err != nil {
		return booted, fmt.Errorf("reading the agent's answer: %w", err)
	}
	return booted, atomicfile.WriteJSON(filepath.Join(dir, "port.json"), booted.Port)
}

// install gives a node its own link to a copy of this executable, which `go run`
// or an upgrade may delete. All nodes share one copy of each version.
func (p *Provider) install(ctx context.Context, dir, digest string) error {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	lock, err := filelock.Acquire(ctx, filepath.Join(p.root, "agent.lock"))
	if err != nil {
		return err
	}
	defer lock.Close()

	shared := filepath.Join(p.root, "agent."+digest+".bin")
	if _, err := os.Stat(shared); err != nil {
		older, _ := filepath.Glob(filepath.Join(p.root, "*agent.*.bin*"))
		for _, stale := range older {
			_ = os.Remove(stale)
		}
		if err := p.copyExecutable(shared); err != nil {
			return err
		}
	}
	link := filepath.Join(dir, agentName+".new")
	_ = os.Remove(link)
	defer os.Remove(link) // renaming a link onto the same file leaves it
	if os.Link(shared, link) != nil {
		return p.copyExecutable(filepath.Join(dir, agentName))
	}
	return os.Rename(link, filepath.Join(dir, agentName))
}

func (p *Provider) copyExecutable(to string) error {
	from, err := p.env.Agents.Native()
	if err != nil {
		return err
	}
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	// A child forked while the copy is open for writing would make running it fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return atomicfile.Copy(to, file, 0o700)
}

// runAgent runs a subcommand of the agent on a node's folder.
func (p *Provider) runAgent(ctx context.Context, command, dir string, stdin []byte) ([]byte, error) {
	executable, err := p.env.Agents.Native()
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, executable, command, dir)
	cmd.Args[0] = agentName
	cmd.Env, cmd.Stdin, cmd.Stderr = inherited(p.env.Vars).List(), bytes.NewReader(stdin), &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of Ctrl-C
	end := calllog.Begin(ctx, "%s %s %s", agentName, command, dir)
	out, err := cmd.Output()
	end(err)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %s (%w)", agentName, command, bytes.TrimSpace(stderr.Bytes()), err)
	}
	return out, nil
}

// inherited is the part of the user's environment that describes the machine.
// The rest may hold credentials, which belong to a job only when it is given them.
func inherited(vars environ.Vars) environ.Vars {
	names := []string{
		"PATH", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "TMPDIR", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH",
		"SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
	}
	// CUDA numbers devices by speed unless told to agree with nvidia-smi.
	kept := environ.Vars{"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
	for name, value := range vars {
		if slices.Contains(names, strings.ToUpper(name)) || strings.HasPrefix(name, "LC_") {
			kept[name] = value
		}
	}
	return kept
}

// Dial implements provider.Provider.
func (p *Provider) Dial(ctx context.Context, ref provider.Ref, node provider.Node) (net.Conn, error) {
	port, err := atomicfile.ReadJSON[int](filepath.Join(p.nodeDir(ref, node.Index), "port.json"))
	if err != nil {
		return nil, fmt.Errorf("the agent has not been started: %w", err)
	}
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(node.IP, strconv.Itoa(port)))
	if err != nil {
		return nil, fmt.Errorf("the agent is not running: %w", err)
	}
	return conn, nil
}
