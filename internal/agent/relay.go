package agent

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"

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
	go func() {
		_ = duplex.Copy(conn, os.Stdin)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	return duplex.Copy(os.Stdout, conn)
}

// relayOnHost is relay for a node that may have to be started again first.
func relayOnHost(ctx context.Context, dir nodedir.Dir) error {
	conn, err := hosting.Node(dir).Dial(ctx)
	if err != nil {
		return err
	}
	return joinStdio(conn)
}
