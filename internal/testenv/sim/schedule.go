package sim

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
)

// Schedule is one run of a simulation: its source of chance, its trace, and the promises that it has seen broken.
type Schedule struct {
	// T belongs to the schedule's synctest bubble.
	T    *testing.T
	Seed int

	runner *runner
	dir    string

	mu       sync.Mutex
	source   *rand.PCG
	trace    hash.Hash
	breaches []string
}

func newSchedule(seed int, r *runner) *Schedule {
	return &Schedule{Seed: seed, runner: r, source: rand.NewPCG(uint64(seed), 0), trace: sha256.New()}
}

// Uint64 implements rand.Source. The hash of the trace covers when each number was drawn.
func (s *Schedule) Uint64() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if *hashes {
		fmt.Fprintln(s.trace, time.Now().UnixNano())
	}
	return s.source.Uint64()
}

// IntN returns a number from 0 to n-1.
func (s *Schedule) IntN(n int) int { return rand.New(s).IntN(n) }

// UpTo is never zero, which keeps the goroutines of a schedule from acting at the same instant.
func (s *Schedule) UpTo(d time.Duration) time.Duration { return time.Duration(1 + s.IntN(int(d))) }

// IsTraced reports whether Note does anything. Only a run that shows or compares traces pays for them.
func (s *Schedule) IsTraced() bool { return s != nil && (*hashes || *traces) }

// Note adds an event to the trace, with its values as JSON.
func (s *Schedule) Note(what string, values ...any) {
	if !s.IsTraced() {
		return
	}
	line := fmt.Appendf(nil, "%s %s", time.Now().UTC().Format("15:04:05.000000000"), what)
	for _, value := range values {
		if err, isError := value.(error); isError {
			value = err.Error()
		}
		text, _ := json.Marshal(value) // a function has no text
		line = fmt.Appendf(line, " %s", text)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trace.Write(line)
	if *traces {
		fmt.Printf("%s\n", line)
	}
}

// Breachf reports a broken promise.
func (s *Schedule) Breachf(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	s.Note("BREACH", text)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.breaches = append(s.breaches, text)
}

// Count adds to how often the schedules have reached a case.
func (s *Schedule) Count(name string, times int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runner.counts[name] += times
}
