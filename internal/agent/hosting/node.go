package hosting

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/supervise"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/hardware"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	lockTimeout = 3 * time.Minute
	// endedSuffix marks the file, beside a node's folder, that says why it removed itself.
	endedSuffix = ".ended"
)

// Node is the folder of one node. It holds node.json, and the agent's own
// folder, which for a node in a container has only the program.
type Node string

// state is the contents of node.json. A folder without it is no node.
type state struct {
	wire.HostedNode
	// Digest identifies the node's agent.
	Digest string `json:"digest,omitempty"`
	// Env is what the login had at launch, which cron and systemd would not give it.
	Env environ.Vars `json:"env,omitempty"`
	// HasContainer means that the container has been created and has run.
	HasContainer bool `json:"has_container,omitempty"`
	// NoFUSE means that the container was created without the privileges that mounting a bucket takes.
	NoFUSE bool `json:"no_fuse,omitempty"`
	// GroupPeers pass the firewall too.
	GroupPeers []netip.Addr `json:"group_peers,omitempty"`
	// Ruleset is the host's firewall, as nft reads it.
	Ruleset string `json:"ruleset,omitempty"`
	// Whole is NodeOrder.Whole.
	Whole bool `json:"whole,omitempty"`
	// PoweredOff is the time of the last ending that turned the host off, which its container still holds.
	PoweredOff time.Time `json:"powered_off,omitzero"`
	// Leaving means that the node's removal has begun.
	Leaving bool `json:"leaving,omitempty"`
}

func (s state) isRivalOf(launch string) bool {
	return launch != "" && s.Launch != "" && s.Launch != launch
}

func (n Node) root() Root              { return Root(filepath.Dir(filepath.Dir(string(n)))) }
func (n Node) path(name string) string { return filepath.Join(string(n), name) }
func (n Node) agentDir() nodedir.Dir   { return nodedir.Dir(n.path("agent")) }
func (n Node) binary() string          { return n.agentDir().Binary() }
func (n Node) read() (state, error)    { return atomicfile.ReadJSON[state](n.path("node.json")) }
func (n Node) write(s state) error     { return atomicfile.WriteJSON(n.path("node.json"), s) }

// lock serialises changes to the login's nodes on this host.
func (n Node) lock(ctx context.Context) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	return filelock.Acquire(ctx, n.root().path("nodes.lock"))
}

// locked runs work on a node that exists, and saves what it changed.
func (n Node) locked(ctx context.Context, work func(*state) error) error {
	lock, err := n.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	s, err := n.read()
	if errors.Is(err, fs.ErrNotExist) || s.Leaving {
		return errors.New("the node has been removed")
	} else if err != nil {
		return err
	}
	if err := work(&s); err != nil {
		return err
	}
	return n.write(s)
}

// Start answers wire.StartOnHost.
func (r Root) Start(ctx context.Context, req wire.HostedBoot) (booted wire.Booted, err error) {
	n, err := r.node(req.Name)
	if err != nil {
		return booted, err
	}
	err = n.locked(ctx, func(s *state) (err error) {
		booted, err = n.start(ctx, s, req.Boot)
		return err
	})
	return booted, err
}

func (n Node) start(ctx context.Context, s *state, boot wire.Boot) (booted wire.Booted, err error) {
	upgrade := s.Digest != "" && s.Digest != boot.Digest && !boot.Enrol
	if s.Digest == "" || upgrade {
		if err := n.install(); err != nil {
			return booted, err
		}
		// The digest is recorded only after the copy, so that one which is cut short is made again.
		if upgrade && s.Image != "" {
			if err := n.copyAgentIn(ctx, *s); err != nil {
				return booted, err
			}
		}
		s.Digest = boot.Digest
	}
	if s.Env == nil {
		s.Env = loginEnv()
	}
	boot.Digest, boot.ListenPort = s.Digest, stablePort(s.Instance)
	boot.PowerOffProblem = powerOffProblem(ctx, *s)
	enableLinger(ctx, *s)
	// Recorded first, so that a removal looks for what an interrupted start left.
	if err := errors.Join(n.write(*s), n.startAtBoot(ctx)); err != nil {
		return booted, err
	}
	if s.Image != "" {
		booted, err = n.startInContainer(ctx, s, boot)
	} else {
		adoptEnv(s.Env)
		liftLimits(ctx, *s)
		if !s.Whole {
			boot.Home = n.agentDir().Path("home")
		}
		if boot.Teardown.IsZero() {
			boot.Teardown.Command = []string{n.binary(), "node-end", string(n)}
		}
		booted, err = supervise.Start(ctx, n.agentDir(), boot)
	}
	s.Port = booted.Port
	return booted, err
}

