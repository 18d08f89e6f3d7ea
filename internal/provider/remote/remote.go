// Package remote turns a machine on which a provider can run sh into a node.
// Pods and SSH hosts take the same path.
package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

// Shell runs `sh -c script` on one machine, until it ends or ctx does. It passes
// the end of stdin on, and returns without waiting for it.
type Shell func(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) error

// installTimeout allows for a slow uplink shared by many nodes.
const installTimeout = 10 * time.Minute

// Machine is somewhere to install the agent.
type Machine struct {
	Shell Shell
	// Setup is shell code that sets $dir, the agent's folder, and "$@", the arguments to run the agent with.
	Setup string
	Peers Peers
}

// Peers says how a machine gets the agent from others, and gives it to them.
type Peers struct {
	// Group is the same for machines that should be able to reach each other. A machine with none is sent the agent by the client.
	Group string
	// Share is where the others reach this machine.
	Share wire.Share
}

// StartIn is the Setup with which StartAgent installs in a folder. A relative dir is under the shell's own folder.
func StartIn(dir string) string { return "dir=" + shellquote.Word(dir) + "; set -- start ." }

// Installer installs the agent. It uploads it to one machine of a group, from which the others fetch it. It is safe for concurrent use.
type Installer struct {
	agents provider.Agents

	mu      sync.Mutex
	sources map[sourceKey]*source
}

// NewInstaller touches neither disk nor network.
func NewInstaller(agents provider.Agents) *Installer {
	return &Installer{agents: agents, sources: map[sourceKey]*source{}}
}

// Digest names the agent that is installed.
func (in *Installer) Digest(ctx context.Context) (string, error) { return in.agents.Digest(ctx) }

// StartAgent installs the agent, unless it is there already, and starts it. It takes one run of the machine's shell.
func (in *Installer) StartAgent(ctx context.Context, m Machine, boot wire.Boot) (wire.Booted, error) {
	ctx, cancel := context.WithTimeout(ctx, installTimeout)
	defer cancel()
	s, err := in.open(ctx, m)
	if err != nil {
		return wire.Booted{}, fmt.Errorf("starting the agent: %w", err)
	}
	defer s.run.Close()
	return s.start(ctx, boot)
}

// Install installs the agent, unless it is there already, and runs nothing.
func (in *Installer) Install(ctx context.Context, m Machine) error {
	ctx, cancel := context.WithTimeout(ctx, installTimeout)
	defer cancel()
	s, err := in.open(ctx, m)
	if err != nil {
		return err
	}
	defer s.run.Close()
	_, err = s.supply(ctx, nil)
	return s.run.explain(err)
}

// Call runs a subcommand of the agent that reads and answers one line of JSON, and
// installs the agent first unless it is there. It takes one run of the machine's shell.
func Call[Req, Res any](ctx context.Context, in *Installer, m Machine, req Req) (res Res, err error) {
	s, err := in.open(ctx, m)
	if err != nil {
		return res, err
	}
	defer s.run.Close()
	return ask[Req, Res](ctx, s, req)
}

func (s *session) start(ctx context.Context, boot wire.Boot) (wire.Booted, error) {
	if boot.Enrol && s.have != noAgent {
		s.want = s.have
	}
	boot.Digest = s.want
	booted, err := ask[wire.Boot, wire.Booted](ctx, s, boot)
	if err != nil {
		return wire.Booted{}, fmt.Errorf("starting the agent: %w", err)
	}
	return booted, nil
}

func ask[Req, Res any](ctx context.Context, s *session, req Req) (res Res, err error) {
	request, err := json.Marshal(req)
	if err != nil {
		return res, err
	}
	uploaded, err := s.supply(ctx, request)
	if err == nil && !uploaded {
		err = s.sendLast("keep", request, nil)
	}
	if err == nil {
		err = json.NewDecoder(s.replies).Decode(&res)
	}
	return res, s.run.explain(err)
}
