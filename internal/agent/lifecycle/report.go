package lifecycle

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

// reportAfter gives a job's controller the time to collect the outcome itself, which makes a report needless.
const reportAfter = 2 * time.Second

// outcome is nil unless a managed job has ended here.
func (m *Manager) outcome() *wire.Outcome {
	outcome, err := m.node.Queue.Outcome()
	if err != nil {
		slog.Warn("the outcome goes without its log", "error", err)
	}
	return outcome
}

// report gives the provider the outcome of the job that ended at a time. Until that
// has succeeded, or has failed for an hour, it says when to try again, and the cluster must stay.
func (m *Manager) report(ctx context.Context, call *wire.HTTPCall, ended time.Time) (again time.Duration) {
	if call == nil || ended.Equal(m.reported) {
		return 0
	}
	if left := time.Until(ended.Add(reportAfter)); left > 0 {
		return left
	}
	if outcome := m.outcome(); outcome != nil {
		text, _ := json.Marshal(outcome) // plain structs always encode
		filled := *call
		marks := strings.NewReplacer(wire.OutcomeMark, base64.StdEncoding.EncodeToString(text), wire.SummaryMark, outcome.Summary(time.Now()))
		filled.Body = marks.Replace(call.Body)
		if _, err := fetch(ctx, filled); err != nil && time.Since(ended) < wire.OrphanedAfter {
			slog.Error("staying up", "error", fmt.Errorf("recording the job's outcome: %w", err))
			return retryEvery
		} else if err != nil { // running the job again costs less than a machine that never ends
			slog.Error("giving the job's outcome up", "error", err)
		}
	}
	m.reported = ended
	return 0
}
