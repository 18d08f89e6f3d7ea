// Package terminal runs a command or a shell over an SSH connection, as the ssh program does.
package terminal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/crypto/ssh"
	"golang.org/x/term"
)

// ExitFailure is the exit code when the connection fails, and not the command.
const ExitFailure = 255

// Session is what to run, and with which streams.
type Session struct {
	// Command is empty for a shell. Subsystem means that it names a subsystem, such as sftp.
	Command   string
	Subsystem bool
	// TTY asks for a pseudo-terminal of the type Term.
	TTY  bool
	Term string
	Env  map[string]string

	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Is reports whether a stream is a terminal.
func Is(stream io.Reader) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Run runs the session and returns its exit code.
func (s Session) Run(ctx context.Context, client *ssh.Client) (int, error) {
	channel, requests, err := client.OpenChannel("session", nil)
	if err != nil {
		return ExitFailure, fmt.Errorf("opening a session: %w", err)
	}
	defer channel.Close()
	defer context.AfterFunc(ctx, func() { _ = channel.Close() })()
	status := make(chan uint32, 1)
	go func() {
		defer close(status)
		for req := range requests {
			var exit struct{ Code uint32 }
			if req.Type == "exit-status" && ssh.Unmarshal(req.Payload, &exit) == nil && len(status) == 0 {
				status <- exit.Code
			}
			_ = req.Reply(false, nil)
		}
	}()

	if s.TTY {
		restore, err := s.attachTerminal(channel)
		if err != nil {
			return ExitFailure, err
		}
		defer restore()
	}
	if err := s.start(channel); err != nil {
		return ExitFailure, err
	}
	go func() {
		_, _ = io.Copy(channel, s.Stdin)
		_ = channel.CloseWrite()
	}()
	stderrDone := make(chan struct{})
	go func() {
		defer close(stderrDone)
		_, _ = io.Copy(s.Stderr, channel.Stderr())
	}()
	if _, err := io.Copy(s.Stdout, channel); err != nil {
		return ExitFailure, fmt.Errorf("passing on the output: %w", err)
	}
	<-stderrDone
	code, ok := <-status
	if !ok {
		return ExitFailure, cmp.Or(context.Cause(ctx), errors.New("the connection to the node was lost"))
	}
	return int(code), nil
}

func (s Session) start(channel ssh.Channel) error {
	for name, value := range s.Env {
		if _, err := channel.SendRequest("env", false, ssh.Marshal(struct{ Name, Value string }{name, value})); err != nil {
			return fmt.Errorf("passing a variable: %w", err)
		}
	}
	kind, payload := "exec", ssh.Marshal(struct{ Command string }{s.Command})
	if s.Subsystem {
		kind = "subsystem"
	} else if s.Command == "" {
		kind, payload = "shell", nil
	}
	if ok, err := channel.SendRequest(kind, true, payload); err != nil || !ok {
		return errors.Join(errors.New("the node would not start the session"), err)
	}
	return nil
}

// attachTerminal asks for a pseudo-terminal that follows the size of the user's, which it makes raw.
func (s Session) attachTerminal(channel ssh.Channel) (restore func(), err error) {
	type size struct{ Columns, Rows, Width, Height uint32 }
	fd := -1
	if Is(s.Stdin) {
		fd = int(s.Stdin.(*os.File).Fd())
	}
	measure := func() []byte {
		columns, rows, err := term.GetSize(fd)
		if err != nil {
			columns, rows = 80, 24
		}
		return ssh.Marshal(size{Columns: uint32(columns), Rows: uint32(rows)})
	}
	request := append(ssh.Marshal(struct{ Term string }{cmp.Or(s.Term, "xterm")}), measure()...)
	if _, err := channel.SendRequest("pty-req", false, append(request, ssh.Marshal(struct{ Modes string }{"\x00"})...)); err != nil {
		return nil, fmt.Errorf("asking for a terminal: %w", err)
	}
	if fd < 0 {
		return func() {}, nil
	}

	cooked, err := term.MakeRaw(fd)
	if err != nil {
		return nil, fmt.Errorf("taking over the terminal: %w", err)
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	go func() {
		for range resized {
			_, _ = channel.SendRequest("window-change", false, measure())
		}
	}()
	return func() {
		signal.Stop(resized)
		close(resized)
		_ = term.Restore(fd, cooked)
	}, nil
}
