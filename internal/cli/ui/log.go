package ui

import "io"

// Log returns the stream as a writer for a job's output. On a terminal, what follows a carriage
// return replaces the whole line, as a short progress bar would otherwise leave the end of the line's prefix.
func (s *Stream) Log() io.Writer {
	if s.terminal == nil {
		return s.Writer
	}
	return &redrawer{out: s.Writer}
}

type redrawer struct {
	out         io.Writer
	afterReturn bool
	scratch     []byte
}

func (r *redrawer) Write(p []byte) (int, error) {
	r.scratch = r.scratch[:0]
	for _, b := range p {
		if r.afterReturn && b != '\r' && b != '\n' {
			r.scratch = append(r.scratch, eraseLine...)
		}
		r.scratch, r.afterReturn = append(r.scratch, b), b == '\r'
	}
	if _, err := r.out.Write(r.scratch); err != nil {
		return 0, err
	}
	return len(p), nil
}
