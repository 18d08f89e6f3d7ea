package sshhost

import (
	"context"
	"net"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// dialIn connects from inside a network namespace.
func dialIn(ctx context.Context, namespace, address string) (conn net.Conn, err error) {
	file, err := os.Open(namespace)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if err = unix.Setns(int(file.Fd()), unix.CLONE_NEWNET); err == nil {
			dialer := net.Dialer{Timeout: time.Second}
			conn, err = dialer.DialContext(ctx, "tcp", address)
		}
	}()
	<-done
	return conn, err
}
