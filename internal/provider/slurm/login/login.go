package login

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/calllog"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// linger is how long a gate that nothing uses is kept.
	linger = 2 * time.Minute
	// callTimeout outlasts the retries of Slurm's own commands.
	callTimeout = 2 * time.Minute
	// A login that has failed is not tried again for this long.
	pauseAfterFailure = time.Second
	pauseAfterRefusal = 30 * time.Second
)

// Account is a user of a cluster.
type Account struct {
	Cluster string
	// Person, if set, is whom the login becomes through sudo.
	Person string
}

// Link is an account's one connection, which all operations share. It is made when it is needed, and again when it has been lost.
type Link struct {
	account Account
	// turn is held while the connection is made.
	turn    chan struct{}
	failure error
	retryAt time.Time

	mu    sync.Mutex
	conn  *wire.Conn
	users int
	idle  *time.Timer
}

// NewLink touches neither disk nor network.
func NewLink(account Account) *Link {
	l := &Link{account: account, turn: make(chan struct{}, 1)}
	l.idle = time.AfterFunc(linger, l.dropIfIdle)
	return l
}

func (l *Link) dropIfIdle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users == 0 && l.conn != nil {
		_ = l.conn.Close()
		l.conn = nil
	}
}

// use returns the connection, which stays open until release is called.
func (l *Link) use(ctx context.Context, env provider.Env) (conn *wire.Conn, release func(), err error) {
	if err := wake.Acquire(ctx, l.turn); err != nil {
		return nil, nil, err
	}
	defer func() { <-l.turn }()
	l.mu.Lock()
	conn = l.conn
	l.users++
	l.mu.Unlock()
	release = sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.users--
		l.idle.Reset(linger)
	})
	if conn == nil || conn.Broken() {
		if conn, err = l.connect(ctx, env); err != nil {
			release()
			return nil, nil, err
		}
	}
	return conn, release, nil
}

// connect needs the turn.
func (l *Link) connect(ctx context.Context, env provider.Env) (*wire.Conn, error) {
	if time.Now().Before(l.retryAt) {
		return nil, l.failure
	}
	conn, err := l.account.openGate(ctx, env)
	if _, refused := errors.AsType[refusedError](err); refused {
		l.failure, l.retryAt = err, time.Now().Add(pauseAfterRefusal)
	} else if err != nil && ctx.Err() == nil {
		l.failure, l.retryAt = err, time.Now().Add(pauseAfterFailure)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conn = conn
	return conn, err
}

// Host is a Link in the hands of one operation.
type Host struct {
	Link *Link
	Env  provider.Env
}

// Shell is the remote.Shell of the login host. A script whose caller leaves only finds that its input has ended.
func (h Host) Shell(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) (err error) {
	conn, release, err := h.Link.use(ctx, h.Env)
	if err != nil {
		return err
	}
	defer release()
	end := calllog.Begin(ctx, "on the login host of %s: %s", h.Link.account.Cluster, calllog.Gist(script))
	defer func() { end(err) }()
	return remote.RunSession(ctx, conn.Client, script, stdin, stdout, stderr)
}

// limitedBuffer has room for the description of a hundred thousand nodes.
type limitedBuffer struct{ text bytes.Buffer }

func (b *limitedBuffer) Write(p []byte) (int, error) {
	const limit = 128 << 20
	if b.text.Len()+len(p) > limit {
		return 0, fmt.Errorf("the login host printed more than %d MiB", limit>>20)
	}
	return b.text.Write(p)
}

// LogIn makes the connection if there is none. Logging in has time limits of its own, which allow for a user's answers.
func (h Host) LogIn(ctx context.Context) error {
	_, release, err := h.Link.use(ctx, h.Env)
	if err == nil {
		release()
	}
	return err
}

// Run runs a script that is soon over, and returns its output.
func (h Host) Run(ctx context.Context, script string, input []byte) (string, error) {
	if err := h.LogIn(ctx); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, fmt.Errorf("the login host did not answer within %s", callTimeout))
	defer cancel()
	var stdout, stderr limitedBuffer
	switch err := h.Shell(ctx, script, bytes.NewReader(input), &stdout, &stderr); {
	case err == nil:
		return stdout.text.String(), nil
	case ctx.Err() == nil && stderr.text.Len() > 0:
		return "", errors.New(strings.ReplaceAll(strings.TrimSpace(stderr.text.String()), "\n", "; "))
	default:
		return "", err
	}
}

// ReadFolder returns the files of a folder by name, or nil if there is no such folder.
func (h Host) ReadFolder(ctx context.Context, path string) (map[string][]byte, error) {
	conn, release, err := h.Link.use(ctx, h.Env)
	if err != nil {
		return nil, err
	}
	defer release()
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, fmt.Errorf("%s could not be read within %s", path, callTimeout))
	defer cancel()
	files, err := wire.ReadFolder.Call(ctx, conn, path)
	if errors.Is(err, wire.ErrInterrupted) {
		err = errors.New("the connection to the login host was lost")
	}
	return files, err
}

// Dial connects from the login host to an address on the cluster's network.
func (h Host) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, release, err := h.Link.use(ctx, h.Env)
	if err != nil {
		return nil, err
	}
	stream, err := conn.DialContext(ctx, "tcp", address)
	if err != nil {
		release()
		return nil, err
	}
	return releasingConn{stream, release}, nil
}

type releasingConn struct {
	net.Conn
	release func()
}

func (c releasingConn) Close() error {
	defer c.release()
	return c.Conn.Close()
}
