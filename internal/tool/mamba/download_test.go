package mamba

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestASlowDownloadGoesOnAndAStalledOneEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mirror, conn := net.Pipe()
		defer mirror.Close()
		go func() {
			for range 5 {
				time.Sleep(stallTimeout - time.Second)
				_, _ = mirror.Write([]byte("x")) // the reader counts what arrives
			}
		}()
		if got, err := io.ReadAll(stallConn{conn}); len(got) != 5 || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got %q and then %v", got, err)
		}
	})
}
