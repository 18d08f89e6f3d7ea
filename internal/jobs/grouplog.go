package jobs

import (
	"bytes"
	"context"
	"io"
	"slices"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// maxGroupLine is the length at which a line is broken, so that a task which prints no line's end is still seen.
const maxGroupLine = 64 << 10

// FollowTogether writes the lines of a job's tasks as they arrive, from a position in each, and returns the job once all have ended.
//
// The tasks take turns, so the order of their lines depends on timing. Before each turn's first byte it calls pin with
// the positions from which another call would write at least that turn's bytes again.
func (r Reader) FollowTogether(
	ctx context.Context, id int, from []Position, w io.Writer, events event.Sink, pin func([]Position),
) (*store.ManagedJob, error) {
	told, positions := newStatusNotes(events), slices.Clone(from)
	pin(from)
	for {
		changed := r.Signals.Changed(id).Next()
		// Read before the log, which is complete by the time that the record says an attempt has ended.
		job, err := r.Store.Job(ctx, id)
		if err != nil {
			return nil, err
		}
		allEnded := true
		for i, at := range positions {
			state := &job.Tasks[at.Task]
			lines := &taskLines{w: w, task: state.Name, begin: func() { pin(slices.Concat(positions[i:], positions[:i])) }}
			if err := r.copyTask(ctx, id, state, &at, lines); err != nil {
				return nil, err
			}
			if unfinished := int64(len(lines.unfinished)); !state.Status.Ended() && unfinished <= at.Offset {
				at.Offset -= unfinished // a later turn reads it again, with its end
			} else if unfinished > 0 {
				if _, err := lines.Write([]byte("\n")); err != nil {
					return nil, err
				}
			}
			positions[i], allEnded = at, allEnded && state.Status.Ended()
			told.tell(state)
		}
		if allEnded {
			return job, nil
		}
		if err := r.await(ctx, changed); err != nil {
			return nil, err
		}
	}
}

// taskLines passes on whole lines, each of which names its task.
type taskLines struct {
	w    io.Writer
	task string
	// begin is called before the first of them.
	begin      func()
	unfinished []byte
}

func (l *taskLines) Write(p []byte) (int, error) {
	var out []byte
	named, rest := []byte("("+l.task+", "), append(l.unfinished, p...) //nolint:gocritic // unfinished is replaced below
	for {
		line := rest[:min(len(rest), maxGroupLine)]
		if end := bytes.IndexAny(line, "\r\n"); end >= 0 { // a progress bar ends its lines with \r
			line = line[:end+1]
		} else if len(line) < maxGroupLine {
			break
		}
		if len(line) > 1 && !bytes.HasPrefix(line, named) {
			out = append(out, "["+l.task+"] "...)
		}
		out, rest = append(out, line...), rest[len(line):]
		if !bytes.ContainsAny(line[len(line)-1:], "\r\n") {
			out = append(out, '\n')
		}
	}
	l.unfinished = rest
	if len(out) == 0 {
		return len(p), nil
	}
	if l.begin != nil {
		l.begin()
		l.begin = nil
	}
	_, err := l.w.Write(out)
	return len(p), err
}
