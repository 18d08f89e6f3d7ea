package openssh

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aloft-run/aloft/internal/base/prompt"
)

const (
	promptTimeout = 3 * time.Minute
	// promptedLinger is how long an idle connection is kept that the user had to answer for.
	promptedLinger = "12h"
)

// RefusedError is a login that might succeed if ssh could ask the user for a password, a second factor or their trust in a host key.
type RefusedError struct{ error }

// ErrNobodyToAsk means that the process has no terminal, and that SSH_ASKPASS is not set.
var ErrNobodyToAsk = errors.New("there is no terminal to ask on")

// LogIn lets ssh ask the user what it must, and leaves a connection that Run shares, in this process and in others.
func (c *Client) LogIn(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, promptTimeout)
	defer cancel()
	// The first value of an option wins.
	asking := []string{"-o", "BatchMode=no", "-o", "LogLevel=INFO", "-o", "ControlMaster=auto", "-o", "ControlPersist=" + promptedLinger}
	cmd := exec.CommandContext(ctx, c.program, slices.Concat(c.login, asking, c.tuning, []string{"--", c.target.Address, "true"})...)
	env := c.vars.With(map[string]string{"SSH_ASKPASS_REQUIRE": "force"})
	if tty := foregroundTerminal(); tty != nil {
		defer tty.Close()
		defer prompt.Begin(ctx)()
		// In a group of its own, the ssh of a jump host outlives Ctrl-C and the terminal, as the shared connection does.
		cmd.Stderr, cmd.SysProcAttr = tty, &syscall.SysProcAttr{Foreground: true, Ctty: int(tty.Fd())}
		defer takeForeground(tty)
		delete(env, "SSH_ASKPASS_REQUIRE")
	} else if c.vars["SSH_ASKPASS"] == "" {
		return ErrNobodyToAsk
	}
	cmd.Env = env.List()
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("ssh could not log in to %s with the answers that it was given (%w)", c.target.Address, err)
	}
	return nil
}

// foregroundTerminal is nil for a process in the background, which would be stopped if it read its terminal.
func foregroundTerminal() *os.File {
	tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	if group, err := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP); err != nil || group != unix.Getpgrp() {
		_ = tty.Close()
		return nil
	}
	return tty
}

func takeForeground(tty *os.File) {
	// SIGTTOU would stop a process in the background that asks for this.
	signal.Ignore(syscall.SIGTTOU)
	_ = unix.IoctlSetPointerInt(int(tty.Fd()), unix.TIOCSPGRP, unix.Getpgrp()) // it fails only if the terminal is gone
}
