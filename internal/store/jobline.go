package store

import (
	"context"
	"database/sql"
	"encoding/json"
)

// JobLine is the order of the waiting jobs of one ServerOwner. It is one record, so that a shift in a long line is one write.
type JobLine struct {
	// Runs are in order. A job is there once for each of its tasks that waits.
	Runs []JobLineRun `json:"runs"`
	// Reasons has each of the runs' reasons once.
	Reasons []string `json:"reasons"`
}

// JobLineRun is jobs with consecutive IDs that stand together and wait for the same reason, as those of a sweep do.
// It holds the first ID, how many there are, and an index of JobLine.Reasons.
type JobLineRun [3]int

// Add puts a job at the end of the line. Its reason is an index of Reasons.
func (l *JobLine) Add(job, reason int) {
	if n := len(l.Runs); n > 0 && l.Runs[n-1][0]+l.Runs[n-1][1] == job && l.Runs[n-1][2] == reason {
		l.Runs[n-1][1]++
		return
	}
	l.Runs = append(l.Runs, JobLineRun{job, 1, reason})
}

// Each visits the jobs in order. Positions count from 1.
func (l *JobLine) Each(visit func(job, position int, reason string)) {
	position := 0
	for _, run := range l.Runs {
		for job := run[0]; job < run[0]+run[1]; job++ {
			position++
			visit(job, position, l.Reasons[run[2]])
		}
	}
}

// SaveJobLine replaces the line of a ServerOwner.
func (s *Store) SaveJobLine(ctx context.Context, serverOwner string, line JobLine) error {
	_, err := s.exec(ctx, "recording the order of the queue",
		`INSERT INTO job_lines (realm, line) VALUES ($1, $2) ON CONFLICT (realm) DO UPDATE SET line = excluded.line`, serverOwner, toJSON(line))
	return err
}

// JobLines returns the line of each ServerOwner.
func (s *Store) JobLines(ctx context.Context) ([]JobLine, error) {
	return collect(ctx, s, "reading the order of the queue", func(rows *sql.Rows) (line JobLine, err error) {
		var text sql.RawBytes
		if err := rows.Scan(&text); err != nil {
			return line, err
		}
		return line, json.Unmarshal(text, &line)
	}, `SELECT line FROM job_lines`)
}
