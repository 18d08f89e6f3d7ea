package vm

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/base/calllog"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
	"github.com/aloft-run/aloft/internal/wire"
)

// lingerFor keeps an unused login open for the next step of a launch.
const lingerFor = 5 * time.Second

var errHostKey = errors.New(
	"the host key is not the one that the machine had, so another may have its address; `aloft status -r` looks the address up again")

// signer derives a cluster's key. No two share one, so a key can be removed from an account with its cluster.
func (p *Provider) signer(ctx context.Context, ref provider.Ref) (ssh.Signer, error) {
	seed, err := p.env.LoginSeed(ctx)
	if err != nil {
		return nil, err
	}
	key, err := hkdf.Key(sha256.New, seed, nil, "login to "+ref.CloudName, len(seed))
	if err != nil {
		return nil, fmt.Errorf("deriving the cluster's key: %w", err)
	}
	return wire.PrivateKey(key).Signer()
}

func keyLine(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

// logins shares one connection to each machine, as a handshake costs more than all that a launch does through it.
type logins struct {
	mu   sync.Mutex
	open map[string]*login
}

type login struct {
	*ssh.Client
	hostKey string
	owner   *logins
	address string
	// users is guarded by the owner's lock.
	users int
	idle  *time.Timer
}

func addressOf(n provider.Node) string {
	return net.JoinHostPort(n.Login.Host, strconv.Itoa(n.Login.Port))
}

func (ls *logins) take(n provider.Node) *login {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.open[n.Instance]
	if l == nil || l.address != addressOf(n) || n.Login.Key != "" && n.Login.Key != l.hostKey {
		return nil
	}
	l.users++
	return l
}

func (ls *logins) add(n provider.Node, l *login) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.open == nil {
		ls.open = map[string]*login{}
	}
	ls.open[n.Instance] = l
	l.idle = time.AfterFunc(lingerFor, func() { ls.remove(n, l, false) })
}

// remove closes a login that is unused, or with force any.
func (ls *logins) remove(n provider.Node, l *login, force bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l.users > 0 && !force {
		return
	}
	if ls.open[n.Instance] == l {
		delete(ls.open, n.Instance)
	}
	_ = l.Close()
}

// forget makes the next use of a node log in afresh.
func (ls *logins) forget(n provider.Node) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	delete(ls.open, n.Instance)
}

func (l *login) release() {
	l.owner.mu.Lock()
	defer l.owner.mu.Unlock()
	l.users--
	l.idle.Reset(lingerFor)
}

// login returns a connection to a node's sshd, which the caller must release.
func (p *Provider) login(ctx context.Context, ref provider.Ref, n provider.Node) (*login, error) {
	if l := p.logins.take(n); l != nil {
		return l, nil
	}
	tunnel, err := p.tunnel(ref, n)
	if err != nil {
		return nil, err
	}
	end := calllog.Begin(ctx, "ssh %s: logging in as %s", addressOf(n), n.Login.User)
	l, err := p.connect(ctx, ref, n, tunnel)
	end(err)
	if err != nil && tunnel != nil {
		return nil, tunnel.Explain(err)
	}
	return l, err
}

func (p *Provider) connect(ctx context.Context, ref provider.Ref, n provider.Node, tunnel *Tunnel) (*login, error) {
	signer, err := p.signer(ctx, ref)
	if err != nil {
		return nil, err
	}
	timeout := sshnode.ConnectTimeout(p.env)
	if tunnel != nil {
		timeout = max(timeout, tunnelTimeout)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%s did not answer within %s", addressOf(n), timeout))
	defer cancel()
	transport, err := p.transport(ctx, ref, n.Login, tunnel)
	if err != nil {
		return nil, err
	}
	abort := context.AfterFunc(ctx, func() { _ = transport.Close() })
	l, watched := &login{owner: &p.logins, address: addressOf(n), users: 1}, wire.Watch(transport)
	var checking sync.Mutex // keys are exchanged again after each gigabyte
	pinned := n.Login.Key
	conn, channels, requests, err := ssh.NewClientConn(watched, l.address, &ssh.ClientConfig{
		User: n.Login.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)},
		HostKeyAlgorithms: []string{ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256},
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			checking.Lock()
			defer checking.Unlock()
			if pinned == "" {
				pinned = keyLine(key)
			} else if pinned != keyLine(key) {
				return errHostKey
			}
			return nil
		},
	})
	if !abort() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = transport.Close()
		return nil, fmt.Errorf("logging in as %s: %w", n.Login.User, err)
	}
	l.Client, l.hostKey = ssh.NewClient(conn, channels, requests), pinned
	p.logins.add(n, l)
	go func() {
		watched.KeepAlive(conn)
		p.logins.remove(n, l, true)
	}()
	return l, nil
}

func (p *Provider) shell(ref provider.Ref, n provider.Node) remote.Shell {
	return func(ctx context.Context, script string, stdin io.Reader, stdout, stderr io.Writer) (err error) {
		end := calllog.Begin(ctx, "ssh %s: %s", addressOf(n), calllog.Gist(script))
		defer func() { end(err) }()
		l, err := p.login(ctx, ref, n)
		if err != nil {
			return err
		}
		defer l.release()
		return remote.RunSession(ctx, l.Client, script, stdin, stdout, stderr)
	}
}
