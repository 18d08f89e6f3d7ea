package sshhost

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// within runs work inside a network namespace. The sockets that it opens stay there.
func within(namespace string, work func() error) error {
	file, err := os.Open(namespace)
	if err != nil {
		return err
	}
	defer file.Close()
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		err := unix.Setns(int(file.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			err = work()
		}
		done <- err
	}()
	return <-done
}
