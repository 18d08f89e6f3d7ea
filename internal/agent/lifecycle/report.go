package lifecycle

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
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

// leaveSuccesses lets a provider keep a job from running again that succeeded while its controller was away.
// A failure is left out, as it may have come of whatever is ending the node.
func (m *Manager) leaveSuccesses() {
	latest := m.outcome()
	if latest == nil {
		return
	}
	all := append([]wire.Outcome{*latest}, latest.Others...)
	if all = slices.DeleteFunc(all, func(o wire.Outcome) bool { return o.Job.Status != wire.Succeeded }); len(all) > 0 {
		all[0].Others = all[1:]
		_ = atomicfile.WriteJSON(m.node.Dir.Path(wire.OutcomeFile), all[0]) // at worst, the job runs again
	}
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
