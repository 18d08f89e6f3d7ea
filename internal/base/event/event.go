// Package event is how work below the command line reports progress: as typed
// values that the terminal draws and the store keeps.
package event

import (
	"fmt"
	"time"
)

// Kind says what an event reports.
type Kind string

// The kinds of event.
const (
	Started  Kind = "started"  // a step began
	Progress Kind = "progress" // what the running step is doing or waiting for
	Finished Kind = "finished" // the step succeeded
	Failed   Kind = "failed"   // the step failed
	Note     Kind = "note"
	Warning  Kind = "warning"
)

// Event is one report. Done and Total count bytes, when a transfer is under way.
type Event struct {
	Time  time.Time `json:"time"`
	Kind  Kind      `json:"kind"`
	Text  string    `json:"text"`
	Done  int64     `json:"done,omitempty"`
	Total int64     `json:"total,omitempty"`
}

// Sink receives events, possibly from several goroutines. A nil Sink drops them.
type Sink func(Event)

// Send stamps an event with the time and delivers it.
func (s Sink) Send(e Event) {
	if s == nil {
		return
	}
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	s(e)
}

// Step runs work as a named step.
func (s Sink) Step(name string, work func() error) error {
	s.Send(Event{Kind: Started, Text: name})
	if err := work(); err != nil {
		s.Send(Event{Kind: Failed, Text: name})
		return err
	}
	s.Send(Event{Kind: Finished, Text: name})
	return nil
}

// Progressf says what the running step is doing.
func (s Sink) Progressf(format string, args ...any) {
	s.Send(Event{Kind: Progress, Text: fmt.Sprintf(format, args...)})
}

// Transferred says how far the running step's transfer has come.
func (s Sink) Transferred(done, total int64) {
	s.Send(Event{Kind: Progress, Done: done, Total: total})
}

// Notef tells the user something worth knowing.
func (s Sink) Notef(format string, args ...any) {
	s.Send(Event{Kind: Note, Text: fmt.Sprintf(format, args...)})
}

// Warnf tells the user something that may need action.
func (s Sink) Warnf(format string, args ...any) {
	s.Send(Event{Kind: Warning, Text: fmt.Sprintf(format, args...)})
}
