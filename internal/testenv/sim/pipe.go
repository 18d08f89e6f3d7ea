package sim

import (
	"bytes"
	"net"
	"sync"
	"time"
)

// pipe is net.Pipe with buffers. SSH holds a mutex while it writes, and time stands still in a bubble while anyone waits for a mutex.
func pipe() (near, far net.Conn) {
	shared := &pipeState{changed: sync.NewCond(&sync.Mutex{})}
	there, back := &bytes.Buffer{}, &bytes.Buffer{}
	return pipeEnd{shared, back, there}, pipeEnd{shared, there, back}
}

type pipeState struct {
	changed  *sync.Cond
	isClosed bool
}

type pipeEnd struct {
	*pipeState
	in, out *bytes.Buffer
}

func (e pipeEnd) Read(p []byte) (int, error) {
	e.changed.L.Lock()
	defer e.changed.L.Unlock()
	for e.in.Len() == 0 && !e.isClosed {
		e.changed.Wait()
	}
	return e.in.Read(p)
}

func (e pipeEnd) Write(p []byte) (int, error) {
	e.changed.L.Lock()
	defer e.changed.L.Unlock()
	if e.isClosed {
		return 0, net.ErrClosed
	}
	e.changed.Broadcast()
	return e.out.Write(p)
}

func (e pipeEnd) Close() error {
	e.changed.L.Lock()
	defer e.changed.L.Unlock()
	e.isClosed = true
	e.changed.Broadcast()
	return nil
}

func (pipeEnd) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (pipeEnd) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (pipeEnd) SetDeadline(time.Time) error      { return nil }
func (pipeEnd) SetReadDeadline(time.Time) error  { return nil }
func (pipeEnd) SetWriteDeadline(time.Time) error { return nil }
