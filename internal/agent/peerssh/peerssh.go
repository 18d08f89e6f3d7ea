// Package peerssh is the `ssh` that jobs find on a cluster of several nodes, as
// mpirun needs. It reaches the other nodes through their agents, with no sshd,
// ssh client or key in the image, and hands any other host to the real ssh.
package peerssh

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/shellquote"
	"github.com/aloft-run/aloft/internal/base/terminal"
	"github.com/aloft-run/aloft/internal/wire"
)

// Install puts the wrappers into the node's bin folder.
func Install(dir nodedir.Dir) error {
	if err := os.MkdirAll(dir.Bin(), 0o755); err != nil {
		return fmt.Errorf("making the node's bin folder: %w", err)
	}
	own := filepath.Join(dir.Bin(), "ssh")
	wrappers := map[string]string{"ssh": shellquote.Join(dir.Binary(), "ssh", string(dir))}
	for _, name := range []string{"scp", "sftp"} { // these do not look for ssh on PATH
		if path, ok := findReal(dir, name); ok {
			wrappers[name] = shellquote.Join(path, "-S", own)
		}
	}
	for name, command := range wrappers {
		if err := atomicfile.Write(filepath.Join(dir.Bin(), name), []byte("#!/bin/sh\nexec "+command+` "$@"`+"\n"), 0o755); err != nil {
			return err
		}
	}
	return nil
}

// Main is the wrapper. It returns the exit code.
func Main(ctx context.Context, dir nodedir.Dir, args []string) int {
	code, err := run(ctx, dir, args)
	if err != nil {
		fmt.Fprintln(os.Stderr, "ssh:", err)
	}
	return code
}

func run(ctx context.Context, dir nodedir.Dir, args []string) (int, error) {
	call := parse(args)
	config, err := atomicfile.ReadJSON[wire.ClusterConfig](dir.ClusterConfigFile())
	if err != nil {
		return terminal.ExitFailure, err
	}
	member, ok := findMember(config, call.host)
	if !ok || call.port != "22" {
		path, ok := findReal(dir, "ssh")
		if !ok {
			return terminal.ExitFailure, errors.New("only the nodes of this cluster can be reached, " +
				"as the image has no ssh client; install one for other hosts")
		}
		return terminal.ExitFailure, syscall.Exec(path, append([]string{"ssh"}, args...), os.Environ())
	}
	if call.refused != "" {
		return terminal.ExitFailure, fmt.Errorf("option -%s is not supported between the nodes of a cluster", call.refused)
	}

	identity, err := dir.Identity()
	if err != nil {
		return terminal.ExitFailure, err
	}
	conn, err := wire.DialTCP(ctx, member.Address(), identity.Keys.Peer, identity.Keys.Host.Public())
	if err != nil {
		return terminal.ExitFailure, fmt.Errorf("%s: %w", call.host, err)
	}
	defer conn.Close()
	session := terminal.Session{
		Command: strings.Join(call.command, " "), Subsystem: call.subsystem, Term: os.Getenv("TERM"),
		Env:   map[string]string{wire.StepVariable: os.Getenv(wire.StepVariable)},
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
	}
	if call.noInput {
		session.Stdin = strings.NewReader("")
	}
	wantsTerminal := call.terminals > 0 || call.terminals == 0 && session.Command == ""
	session.TTY = call.terminals > 1 || wantsTerminal && terminal.Is(session.Stdin)
	return session.Run(ctx, conn.Client)
}

// findMember knows a node by its address, or by the names that the user's own ssh does.
func findMember(config wire.ClusterConfig, host string) (wire.Member, bool) {
	for index, member := range config.Nodes {
		if host == member.IP || host == wire.HostName(config.Info.Name, index) {
			return member, true
		}
	}
	return wire.Member{}, false
}

// findReal looks for a program on PATH, past the wrappers.
func findReal(dir nodedir.Dir, name string) (string, bool) {
	for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(folder) && filepath.Base(folder) != filepath.Base(dir.Bin()) {
			if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
				return path, true
			}
		}
	}
	return "", false
}