// stablePort is below the ports that the kernel hands out, so it is free again after a reboot.
func stablePort(instance string) int {
	var seed [32]byte
	copy(seed[:], instance)
	return 20000 + rand.New(rand.NewChaCha8(seed)).IntN(9000)
}

// loginEnv is the environment for a node's jobs: the login's, less its SSH session.
func loginEnv() environ.Vars {
	// CUDA numbers devices by speed unless told to agree with nvidia-smi.
	env := environ.Parse(os.Environ()).With(environ.Vars{"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "ALOFT_HOST_HOME": os.Getenv("HOME")})
	for name := range env {
		if strings.HasPrefix(name, "SSH_") || strings.HasPrefix(name, "XDG_SESSION_") || name == "PWD" || name == "OLDPWD" {
			delete(env, name)
		}
	}
	return env
}

func adoptEnv(env environ.Vars) {
	os.Clearenv()
	for name, value := range env {
		_ = os.Setenv(name, value) // they came from an environment
	}
}

// Revive starts a node that has been started before and is not running.
func (n Node) Revive(ctx context.Context) error {
	s, err := n.read()
	if err != nil {
		return err
	}
	if s.Env != nil { // it also says where docker is
		defer adoptEnv(environ.Parse(os.Environ()))
		adoptEnv(s.Env)
	}
	switch {
	case s.Leaving:
		return n.remove(ctx, "")
	case s.HasContainer:
		return n.reviveContainer(ctx, s)
	case s.Port == 0 || supervise.Running(n.agentDir()):
		return nil
	}
	return n.locked(ctx, func(s *state) error {
		if err := n.reclaim(ctx, *s); err != nil {
			return err
		}
		liftLimits(ctx, *s)
		booted, err := supervise.Revive(ctx, n.agentDir())
		s.Port = booted.Port
		return err
	})
}

// reclaim restores what a reboot can take: the firewall, and the claims on GPUs, as some hosts empty /var/tmp.
func (n Node) reclaim(ctx context.Context, s state) error {
	var own []hardware.GPU
	for _, id := range s.GPUs {
		own = append(own, hardware.GPU{ID: id})
	}
	if _, err := ledger.Take(ctx, string(n), s.Holder, own, len(own)); err != nil {
		return fmt.Errorf("it cannot have its GPUs back: %w", err)
	}
	return applyFirewall(ctx, s)
}

// Dial connects to the node's agent, and first restarts the node if it is not running.
func (n Node) Dial(ctx context.Context) (net.Conn, error) {
	s, err := n.read()
	if err != nil {
		return nil, fmt.Errorf("the node has been removed: %w", err)
	}
	if s.Image == "" || n.monitor().Alive() {
		if conn, err := dialPort(ctx, s.Port); err == nil {
			return conn, nil
		}
	}
	if err := n.Revive(ctx); err != nil {
		return nil, err
	}
	if s, err = n.read(); err != nil {
		return nil, fmt.Errorf("the node has been removed: %w", err)
	}
	return dialPort(ctx, s.Port)
}

func dialPort(ctx context.Context, port int) (net.Conn, error) {
	if port == 0 {
		return nil, errors.New("the agent has not been started")
	}
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return nil, fmt.Errorf("the agent is not running: %w", err)
	}
	return conn, nil
}
