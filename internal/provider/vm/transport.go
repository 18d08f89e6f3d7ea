package vm

import (
	"context"
	"fmt"
	"io"
	"net"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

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

func (p *Provider) transport(ctx context.Context, ref provider.Ref, to provider.Login) (net.Conn, error) {
	if !plainWord.MatchString(to.Host) || !plainWord.MatchString(to.User) {
		return nil, fmt.Errorf("%q is no address to log in to; `aloft status -r` looks it up again", to.User+"@"+to.Host)
	}
	port := strconv.Itoa(to.Port)
	command, _ := p.proxyCommand(ref.Region)
	if command == "" {
		return p.env.DialContext(ctx, "tcp", net.JoinHostPort(to.Host, port))
	}
	command = strings.NewReplacer("%%", "%", "%h", to.Host, "%n", to.Host, "%p", port, "%r", to.User).Replace(command)
	return remote.Attach(ctx, p.runHere, command), nil
}

// runHere is a remote.Shell on this machine.
func (p *Provider) runHere(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) error {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", script)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p.env.Vars.List(), stdout, stderr, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C must leave it to carry the clean-up
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	go feed(input, stdin)
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("ssh_proxy_command: %w", err)
	}
	return nil
}
