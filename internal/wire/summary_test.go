package wire

import (
	"slices"
	"testing"
	"time"
)

func TestASummaryKeepsWhatDecidesAJobsFate(t *testing.T) {
	ended := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	for _, job := range []Job{
		{Status: Succeeded}, {Status: Cancelled}, {Status: FailedSetup, Codes: []int{1}}, {Status: Failed, Overdue: true},
		{Status: FailedDriver, Disrupted: true}, {Status: Failed, Codes: []int{250, 251, 252, 253}},
		{Status: Failed, Codes: []int{250, 251, 252, 253}, Finding: &Finding{Cause: BadGPU}}, {Status: Failed, Finding: &Finding{Cause: Hang}},
	} {
		job.Started, job.Ended = ended.AddDate(-1, 0, 0), ended
		attempt := Attempt{Series: "s", Epoch: 40000}
		text := (&Outcome{Attempt: attempt, Job: job}).Summary(ended)
		got := ParseSummary(text)
		if len(text) > 42 || got.Of(attempt) == nil || got.Of(Attempt{"s", 1}) != nil || got.Of(Attempt{"t", attempt.Epoch}) != nil {
			t.Fatalf("%+v became %q, and then %+v", job, text, got)
		}
		if kept := got.Job; kept.Status != job.Status || kept.Overdue != job.Overdue || kept.Disrupted != job.Disrupted ||
			job.Finding != nil && kept.Finding.Cause != job.Finding.Cause ||
			!slices.Equal(kept.Codes, job.Codes) || !kept.Started.Equal(job.Started) || !kept.Ended.Equal(ended) {
			t.Errorf("%+v came back as %+v", job, kept)
		}
	}
	for _, text := range []string{"", "0", "0-1-2-3", "7-1-2-3-4-5", "3k-1-2-3-4-5", SummaryMark, "-1-1-2-3-4-5"} {
		if got := ParseSummary(text); got != nil {
			t.Errorf("%q was read as %+v", text, got)
		}
	}
}
