package joblog

import (
	"bytes"
	"sync"
	"time"
)

const (
	// holdFor is how long the start of a line waits for its end, so that lines
	// from different nodes do not cut into each other, yet a progress bar moves.
	holdFor = 100 * time.Millisecond
	maxHeld = 64 << 10
)

// Source writes one node's output into the log, with a prefix on each line.
type Source struct {
	log    *Log
	id     int
	prefix string

	mu     sync.Mutex
	offset int64
	held   []byte
	timer  *time.Timer
}

// Source returns the writer for a source. What is written to it must start at Offset(id).
func (l *Log) Source(id int, prefix string) *Source {
	return &Source{log: l, id: id, prefix: prefix, offset: l.Offset(id)}
}

// Write never fails.
func (s *Source) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, p...)
	whole := bytes.LastIndexByte(s.held, '\n') + 1
	if len(s.held)-whole >= maxHeld {
		whole = len(s.held)
	}
	s.release(whole)
	if len(s.held) > 0 && s.timer == nil {
		s.timer = time.AfterFunc(holdFor, s.Flush)
	}
	return len(p), nil
}

// Flush passes on an unfinished line.
func (s *Source) Flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release(len(s.held))
}

func (s *Source) release(n int) {
	if n == 0 {
		return
	}
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
	s.offset += int64(n)
	s.log.append(s.id, s.prefix, s.held[:n], s.offset)
	s.held = s.held[:copy(s.held, s.held[n:])]
}
