package vm

import (
	"context"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/remote"
)

// proxyCommand returns false for a region that a map of them leaves out.
func (p *Provider) proxyCommand(region string) (string, bool) {
	commands := p.settings().ProxyCommands
	if command, ok := commands[region]; ok || len(commands) == 0 {
		return command, true
	}
	command, ok := commands[""]
	return command, ok
}

// plainWord is what a cloud may put into a proxy command.
var plainWord = regexp.MustCompile(`^[\w:][\w.:-]*$`)

// tunnelTimeout is the least that a login through a tunnel is given, as opening one takes seconds.
const tunnelTimeout = time.Minute

func (p *Provider) tunnel(ref provider.Ref, n provider.Node) (*Tunnel, error) {
	if tunneler, ok := p.cloud.(Tunneler); ok {
		return tunneler.Tunnel(ref, n)
	}
	return nil, nil
}

func (p *Provider) transport(ctx context.Context, ref provider.Ref, to provider.Login, tunnel *Tunnel) (net.Conn, error) {
	if tunnel != nil {
		return remote.Attach(ctx, p.shellHere(filepath.Base(tunnel.Command[0])), "exec "+shellquote.Join(tunnel.Command...)), nil
	}
	if !plainWord.MatchString(to.Host) || !plainWord.MatchString(to.User) {
		return nil, fmt.Errorf("%q is no address to log in to; `aloft status -r` looks it up again", to.User+"@"+to.Host)
	}
	port := strconv.Itoa(to.Port)
	command, _ := p.proxyCommand(ref.Region)
	if command == "" {
		return p.env.DialContext(ctx, "tcp", net.JoinHostPort(to.Host, port))
	}
	command = strings.NewReplacer("%%", "%", "%h", to.Host, "%n", to.Host, "%p", port, "%r", to.User).Replace(command)
	return remote.Attach(ctx, p.shellHere("ssh_proxy_command"), command), nil
}

// shellHere is a shell on this machine, whose errors begin with a name.
func (p *Provider) shellHere(name string) remote.Shell {
	return func(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) error {
		cmd := exec.CommandContext(ctx, "/bin/sh", "-c", script)
		cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p.env.Vars.List(), stdout, stderr, time.Second
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C must leave it to carry the clean-up
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		input, err := cmd.StdinPipe()
		if err != nil {
			return err
		}
		go remote.Feed(input, stdin)
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
}
