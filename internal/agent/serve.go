package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/agent/limits"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/agent/sshd"
	"github.com/aloft-run/aloft/internal/agent/supervise"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

// serve is the agent proper. On SIGTERM it gives the node's jobs their notice,
// and goes on serving until they have ended.
func serve(ctx context.Context, dir nodedir.Dir) error {
	terminated, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	socket := os.NewFile(supervise.ListenerDescriptor, "listener")
	listener, err := net.FileListener(socket)
	if err != nil {
		return fmt.Errorf("taking over the listener: %w", err)
	}
	defer listener.Close()
	_ = socket.Close() // jobs must not inherit it

	limits.Raise()
	n, err := openNode(ctx, dir)
	if err != nil {
		return err
	}
	config, err := serverConfig(dir, n.identity)
	if err != nil {
		return err
	}
	go func() {
		for {
			transport, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				slog.Error("accepting a connection", "error", err)
				time.Sleep(100 * time.Millisecond)
				continue
			}
			go func() {
				n.serveConn(ctx, transport, config)
				n.releaseMemory()
			}()
		}
	}()
	if n.identity.Confined {
		go endWhenDeleted(terminated, dir)
	}
	go n.daemon.Run(terminated)
	<-terminated.Done()
	n.daemon.Stop(ctx)
	n.lifecycle.Drain(ctx)
	_ = n.shipper.Flush(ctx) // nobody is left to tell
	return nil
}

// endWhenDeleted ends a node on the user's own machine whose folder they have
// deleted, as nothing could find its processes after that.
func endWhenDeleted(ctx context.Context, dir nodedir.Dir) {
	supervisor := proctree.Identify(os.Getppid())
	for wake.After(ctx, 5*time.Second) == nil {
		if _, err := os.Stat(string(dir)); errors.Is(err, fs.ErrNotExist) && supervisor.PID > 1 {
			for _, process := range proctree.Descendants(supervisor) {
				process.Signal(syscall.SIGKILL)
			}
			supervisor.Signal(syscall.SIGTERM)
		}
	}
}

func serverConfig(dir nodedir.Dir, identity nodedir.Identity) (*ssh.ServerConfig, error) {
	host, err := identity.Keys.Host.Signer()
	if err != nil {
		return nil, err
	}
	config := &ssh.ServerConfig{
		ServerVersion: wire.Banner,
		PublicKeyCallback: func(_ ssh.ConnMetadata, offered ssh.PublicKey) (*ssh.Permissions, error) {
			// Read afresh, as a key can be enrolled while the agent runs.
			current, err := dir.Identity()
			if err != nil {
				return nil, err
			}
			allowed := append(current.Clients, current.Keys.Peer.Public()) //nolint:gocritic // current is a private copy
			if !slices.ContainsFunc(allowed, func(key wire.PublicKey) bool { return bytes.Equal(key, offered.Marshal()) }) {
				return nil, errors.New("not a key of this cluster")
			}
			return &ssh.Permissions{}, nil
		},
	}
	config.AddHostKey(host)
	return config, nil
}

func (n *node) serveConn(ctx context.Context, transport net.Conn, config *ssh.ServerConfig) {
	defer transport.Close()
	conn, channels, requests, err := wire.Accept(transport, config)
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	mux := n.calls()
	shells := &sshd.Server{Login: n.login, ScratchDir: string(n.dir), OpenTerminal: n.lifecycle.OpenTerminal, SSHProcMark: n.procs.SSHProcMark}
	shells.Attach(ctx, mux, conn, requests)
	mux.Serve(ctx, channels)
}
