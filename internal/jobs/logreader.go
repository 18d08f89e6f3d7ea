package jobs

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// Reader shows the kept logs of jobs. Any process that has the store can use one.
type Reader struct {
	Store   *store.Store
	Signals *Signals
}

// Position is a place in the logs of a job's tasks.
type Position struct {
	Task int `json:"task"`
	// Attempt is a store.JobAttempt.Number. The zero value is the start of the task.
	Attempt int   `json:"attempt,omitempty"`
	Offset  int64 `json:"offset,omitempty"`
}

// Tail returns the position at which the last lines start, in the logs of the tasks from first to last. 0 lines means all.
func (r Reader) Tail(ctx context.Context, job *store.ManagedJob, first, last, lines int) (Position, error) {
	if lines <= 0 {
		return Position{Task: first}, nil
	}
	for task := last; task >= first; task-- {
		for _, a := range slices.Backward(job.Tasks[task].Attempts) {
			for before := int64(math.MaxInt64); ; {
				chunks, err := r.Store.LogBefore(ctx, store.LogID{Job: job.ID, Epoch: a.Epoch}, before)
				if err != nil {
					return Position{}, err
				} else if len(chunks) == 0 {
					break
				}
				for _, chunk := range chunks {
					// Chunks may overlap, and a line must count only once.
					data := chunk.Data[:max(0, min(int64(len(chunk.Data)), before-chunk.Offset))]
					for before = min(before, chunk.Offset); ; lines-- {
						at := bytes.LastIndexByte(data, '\n')
						if at < 0 {
							break
						} else if lines == 0 {
							return Position{task, a.Number, chunk.Offset + int64(at) + 1}, nil
						}
						data = data[:at]
					}
				}
			}
		}
	}
	return Position{Task: first}, nil
}

// Copy writes the logs from a position to the end of the task last, with a line at each
// recovery, and returns the job as it then is. The same position always gives the same bytes.
func (r Reader) Copy(
	ctx context.Context, id int, at Position, last int, follow bool, w io.Writer, events event.Sink,
) (*store.ManagedJob, error) {
	told := newStatusNotes(events)
	for {
		changed := r.Signals.Changed(id).Next()
		// Read before the log, which is complete by the time that the record says an attempt has ended.
		job, err := r.Store.Job(ctx, id)
		if err != nil {
			return nil, err
		}
		for ; at.Task <= last; at = (Position{Task: at.Task + 1}) {
			state := &job.Tasks[at.Task]
			if err := r.copyTask(ctx, id, state, &at, w); err != nil {
				return nil, err
			}
			told.tell(state)
			if follow && !state.Status.Ended() {
				break
			}
		}
		if at.Task > last {
			return job, nil
		}
		if err := r.await(ctx, changed); err != nil {
			return nil, err
		}
	}
}

// statusNotes tells a reader, once each, of a task's warning and of why it prints nothing.
type statusNotes struct {
	events event.Sink
	told   map[string]bool
}

func newStatusNotes(events event.Sink) statusNotes {
	return statusNotes{events, map[string]bool{"": true}}
}

func (n statusNotes) tell(state *store.JobTask) {
	n.once(event.Warning, state.Warning)
	isPlain := (state.Status == store.JobRunning || state.Status == store.JobRecovering) && state.Details == lastCause(state)
	if !state.Status.Ended() && !isPlain {
		n.once(event.Note, fmt.Sprintf("%s is %s%s", state.Name, state.Status, colon(state.Details)))
	}
}

func (n statusNotes) once(kind event.Kind, text string) {
	if !n.told[text] {
		n.told[text] = true
		n.events.Send(event.Event{Kind: kind, Text: text})
	}
}

// lastCause is why the task is recovering, which its log already says. It is empty for a task that is running.
func lastCause(state *store.JobTask) string {
	for _, a := range slices.Backward(state.Attempts) {
		if a.Cause != "" && state.Status == store.JobRecovering {
			return a.Cause
		}
	}
	return ""
}

func (r Reader) await(ctx context.Context, changed <-chan struct{}) error {
	select {
	case <-changed:
	case <-time.After(pollInterval): // the controller may be another process
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

func (r Reader) copyTask(ctx context.Context, id int, state *store.JobTask, at *Position, w io.Writer) error {
	for _, a := range state.Attempts {
		if a.Number < at.Attempt {
			continue
		} else if a.Number > at.Attempt {
			at.Attempt, at.Offset = a.Number, 0
		}
		if err := r.copyAttempt(ctx, store.LogID{Job: id, Epoch: a.Epoch}, &at.Offset, w); err != nil || a.Ended.IsZero() {
			return err
		}
		at.Attempt, at.Offset = a.Number+1, 0
		if a.Number <= state.Recoveries {
			const recovery = "\nAttempt %d of %s ended, and it is being recovered: %s\n\n"
			if _, err := fmt.Fprintf(w, recovery, a.Number, state.Name, a.Cause); err != nil {
				return err
			}
		}
	}
	return nil
}

// copyAttempt stops at the end that the log has now, however fast the log grows.
func (r Reader) copyAttempt(ctx context.Context, id store.LogID, offset *int64, w io.Writer) error {
	end, err := r.Store.LogSize(ctx, id)
	if err != nil {
		return err
	}
	for *offset < end {
		chunks, err := r.Store.LogAfter(ctx, id, *offset)
		if err != nil || len(chunks) == 0 {
			return err
		}
		for _, chunk := range chunks {
			start := chunk.Offset + chunk.Missing
			if gap := start - *offset; gap > 0 {
				if _, err := fmt.Fprintf(w, "\n[%d bytes of the log were not kept]\n", gap); err != nil {
					return err
				}
			}
			if _, err := w.Write(chunk.Data[max(0, *offset-start):]); err != nil {
				return err
			}
			*offset = chunk.End()
		}
	}
	return nil
}

// CopyEvents writes what the controller has done about a job, and returns the job as it then is.
func (r Reader) CopyEvents(ctx context.Context, id, tail int, follow bool, w io.Writer) (*store.ManagedJob, error) {
	for after := time.Unix(0, 0); ; tail = 0 {
		changed := r.Signals.Changed(id).Next()
		job, err := r.Store.Job(ctx, id)
		if err != nil {
			return nil, err
		}
		events, err := r.Store.JobEvents(ctx, id, after)
		if tail > 0 {
			events = events[max(0, len(events)-tail):]
		}
		for i := 0; i < len(events) && err == nil; i++ {
			after = events[i].Time
			_, err = fmt.Fprintf(w, "%s  %s\n", after.UTC().Format("2006-01-02 15:04:05.000Z"), events[i].Text)
		}
		if err != nil || !follow || !job.Done.IsZero() {
			return job, err
		}
		if err := r.await(ctx, changed); err != nil {
			return nil, err
		}
	}
}
