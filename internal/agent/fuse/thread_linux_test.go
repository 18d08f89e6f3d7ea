package fuse

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheMainThreadNeverEntersAContainer(t *testing.T) {
	for range 500 {
		if err := onDisposableThread(func() error {
			if unix.Gettid() == os.Getpid() {
				return errors.New("the work ran on the main thread")
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
	}
}
