package sshd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/creack/pty"
	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"github.com/aloft-run/aloft/internal/base/environ"
)

// session is one channel that runs one shell, command or subsystem. Only the
// goroutine that reads its requests touches its fields.
type session struct {
	*connection
	channel ssh.Channel
	env     environ.Vars

	// terminal is set if the client asked for one.
	terminal *pty.Winsize
	modes    string
	started  bool
	process  *process
	// cleanups run when the channel has closed.
	cleanups []func()
}

func (c *connection) serveSession(ctx context.Context, offered ssh.NewChannel) {
	channel, requests, err := offered.Accept()
	if err != nil {
		return
	}
	s := &session{connection: c, channel: channel, env: environ.Vars{}}
	for req := range requests {
		run, err := s.handle(ctx, req)
		_ = req.Reply(err == nil, nil)
		if run != nil { // after the reply, which must come before any output
			go func() { s.finish(run()) }()
		}
	}
	for _, cleanup := range s.cleanups {
		cleanup()
	}
}

// finish reports an exit code after all output, and does not wait for the end of the input.
func (s *session) finish(code int) {
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(code)}))
	_ = s.channel.CloseWrite()
	_ = s.channel.Close()
}

var errRefused = errors.New("refused")

// handle serves one request. If that started something, run waits for its exit code.
func (s *session) handle(ctx context.Context, req *ssh.Request) (run func() int, err error) {
	var text struct{ Value string }
	switch req.Type {
	case "pty-req":
		return nil, s.requestTerminal(req.Payload)
	case "window-change":
		return nil, s.resize(req.Payload)
	case "env":
		var variable struct{ Name, Value string }
		if err := ssh.Unmarshal(req.Payload, &variable); err != nil || strings.Contains(variable.Name, "=") {
			return nil, errRefused
		}
		s.env[variable.Name] = variable.Value
		return nil, nil
	case "auth-agent-req@openssh.com":
		return nil, s.forwardAgent(ctx)
	case "signal":
		if ssh.Unmarshal(req.Payload, &text) != nil || s.process == nil {
			return nil, errRefused
		}
		s.process.signal(unix.SignalNum("SIG" + text.Value))
		return nil, nil
	case "shell", "exec", "subsystem":
		if s.started || req.Type != "shell" && ssh.Unmarshal(req.Payload, &text) != nil {
			return nil, errRefused
		}
		if req.Type != "subsystem" {
			s.started = true
			return s.startShell(ctx, text.Value), nil
		}
		if s.started = text.Value == "sftp"; s.started {
			return s.serveSFTP, nil
		}
	}
	return nil, errRefused
}

func (s *session) requestTerminal(payload []byte) error {
	var req struct {
		Term                         string
		Columns, Rows, Width, Height uint32
		Modes                        string
	}
	if err := ssh.Unmarshal(payload, &req); err != nil {
		return err
	}
	s.env["TERM"], s.modes = req.Term, req.Modes
	s.terminal = &pty.Winsize{Cols: uint16(req.Columns), Rows: uint16(req.Rows), X: uint16(req.Width), Y: uint16(req.Height)}
	return nil
}

func (s *session) resize(payload []byte) error {
	var req struct{ Columns, Rows, Width, Height uint32 }
	if err := ssh.Unmarshal(payload, &req); err != nil || s.terminal == nil {
		return errRefused
	}
	s.terminal = &pty.Winsize{Cols: uint16(req.Columns), Rows: uint16(req.Rows), X: uint16(req.Width), Y: uint16(req.Height)}
	if s.process == nil {
		return nil
	}
	return s.process.resize(s.terminal)
}

// forwardAgent makes a socket that only this account can reach, and that goes away with the session.
func (s *session) forwardAgent(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "aloft-ssh-")
	if err != nil {
		if dir, err = os.MkdirTemp(s.ScratchDir, "ssh-"); err != nil {
			return err
		}
	}
	s.cleanups = append(s.cleanups, func() { _ = os.RemoveAll(dir) })
	var config net.ListenConfig
	listener, err := config.Listen(ctx, "unix", filepath.Join(dir, "agent"))
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, func() { _ = listener.Close() })
	s.env["SSH_AUTH_SOCK"] = listener.Addr().String()
	go s.forward(ctx, listener, "auth-agent@openssh.com", func(net.Conn) []byte { return nil })
	return nil
}

func (s *session) serveSFTP() int {
	// The server closes its stream, which must stay open for the exit code.
	server, err := sftp.NewServer(unclosable{s.channel}, sftp.WithServerWorkingDirectory(s.Login.Home))
	if err == nil {
		err = server.Serve()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return s.complain(err)
	}
	return 0
}

type unclosable struct{ io.ReadWriter }

func (unclosable) Close() error { return nil }

func (s *session) complain(err error) int {
	_, _ = fmt.Fprintf(s.channel.Stderr(), "aloft: %v\r\n", err)
	return 1
}
