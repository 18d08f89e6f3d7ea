package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"strconv"
	"syscall"
)

// claimPort holds a port for a job that will listen on it only later. The claim is an abstract
// socket, which like the port belongs to the network namespace, whichever login or container holds it.
func (n *node) claimPort(ctx context.Context, port int) (bool, error) {
	var dialer net.Dialer
	if conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port))); err == nil {
		return false, conn.Close()
	}
	if _, isOwn := n.portClaims.Load(port); isOwn || runtime.GOOS != "linux" { // only Linux has abstract sockets
		return true, nil
	}
	var config net.ListenConfig
	claim, err := config.ListenPacket(ctx, "unixgram", "@aloft/port/"+strconv.Itoa(port))
	if errors.Is(err, syscall.EADDRINUSE) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("claiming port %d: %w", port, err)
	}
	n.portClaims.Store(port, claim)
	return true, nil
}
