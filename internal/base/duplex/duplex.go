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

// copyBuffer holds several packets of an SSH connection. io.Copy's own is just too small for one.
const copyBuffer = 256 << 10

// Copy is io.Copy for a stream that carries a connection. It never lets Go
// splice, which spins while a blocking pipe, such as a standard output, is full.
func Copy(to io.Writer, from io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, copyBuffer))
	return err
}
