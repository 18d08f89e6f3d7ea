package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/shellquote"
)

// Dial reaches the agent in dir through a relay that the shell runs. A failure
// to run it is reported by the first Read.
func Dial(ctx context.Context, shell Shell, dir string) net.Conn {
	return Attach(ctx, shell, relayScript(dir))
}

func relayScript(dir string) string {
	return "exec " + shellquote.Join(path.Join(dir, "aloft-agent"), "relay", dir)
}

// Attach is Dial through any script that ends by running a relay.
func Attach(ctx context.Context, shell Shell, script string) net.Conn {
	return &relayConn{stream: begin(context.WithoutCancel(ctx), shell, script)}
}

// stream is a running script, as a pair of pipes.
type stream struct {
	stdin  *io.PipeWriter
	stdout *io.PipeReader
	stderr tailBuffer
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func begin(ctx context.Context, shell Shell, script string) *stream {
	ctx, cancel := context.WithCancel(ctx)
	stdin, toStdin := io.Pipe()
	fromStdout, stdout := io.Pipe()
	s := &stream{stdin: toStdin, stdout: fromStdout, cancel: cancel, done: make(chan struct{})}
	go func() {
		s.err = shell(ctx, script, stdin, stdout, &s.stderr)
		close(s.done)
		_, _ = stdin.Close(), stdout.Close()
	}()
	return s
}

func (s *stream) Read(p []byte) (int, error)  { return s.stdout.Read(p) }
func (s *stream) Write(p []byte) (int, error) { return s.stdin.Write(p) }
func (s *stream) closeWrite()                 { _ = s.stdin.Close() }

func (s *stream) Close() error {
	s.cancel()
	return errors.Join(s.stdin.Close(), s.stdout.Close())
}

// finish ends a script that stops at the end of its input, which not every shell passes on when it is cut off.
func (s *stream) finish() {
	const patience = 5 * time.Second
	s.closeWrite()
	time.AfterFunc(patience, func() { _ = s.Close() })
}

// explain replaces an error that only says that the script has ended.
func (s *stream) explain(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) {
		return s.failure()
	}
	return err
}

// failure explains why a script has ended.
func (s *stream) failure() error {
	<-s.done
	err := cmp.Or(s.err, io.ErrUnexpectedEOF)
	if words := s.stderr.String(); words != "" {
		return fmt.Errorf("%s (%w)", words, err)
	}
	return err
}

// relayConn is a stream as a net.Conn. It has no deadlines; closing it ends every call.
type relayConn struct{ *stream }

func (c *relayConn) Read(p []byte) (int, error)  { return c.explainError(c.stream.Read(p)) }
func (c *relayConn) Write(p []byte) (int, error) { return c.explainError(c.stream.Write(p)) }

func (c *relayConn) explainError(n int, err error) (int, error) {
	if err != nil {
		select {
		case <-c.done:
			if c.err != nil {
				return n, c.failure()
			}
		default:
		}
	}
	return n, err
}

func (*relayConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*relayConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*relayConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (*relayConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (*relayConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

// tailBuffer keeps the end of what is written to it.
type tailBuffer struct {
	mu   sync.Mutex
	text []byte
}

func (w *tailBuffer) Write(p []byte) (int, error) {
	const keep = 2048
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text = append(w.text, p...)
	w.text = w.text[max(0, len(w.text)-keep):]
	return len(p), nil
}

func (w *tailBuffer) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.TrimSpace(string(w.text))
}
