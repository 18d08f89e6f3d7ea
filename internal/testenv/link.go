package testenv

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"time"
)

// Wire is one direction of a link, which its connections share. The zero value has no limit.
type Wire struct {
	BitsPerSecond int

	mu    sync.Mutex
	bytes int
	// free is when all that it has been given will have left.
	free time.Time
}

// Bytes returns how many it has carried.
func (w *Wire) Bytes() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.bytes
}

// send returns when the last of some bytes leaves.
func (w *Wire) send(bytes int) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bytes += bytes
	if w.free.Before(time.Now()) {
		w.free = time.Now()
	}
	if w.BitsPerSecond > 0 {
		w.free = w.free.Add(time.Duration(bytes) * 8 * time.Second / time.Duration(w.BitsPerSecond))
	}
	return w.free
}

type counter struct{ *Wire }

func (c counter) Write(p []byte) (int, error) {
	c.send(len(p))
	return len(p), nil
}

// Pass copies over a wire, and holds each piece back for the delay while it reads on.
func Pass(to io.Writer, from io.Reader, delay time.Duration, wire *Wire) {
	// A connection may queue this much of the wire's time, as at a router, before the others get their turn.
	const queue = 10 * time.Millisecond
	type piece struct {
		data []byte
		due  time.Time
	}
	buffer, pieces := make([]byte, 64<<10), make(chan piece, 1024)
	if wire.BitsPerSecond > 0 {
		buffer = buffer[:4<<10]
	} else if delay == 0 {
		_, _ = io.Copy(io.MultiWriter(to, counter{wire}), from)
		return
	}
	go func() {
		defer close(pieces)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			left := wire.send(n)
			pieces <- piece{append([]byte(nil), buffer[:n]...), left.Add(delay)}
			time.Sleep(time.Until(left) - queue)
		}
	}()
	for p := range pieces {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data) // the other direction notices a broken connection
	}
}

// Link is the way from a user to the API server.
type Link struct {
	// Delay is that of a round trip.
	Delay    time.Duration
	Up, Down Wire
}

// Behind puts a link, on loopback, between a user and the API server.
func (c *Cluster) Behind(link *Link, u *User) {
	c.t.Helper()
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = listener.Close() })
	server := c.Kubectl("config", "view", "-o", "jsonpath={.clusters[0].cluster.server}")
	Need(c.t, strings.HasPrefix(server, "https://127.0.0.1:"), "this test needs an API server on loopback, such as the lab's")
	config := strings.Replace(c.Kubectl("config", "view", "--raw"), server, "https://"+listener.Addr().String(), 1)
	u.Vars["KUBECONFIG"] = u.Write("~/behind.yaml", config)
	// Cleanups run backwards, and the user's own comes after the link has gone.
	c.t.Cleanup(func() { u.Run("down", "-ay") })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go link.carry(near, strings.TrimPrefix(server, "https://"))
		}
	}()
}

func (l *Link) carry(near net.Conn, server string) {
	defer near.Close()
	time.Sleep(l.Delay) // TCP's own handshake
	far, err := new(net.Dialer).DialContext(context.Background(), "tcp", server)
	if err != nil {
		return
	}
	go func() {
		Pass(far, near, l.Delay/2, &l.Up)
		_ = far.Close()
	}()
	Pass(near, far, l.Delay/2, &l.Down)
}
