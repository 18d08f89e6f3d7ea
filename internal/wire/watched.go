package wire

import (
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

// Watched is a transport that notices when its other end falls silent.
type Watched struct {
	net.Conn
	writes batcher
	heard  atomic.Bool
	// unbrokenUntil is in Unix seconds.
	unbrokenUntil atomic.Int64
}

// Watch wraps a transport for KeepAlive.
func Watch(transport net.Conn) *Watched {
	return &Watched{Conn: transport, writes: batcher{out: transport}}
}

func (w *Watched) Write(p []byte) (int, error) { return w.writes.Write(p) }

func (w *Watched) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	if n > 0 {
		w.heard.Store(true)
		// What a process reads after it was suspended may be old.
		if now, last := time.Now().Unix(), w.unbrokenUntil.Load(); last == 0 || time.Duration(now-last)*time.Second <= maxSilentPings*pingEvery {
			w.unbrokenUntil.Store(now)
		}
	}
	return n, err
}

// KeepAlive returns when conn ends, and ends it if the other side is gone. Any
// byte counts as a sign of life, as a ping's reply can queue behind bulk data.
func (w *Watched) KeepAlive(conn ssh.Conn) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = conn.Wait()
	}()
	w.keepAlive(conn, ended, nil, nil)
}

// keepAlive also refuses the channels and requests that it is given, and returns when they end.
func (w *Watched) keepAlive(conn ssh.Conn, ended <-chan struct{}, channels <-chan ssh.NewChannel, requests <-chan *ssh.Request) {
	ticker := time.NewTicker(pingEvery)
	defer ticker.Stop()
	for silent := 0; ; {
		select {
		case <-ended:
			return
		case channel, open := <-channels:
			if !open {
				return
			}
			go func() { _ = channel.Reject(ssh.Prohibited, "this connection takes no channels") }()
			continue
		case request, open := <-requests:
			if !open {
				return
			}
			go func() { _ = request.Reply(false, nil) }()
			continue
		case <-ticker.C:
		}
		if w.heard.Swap(false) {
			silent = 0
		} else if silent++; silent >= maxSilentPings {
			_ = conn.Close()
		}
		go func() { _, _, _ = conn.SendRequest("keepalive@openssh.com", true, nil) }()
	}
}

// Accept does the server's half of the handshake, and keeps the connection alive. The caller closes the transport.
func Accept(transport net.Conn, config *ssh.ServerConfig) (*ssh.ServerConn, <-chan ssh.NewChannel, <-chan *ssh.Request, error) {
	_ = transport.SetDeadline(time.Now().Add(HandshakeTimeout))
	watched := Watch(transport)
	conn, channels, requests, err := ssh.NewServerConn(watched, config)
	if err == nil {
		_ = transport.SetDeadline(time.Time{})
		go watched.KeepAlive(conn)
	}
	return conn, channels, requests, err
}
