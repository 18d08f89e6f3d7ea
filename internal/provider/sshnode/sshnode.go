// Package sshnode turns a host with sshd into a node, on the host itself or in
// a container there. It needs no root. Every provider of machines goes through it.
package sshnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/openssh"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	defaultConnectSeconds = 10
	// sharePort is among the agents' ports, which the hosts of a cluster must reach on each other anyway.
	sharePort = 28999
	// callTimeout allows for sending the agent over a slow uplink shared by many hosts.
	callTimeout = 10 * time.Minute
	// claimTimeout allows for pulling an image.
	claimTimeout = 90 * time.Minute
)

// findRoot sets $root to the login's folder for this host. Hosts can share a
// home folder, so it bears the host's name; hosts can be renamed, so the first
// name is remembered on the host's own disk, dated ahead of any sweep of /var/tmp.
const findRoot = `memo=/var/tmp/aloft-host-$(id -u) name=
if [ -O "$memo" ]; then read -r name <"$memo" || :; fi
if [ -z "$name" ]; then
  name=$(uname -n)-$(cut -c 1-8 /etc/machine-id 2>/dev/null || :)
  (set -C; echo "$name" >"$memo" && touch -t 203701010000 "$memo") 2>/dev/null || :
fi
root=$HOME/.aloft-hosts/$name
`

// Host is one login on one machine. It is safe for concurrent use.
type Host struct {
	shell     remote.Shell
	installer *remote.Installer
	peers     remote.Peers
	// hostname and overruled are those of an openssh.Client.
	hostname  string
	overruled bool
}

// Over is the host on which a shell runs its scripts.
func Over(shell remote.Shell, installer *remote.Installer) *Host {
	return &Host{shell: shell, installer: installer}
}

// Among lets the host get the agent from the others of a group, and give it to them at an IP. If that is empty, the host finds its own.
func (h *Host) Among(group, ip string) *Host {
	h.peers = remote.Peers{Group: group, Share: wire.Share{IP: ip, Port: sharePort}}
	return h
}

// ConnectTimeout is provision.ssh_timeout.
func ConnectTimeout(env provider.Env) time.Duration {
	return time.Duration(cmp.Or(env.Config.Provision.SSHTimeout, defaultConnectSeconds)) * time.Second
}

// New prepares to reach a host with the user's own ssh, without connecting to it.
func New(ctx context.Context, target openssh.Target, env provider.Env, installer *remote.Installer) (*Host, error) {
	client, err := openssh.New(ctx, target, env.Vars, ConnectTimeout(env))
	if err != nil {
		return nil, err
	}
	return &Host{shell: client.Run, installer: installer, hostname: client.Hostname, overruled: client.Overruled}, nil
}

// LoginOverruled reports whether the user's ssh configuration set aside the target's user and key.
func (h *Host) LoginOverruled() bool { return h.overruled }

// call runs a subcommand of this version's agent, which it installs if need be.
// Each version has its own folder, as clients of several may share a login.
func call[Req, Res any](
	ctx context.Context, h *Host, shell remote.Shell, command wire.HostCall[Req, Res], req Req, limit time.Duration,
) (Res, error) {
	var reply wire.HostReply[Res]
	digest, err := h.installer.Digest(ctx)
	if err != nil {
		return reply.Result, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the host did not finish within %s", limit))
	defer cancel()
	setup := findRoot + `dir="$root"/agents/` + shellquote.Word(digest) + "\nset -- " + string(command) + ` "$root"`
	machine := remote.Machine{Shell: shell, Setup: setup, Peers: h.peers}
	if reply, err = remote.Call[Req, wire.HostReply[Res]](ctx, h.installer, machine, req); err == nil && reply.Failure != nil {
		err = reply.Failure
	}
	return reply.Result, err
}

// Survey describes the host and the login's nodes. It calls loggedIn, perhaps
// more than once, as soon as it is clear that the host answers.
func (h *Host) Survey(ctx context.Context, req wire.SurveyRequest, loggedIn func()) (wire.Survey, error) {
	shell := func(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) error {
		return h.shell(ctx, script, stdin, notifyingWriter{stdout, loggedIn}, stderr)
	}
	return call(ctx, h, shell, wire.SurveyHost, req, callTimeout)
}

type notifyingWriter struct {
	io.Writer
	notice func()
}

func (w notifyingWriter) Write(p []byte) (int, error) {
	w.notice()
	return w.Writer.Write(p)
}

// Claim makes a node, or completes the one that is there. The host's own refusal is a *wire.HostFailure or provider.ErrNameTaken.
func (h *Host) Claim(ctx context.Context, order wire.NodeOrder) (wire.HostedNode, error) {
	hosted, err := call(ctx, h, h.shell, wire.ClaimHost, order, claimTimeout)
	if failure, ok := errors.AsType[*wire.HostFailure](err); ok && failure.Taken {
		return hosted, provider.ErrNameTaken
	}
	return hosted, err
}

// StartAgent starts or updates a node's agent. Unless boot has a Teardown, autodown removes just the node.
func (h *Host) StartAgent(ctx context.Context, name string, boot wire.Boot) (booted wire.Booted, err error) {
	if boot.Digest, err = h.installer.Digest(ctx); err != nil {
		return booted, err
	}
	return call(ctx, h, h.shell, wire.StartOnHost, wire.HostedBoot{Name: name, Boot: boot}, callTimeout)
}

// Release removes a node, and succeeds only once nothing of it is left.
func (h *Host) Release(ctx context.Context, req wire.ReleaseRequest) error {
	_, err := call(ctx, h, h.shell, wire.ReleaseHost, req, callTimeout)
	return err
}

// AllowPeers lets more machines through a node's firewall.
func (h *Host) AllowPeers(ctx context.Context, req wire.AllowPeersRequest) error {
	_, err := call(ctx, h, h.shell, wire.AdmitOnHost, req, callTimeout)
	return err
}

// Uninstall removes aloft's own files from a host on which the login has no nodes.
func (h *Host) Uninstall(ctx context.Context) error {
	if _, err := call(ctx, h, h.shell, wire.VacateHost, wire.None{}, callTimeout); err != nil {
		return err
	}
	// The agent cannot delete itself from NFS while it runs.
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	const script = `rm -rf "$root/agents" || exit
if rmdir "$root" 2>/dev/null; then rm -f "$memo"; rmdir "${root%/*}" 2>/dev/null; fi; exit 0`
	if err := h.shell(ctx, findRoot+script, nil, nil, nil); err != nil {
		return fmt.Errorf("deleting the agent: %w", err)
	}
	return nil
}

// Dial opens a byte stream to a node's agent through sshd, and restarts the node if need be.
func (h *Host) Dial(ctx context.Context, name string) net.Conn {
	const script = `if [ ! -f "$node/node.json" ]; then echo "the node has been removed" >&2; exit 1; fi
exec "$node/agent/aloft-agent" node-relay "$node"`
	return remote.Attach(ctx, h.shell, findRoot+`node="$root"/nodes/`+shellquote.Word(name)+"\n"+script)
}
