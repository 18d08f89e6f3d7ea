// Package duplex joins two byte streams.
package duplex

import (
	"context"
	"io"
	"sync"
)

// Join copies in both directions until both have ended, or ctx has, and closes
// both streams. The end of one direction is passed on and leaves the other
// open, so a reply that follows a half-close is not lost.
func Join(ctx context.Context, a, b io.ReadWriteCloser) {
	closeBoth := sync.OnceFunc(func() { _, _ = a.Close(), b.Close() })
	defer closeBoth()
	defer context.AfterFunc(ctx, closeBoth)()

	pass := func(to, from io.ReadWriteCloser) {
		_, _ = io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
			_ = to.Close()
		}
	}
	var copies sync.WaitGroup
	copies.Go(func() { pass(a, b) })
	pass(b, a)
	copies.Wait()
}
