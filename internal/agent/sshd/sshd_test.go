package sshd_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/shell"
	"github.com/aloft-run/aloft/internal/agent/sshd"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/wire"
)

// client is connected to a server of its own.
type client struct {
	*ssh.Client
	home      string
	terminals atomic.Int32
	t         *testing.T
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func connect(t *testing.T) *client {
	t.Parallel()
	c, dir := &client{home: must(filepath.EvalSymlinks(t.TempDir())), t: t}, t.TempDir()
	server := &sshd.Server{
		Login: shell.NewLogin(c.home, nodedir.Dir(dir)), ScratchDir: dir,
		SSHProcMark: func(step string) string { return "MARK=" + step },
		OpenTerminal: func(string) func() {
			c.terminals.Add(1)
			return func() { c.terminals.Add(-1) }
		},
	}
	server.Login.Env["CUDA_VISIBLE_DEVICES"] = "3"
	key, config := must(wire.NewKey().Signer()), &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(key)
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() {
		transport := must(listener.Accept())
		_ = transport.SetDeadline(time.Now().Add(2 * time.Minute)) // it bounds every wait of the test
		if conn, channels, requests, err := ssh.NewServerConn(transport, config); err == nil {
			mux := wire.Mux{}
			server.Attach(t.Context(), mux, conn, requests)
			mux.Serve(t.Context(), channels)
		}
	}()
	c.Client = must(ssh.Dial("tcp", listener.Addr().String(), &ssh.ClientConfig{HostKeyCallback: ssh.FixedHostKey(key.PublicKey())}))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// start runs a command whose input stays open, and returns the first line that it prints.
func (c *client) start(session *ssh.Session, command string) (line string, input io.Writer, rest *bufio.Reader) {
	input, rest = must(session.StdinPipe()), bufio.NewReader(must(session.StdoutPipe()))
	if err := session.Start(command); err != nil {
		c.t.Fatal(err)
	}
	return strings.TrimSpace(must(rest.ReadString('\n'))), input, rest
}

func (c *client) awaitTerminals(want int32) {
	c.t.Helper()
	testenv.Eventually(c.t, time.Minute, func() error {
		if got := c.terminals.Load(); got != want {
			return fmt.Errorf("%d terminals count as open, want %d", got, want)
		}
		return nil
	})
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		return exit.ExitStatus()
	}
	return -1
}

func TestACommandGetsItsStreamsVariablesAndExitCode(t *testing.T) {
	c := connect(t)
	session := must(c.NewSession())
	var stdout, stderr bytes.Buffer
	session.Stdin, session.Stdout, session.Stderr = strings.NewReader("a\r\nb"), &stdout, &stderr
	if session.Setenv("A=B", "C") == nil || session.Setenv(wire.StepVariable, "7-run") != nil {
		t.Error("only a variable with a valid name should be taken")
	}
	err := session.Run(`echo "$PWD $MARK ${CUDA_VISIBLE_DEVICES-unset}"; cat; echo oops >&2; exit 7`)
	if want := c.home + " 7-run unset\na\r\nb"; stdout.String() != want || stderr.String() != "oops\n" || exitCode(err) != 7 {
		t.Errorf("got %q, %q and %v", &stdout, &stderr, err)
	}
}

func TestASignalReachesACommandThatCountsAsNoTerminal(t *testing.T) {
	c := connect(t)
	session := must(c.NewSession())
	c.start(session, "echo ready; exec sleep 600")
	c.awaitTerminals(0)
	if err := errors.Join(session.Signal(ssh.SIGTERM), session.Wait()); exitCode(err) != 143 {
		t.Errorf("got %v, want code 143", err)
	}
}

func TestATerminalHasTheClientsSizeAndModes(t *testing.T) {
	c := connect(t)
	session := must(c.NewSession())
	if err := session.RequestPty("vt220", 31, 101, ssh.TerminalModes{ssh.ECHO: 0}); err != nil {
		t.Fatal(err)
	}
	const script = `echo $TERM $(stty size); read typed; until [ "$(stty size)" = "42 120" ]; do sleep 0.05; done; echo resized; exit 5`
	first, input, rest := c.start(session, script)
	c.awaitTerminals(1)
	must(io.WriteString(input, "not echoed\n"))
	err := errors.Join(session.WindowChange(42, 120), session.Wait())
	if last := string(must(io.ReadAll(rest))); first != "vt220 31 101" || last != "resized\r\n" || exitCode(err) != 5 {
		t.Errorf("got %q, %q and %v", first, last, err)
	}
	c.awaitTerminals(0)
}

func TestAnEditorCountsAsATerminalUntilItDisconnects(t *testing.T) {
	testenv.NeedPrograms(t, "script")
	for name, command := range map[string]string{
		"a shell that is fed a script":   "bash",
		"a server that opens a terminal": "script -qc cat /dev/null",
	} {
		t.Run(name, func(t *testing.T) {
			c := connect(t)
			session := must(c.NewSession())
			must(session.StdinPipe())
			if err := session.Start(command); err != nil {
				t.Fatal(err)
			}
			c.awaitTerminals(1)
			_ = c.Close()
			c.awaitTerminals(0)
		})
	}
}

func TestSFTPStartsInTheHome(t *testing.T) {
	c := connect(t)
	file := must(must(sftp.NewClient(c.Client)).Create("notes"))
	must(io.WriteString(file, "a\r\nb\n"))
	if err := file.Close(); err != nil || string(must(os.ReadFile(filepath.Join(c.home, "notes")))) != "a\r\nb\n" {
		t.Errorf("the file did not arrive as it was sent: %v", err)
	}
	if must(c.NewSession()).RequestSubsystem("other") == nil {
		t.Error("an unknown subsystem was accepted")
	}
}

// The test forwards a connection to the node and back. Its answer follows the end of the input, so a lost half-close shows.
func TestForwardsPassOnAHalfCloseAndEndWithTheConnection(t *testing.T) {
	c := connect(t)
	sockets := must(os.MkdirTemp("", "sshd")) //nolint:usetesting // a socket's path must be short
	defer os.RemoveAll(sockets)
	socket := filepath.Join(sockets, "socket")
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": socket} {
		listener := must(c.Listen(network, address))
		go func() {
			conn := must(listener.Accept())
			_, _ = conn.Write(bytes.ToUpper(must(io.ReadAll(conn))))
			_ = conn.Close()
		}()
		conn := must(c.Dial(network, listener.Addr().String()))
		must(io.WriteString(conn, "hello"))
		_ = conn.(interface{ CloseWrite() error }).CloseWrite()
		if answer := must(io.ReadAll(conn)); string(answer) != "HELLO" {
			t.Errorf("over %s, the answer is %q", network, answer)
		}
	}
	if mode := must(os.Stat(socket)).Mode().Perm(); mode != 0o600 {
		t.Errorf("the socket has the mode %o, want 600", mode)
	}
	_ = c.Close()
	testenv.Eventually(t, time.Minute, func() error {
		if _, err := os.Stat(socket); err == nil {
			return errors.New("the socket outlives the connection")
		}
		return nil
	})
}
