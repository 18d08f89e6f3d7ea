package wire

import (
	"io"
	"sync/atomic"
)

// callStream remembers whether the agent's side ended, in which case the
// agent's reply explains a failure better than the caller's own error does.
type callStream struct {
	io.ReadWriter
	ended atomic.Bool
}

func (s *callStream) Read(p []byte) (int, error) { return s.note(s.ReadWriter.Read(p)) }

func (s *callStream) Write(p []byte) (int, error) { return s.note(s.ReadWriter.Write(p)) }

func (s *callStream) note(n int, err error) (int, error) {
	if err != nil {
		s.ended.Store(true)
	}
	return n, err
}

// CopyTo returns a stream user that copies all the agent sends to w.
func CopyTo(w io.Writer) func(io.ReadWriter) error {
	return func(stream io.ReadWriter) error {
		_, err := io.Copy(w, stream)
		return err
	}
}
