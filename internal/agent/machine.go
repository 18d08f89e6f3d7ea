package agent

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"os"

	"golang.org/x/sys/unix"

	"github.com/aloft-run/aloft/internal/agent/account"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
)

// This file makes a container behave as a machine does.

// nameUser gives the agent's user a name and a home, and so must come before anything reads the environment.
func nameUser(ctx context.Context, identity nodedir.Identity, home string) {
	if identity.Home != "" { // the accounts belong to a machine that the node shares
		return
	}
	shell := "/bin/bash"
	if unix.Access(shell, unix.X_OK) != nil {
		shell = "/bin/sh"
	}
	name, err := account.Account{UID: os.Getuid(), GID: os.Getgid(), Home: home, Shell: shell}.Provide(ctx)
	if err != nil {
		slog.Warn("programs that look the user up may fail", "error", err)
	} else if name != "" {
		_ = os.Setenv("USER", cmp.Or(os.Getenv("USER"), name))
	}
}

// podOutput returns the output of the node's pod, which `kubectl logs` shows, or nil if the node is no pod.
func podOutput(identity nodedir.Identity) io.Writer {
	// A supervisor of an earlier version hands the agent its log file.
	if info, err := os.Stdout.Stat(); !identity.Pod || err != nil || info.Mode().IsRegular() {
		return nil
	}
	// Go ends a program whose descriptor 1 has lost its reader, but not for any other descriptor.
	fd, err := unix.FcntlInt(os.Stdout.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil
	}
	// Given no message, Kubernetes would put a job's last lines in the pod's status, which more people can read.
	if file, err := os.OpenFile("/dev/termination-log", os.O_WRONLY, 0); err == nil {
		_, _ = file.WriteString("\n")
		_ = file.Close()
	}
	return os.NewFile(uintptr(fd), "the pod's output")
}
