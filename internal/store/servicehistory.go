package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/aloft-run/aloft/internal/balancer"
)

// Line is a line in the log of a service's controller or balancer.
type Line struct {
	Time time.Time
	Text string
}

// AddServiceLine adds to one of a service's logs.
func (s *Store) AddServiceLine(ctx context.Context, service, source string, line Line) error {
	_, err := s.exec(ctx, "writing the service's log", `INSERT INTO service_lines (service, source, at_nanos, text) VALUES ($1, $2, $3, $4)`,
		service, source, line.Time.UnixNano(), line.Text)
	return err
}

// ServiceLines returns the lines of a log that came after a time.
func (s *Store) ServiceLines(ctx context.Context, service, source string, afterNanos int64) ([]Line, error) {
	return collect(ctx, s, "reading the service's log", func(rows *sql.Rows) (line Line, err error) {
		var nanos int64
		err = rows.Scan(&nanos, &line.Text)
		line.Time = time.Unix(0, nanos)
		return line, err
	}, `SELECT at_nanos, text FROM service_lines WHERE service = $1 AND source = $2 AND at_nanos > $3 ORDER BY at_nanos`,
		service, source, afterNanos)
}

// Sample is a service's traffic in a short span, and its ready replicas at the end of that.
type Sample struct {
	Ended   time.Time
	Ready   int
	Traffic balancer.Traffic
}

// AddSample records a span.
func (s *Store) AddSample(ctx context.Context, service string, sample Sample) error {
	_, err := s.exec(ctx, "recording the service's traffic",
		`INSERT INTO service_traffic (service, ended_at, ready, traffic) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`,
		service, millis(sample.Ended), sample.Ready, toJSON(sample.Traffic))
	return err
}

// Samples returns the spans that ended after a time, oldest first.
func (s *Store) Samples(ctx context.Context, service string, since time.Time) ([]Sample, error) {
	return collect(ctx, s, "reading the service's traffic", func(rows *sql.Rows) (sample Sample, err error) {
		var traffic []byte
		if err = rows.Scan(instant{&sample.Ended}, &sample.Ready, &traffic); err == nil {
			err = json.Unmarshal(traffic, &sample.Traffic)
		}
		return sample, err
	}, `SELECT ended_at, ready, traffic FROM service_traffic WHERE service = $1 AND ended_at > $2 ORDER BY ended_at`, service, millis(since))
}

// PruneServiceHistory drops a service's lines and samples from before two times.
func (s *Store) PruneServiceHistory(ctx context.Context, service string, lines, samples time.Time) error {
	_, linesErr := s.exec(ctx, "pruning the service's logs", `DELETE FROM service_lines WHERE service = $1 AND at_nanos < $2`,
		service, lines.UnixNano())
	_, samplesErr := s.exec(ctx, "pruning the service's traffic", `DELETE FROM service_traffic WHERE service = $1 AND ended_at < $2`,
		service, millis(samples))
	return errors.Join(linesErr, samplesErr)
}
