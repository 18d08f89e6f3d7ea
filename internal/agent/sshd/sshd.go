// Package sshd is the part of the agent that ordinary SSH clients use: shells,
// commands, SFTP and forwarding.
package sshd

import (
	"context"
	"io"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/agent/shell"
	"github.com/aloft-run/aloft/internal/wire"
)

// Server serves one account.
type Server struct {
	Login shell.Login
	// ScratchDir holds the sockets of forwarded SSH agents if the system's temporary folder will not.
	ScratchDir string
	// OpenTerminal is called for each terminal and each editor's session, and its result when that closes. An editor's has no device.
	OpenTerminal func(device string) (closed func())
	// SSHProcMark returns the NAME=VALUE that ties a session to the job's step that opened it.
	SSHProcMark func(step string) string
}

// connection is the state of one client.
type connection struct {
	*Server
	conn ssh.Conn

	mu sync.Mutex
	// listeners are the client's remote forwards, by the address it asked for.
	listeners map[string]io.Closer
}

// Attach adds the standard channel types to a connection's mux, and serves its
// global requests until it ends.
func (s *Server) Attach(ctx context.Context, mux wire.Mux, conn ssh.Conn, requests <-chan *ssh.Request) {
	c := &connection{Server: s, conn: conn, listeners: map[string]io.Closer{}}
	mux["session"] = c.serveSession
	mux["direct-tcpip"] = ServeTCP
	mux["direct-streamlocal@openssh.com"] = c.serveUnix
	go func() {
		for req := range requests {
			ok, answer := c.serveRequest(ctx, req)
			_ = req.Reply(ok, answer)
		}
		c.closeListeners()
	}()
}
