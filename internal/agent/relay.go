package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"

	"github.com/aloft-run/aloft/internal/agent/hosting"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/supervise"
	"github.com/aloft-run/aloft/internal/base/duplex"
)

// relay joins its standard input and output to the agent's port.
func relay(ctx context.Context, dir nodedir.Dir) error {
	identity, err := dir.Identity()
	if err != nil {
		return fmt.Errorf("the agent has not been started: %w", err)
	}
	port, err := supervise.Port(dir)
	if err != nil {
		return fmt.Errorf("the agent has not been started: %w", err)
	}
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(cmp.Or(identity.ListenHost, "127.0.0.1"), strconv.Itoa(port)))
	if err != nil {
		return fmt.Errorf("the agent is not running: %w", err)
	}
	return joinStdio(conn)
}

func joinStdio(conn net.Conn) error {
	defer conn.Close()
	// Go has the kernel pass bytes from a socket to a file without copying them, but spins on a full file unless it can poll it.
	// Both files are changed, as they may be one socket.
	if err := errors.Join(syscall.SetNonblock(syscall.Stdin, true), syscall.SetNonblock(syscall.Stdout, true)); err != nil {
		return fmt.Errorf("preparing the standard input and output: %w", err)
	}
	stdin, stdout := os.NewFile(uintptr(syscall.Stdin), "stdin"), os.NewFile(uintptr(syscall.Stdout), "stdout")
	go func() {
		_ = duplex.Copy(conn, stdin)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	_, err := io.Copy(stdout, conn)
	return err
}

// relayOnHost is relay for a node that may have to be started again first.
func relayOnHost(ctx context.Context, dir nodedir.Dir) error {
	conn, err := hosting.Node(dir).Dial(ctx)
	if err != nil {
		return err
	}
	return joinStdio(conn)
}
