package sshd

import (
	"context"
	"io"
	"net"
	"os"
	"strconv"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/aloft-run/aloft/internal/base/duplex"
)

const (
	dialTimeout = 15 * time.Second
	// lingerTime is how long data that a closed channel still holds has to reach its socket.
	lingerTime = 30 * time.Second
)

// endpoints is the payload of the channels that carry TCP (RFC 4254, section 7).
type endpoints struct {
	Host       string
	Port       uint32
	OriginHost string
	OriginPort uint32
}

func hostPort(host string, port uint32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// ServeTCP serves -L and -D.
func ServeTCP(ctx context.Context, offered ssh.NewChannel) {
	var to endpoints
	if err := ssh.Unmarshal(offered.ExtraData(), &to); err != nil {
		_ = offered.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	connectChannel(ctx, offered, "tcp", hostPort(to.Host, to.Port))
}

func (c *connection) serveUnix(ctx context.Context, offered ssh.NewChannel) {
	var to struct {
		Path     string
		Reserved []byte `ssh:"rest"`
	}
	if err := ssh.Unmarshal(offered.ExtraData(), &to); err != nil {
		_ = offered.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	connectChannel(ctx, offered, "unix", to.Path)
}

func connectChannel(ctx context.Context, offered ssh.NewChannel, network, address string) {
	dialer := net.Dialer{Timeout: dialTimeout}
	socket, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		_ = offered.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	channel, requests, err := offered.Accept()
	if err != nil {
		_ = socket.Close()
		return
	}
	join(ctx, channel, requests, socket)
}

// join carries a channel to a socket, and gives up on the socket some time after the channel has closed.
func join(ctx context.Context, channel ssh.Channel, requests <-chan *ssh.Request, socket net.Conn) {
	go func() {
		ssh.DiscardRequests(requests)
		_ = socket.SetDeadline(time.Now().Add(lingerTime))
	}()
	duplex.Join(context.WithoutCancel(ctx), channel, socket)
}

// serveRequest serves the global requests of -R.
func (c *connection) serveRequest(ctx context.Context, req *ssh.Request) (ok bool, answer []byte) {
	var tcp struct {
		Host string
		Port uint32
	}
	var unix struct{ Path string }
	switch {
	case req.Type == "tcpip-forward" && ssh.Unmarshal(req.Payload, &tcp) == nil:
		return c.listenTCP(ctx, tcp.Host, tcp.Port)
	case req.Type == "cancel-tcpip-forward" && ssh.Unmarshal(req.Payload, &tcp) == nil:
		return c.closeListener(hostPort(tcp.Host, tcp.Port)), nil
	case req.Type == "streamlocal-forward@openssh.com" && ssh.Unmarshal(req.Payload, &unix) == nil:
		return c.listenUnix(ctx, unix.Path), nil
	case req.Type == "cancel-streamlocal-forward@openssh.com" && ssh.Unmarshal(req.Payload, &unix) == nil:
		return c.closeListener(unix.Path), nil
	}
	return false, nil
}

func (c *connection) listenTCP(ctx context.Context, host string, port uint32) (ok bool, answer []byte) {
	bind := host
	switch host {
	case "*":
		bind = ""
	case "localhost": // an image may have no hosts file
		bind = "127.0.0.1"
	}
	var config net.ListenConfig
	listener, err := config.Listen(ctx, "tcp", hostPort(bind, port))
	if err != nil {
		return false, nil
	}
	if port == 0 {
		port = uint32(listener.Addr().(*net.TCPAddr).Port)
		answer = ssh.Marshal(struct{ Port uint32 }{port})
	}
	c.keep(hostPort(host, port), listener)
	go c.forward(ctx, listener, "forwarded-tcpip", func(socket net.Conn) []byte {
		origin := socket.RemoteAddr().(*net.TCPAddr)
		return ssh.Marshal(endpoints{host, port, origin.IP.String(), uint32(origin.Port)})
	})
	return true, answer
}

func (c *connection) listenUnix(ctx context.Context, path string) bool {
	var config net.ListenConfig
	listener, err := config.Listen(ctx, "unix", path)
	if err != nil {
		return false
	}
	if os.Chmod(path, 0o600) != nil {
		_ = listener.Close()
		return false
	}
	c.keep(path, listener)
	go c.forward(ctx, listener, "forwarded-streamlocal@openssh.com", func(net.Conn) []byte {
		return ssh.Marshal(struct{ Path, Reserved string }{Path: path})
	})
	return true
}

// forward gives the client a channel for each connection to a listener, until that is closed.
func (c *connection) forward(ctx context.Context, listener net.Listener, channelType string, describe func(net.Conn) []byte) {
	for {
		socket, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			channel, requests, err := c.conn.OpenChannel(channelType, describe(socket))
			if err != nil {
				_ = socket.Close()
				return
			}
			join(ctx, channel, requests, socket)
		}()
	}
}

func (c *connection) keep(address string, listener io.Closer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners[address] = listener
}

func (c *connection) closeListener(address string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	listener, ok := c.listeners[address]
	delete(c.listeners, address)
	return ok && listener.Close() == nil
}

func (c *connection) closeListeners() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, listener := range c.listeners {
		_ = listener.Close()
	}
}
