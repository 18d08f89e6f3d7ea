package slurm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path"
	"strconv"
	"time"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// connectTimeout is how long the login host may take to reach a node, before a firewall is taken to be between them.
	connectTimeout = 2 * time.Second
	// firewalledFile is there once that has happened.
	firewalledFile = "firewalled"
)

// readyNode is a node that has reported, with the folder of its allocation.
type readyNode struct {
	allocation
	files files
	report
	job string
	// portFile has the agent's port.
	portFile string
}

func (p *Provider) readyNode(ctx context.Context, ref provider.Ref, node provider.Node) (n readyNode, err error) {
	if n.allocation, err = p.allocation(ref); err != nil {
		return n, err
	}
	if n.files, err = n.read(ctx); err != nil {
		return n, err
	}
	n.job, n.portFile = jobOf([]provider.Node{node}), "port."+strconv.Itoa(node.Index)
	var ok bool
	if n.report, ok = n.files.report(node.Index); !ok || n.files.text(jobFile) != n.job {
		return n, fmt.Errorf("job %s is not running", n.job)
	}
	return n, nil
}

// shell runs scripts on the node, each as a step that takes nothing from the job's other steps.
func (n readyNode) shell(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) error {
	return n.Shell(ctx, "exec "+shellquote.Join(
		"srun", "--jobid="+n.job, "--overlap", "--nodes=1", "--ntasks=1", "--nodelist="+n.name, "--gres=none", "--mem=0", "--immediate=60",
		"--cpu-bind=none", "--mpi=none", "--chdir=/", "--job-name=aloft", "--quiet", "--unbuffered", "/bin/sh", "-c", script,
	), stdin, stdout, stderr)
}

// StartAgent implements provider.Provider.
func (p *Provider) StartAgent(ctx context.Context, ref provider.Ref, node provider.Node, boot wire.Boot) (wire.Booted, error) {
	n, err := p.readyNode(ctx, ref, node)
	if err != nil {
		return wire.Booted{}, err
	}
	boot.Home = n.home
	boot.Teardown = wire.Recipe{Command: []string{path.Join(n.dir, "aloft-agent"), "container-end", n.dir}}
	setup := assign("dir", n.dir) + `[ -d "$dir" ] || { echo "the node has ended" >&2; exit 1; }; set -- container-start .`
	booted, err := p.installer.StartAgent(ctx, remote.Machine{Shell: n.shell, Setup: setup}, boot)
	if port := strconv.Itoa(booted.Port); err == nil && n.files.text(n.portFile) != port {
		_, err = n.Run(ctx, "echo "+port+" >"+shellquote.Word(n.path(n.portFile)), nil)
	}
	return booted, err
}

// Dial implements provider.Provider. It goes from the login host straight to the agent's port, which costs Slurm nothing.
// Where a firewall is in the way, it goes through the streams of a step.
func (p *Provider) Dial(ctx context.Context, ref provider.Ref, node provider.Node) (net.Conn, error) {
	al, err := p.allocation(ref)
	if err != nil {
		return nil, err
	}
	// The caller's deadline would leave a user too little time for a second factor, so it starts again once they are logged in.
	ctx, cancel := withoutDeadline(ctx)
	defer cancel()
	if err := al.LogIn(ctx); err != nil {
		return nil, err
	}
	ctx, cancel = context.WithTimeout(ctx, wire.HandshakeTimeout)
	defer cancel()
	n, err := p.readyNode(ctx, ref, node)
	if err != nil {
		return nil, err
	}
	if port := n.files.text(n.portFile); port != "" && n.files[firewalledFile] == nil {
		direct, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		conn, err := n.Dial(direct, net.JoinHostPort(n.ip, port))
		switch {
		case err == nil || ctx.Err() != nil:
			return conn, err
		case n.files.isEnding():
			return nil, errors.New(state{files: n.files}.cause())
		case direct.Err() != nil:
			_, _ = n.Run(ctx, "echo >"+shellquote.Word(n.path(firewalledFile)), nil) // without it, the next dial waits as long
		}
	}
	return remote.Dial(ctx, n.shell, n.dir), nil
}

// withoutDeadline returns a context that ends only if its parent is cancelled.
func withoutDeadline(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() {
		if errors.Is(parent.Err(), context.Canceled) {
			cancel()
		}
	})
	return ctx, func() { stop(); cancel() }
}
