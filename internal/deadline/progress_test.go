package deadline_test

import (
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/deadline"
)

func TestParseReport(t *testing.T) {
	for lines, want := range map[string]deadline.Report{
		"":                                      {Done: -1, Saved: -1},
		"progress 0.25\n\nprogress 0.":          {Done: 0.25, Saved: -1},
		"checkpoint 1/4 12GB\nprogress 50%\r\n": {Done: 0.5, Saved: 0.25, SizeGB: 12},
		"progress 0.5\ncheckpoint 0.25\n":       {Done: 0.5, Saved: 0.25},
		"progress 42\n":                         {Done: -1, Saved: -1, Unread: "progress 42"},
		"progress 0/0\n":                        {Done: -1, Saved: -1, Unread: "progress 0/0"},
		"checkpoint 1 NaN\n":                    {Done: -1, Saved: -1, Unread: "checkpoint 1 NaN"},
	} {
		if got := deadline.ParseReport(lines); got != want {
			t.Errorf("%q: got %+v, want %+v", lines, got, want)
		}
	}
}

func TestReportsCorrectTheDurationAndOnlySavedWorkCounts(t *testing.T) {
	const estimate = 10 * time.Hour
	var p deadline.Progress
	p.Begin(beginning)
	// It loads for an hour, and then works at half the speed that its user expects.
	p.Note(deadline.ParseReport("progress 0.001\n"), beginning.Add(time.Hour))
	p.Note(deadline.ParseReport("checkpoint 0.4\nprogress 0.5\n"), beginning.Add(11*time.Hour))
	if got := p.Duration(estimate); got < 19*time.Hour || got > 20*time.Hour {
		t.Errorf("the duration is %s", got)
	}
	s := deadline.State{Now: p.At, Held: &deadline.Holding{}}
	p.Describe(&s, estimate, 0)
	if whole := p.Duration(estimate); (s.Work-whole/2).Abs() > time.Second || (s.Held.Unsaved-whole/10).Abs() > time.Second {
		t.Errorf("%s is left, and %s is unsaved", s.Work, s.Held.Unsaved)
	}
	p.End(estimate, true)
	if got := p.DoneBy(estimate, beginning.Add(100*time.Hour)); got != 0.4 {
		t.Errorf("after the attempt, %f is done", got)
	}
}

func TestALeapToACheckpointIsNotTakenForSpeed(t *testing.T) {
	const estimate = 10 * time.Hour
	var p deadline.Progress
	at := beginning
	for _, attempt := range [][]string{{"0", "0.3", "0.301"}, {"0.001", "0.301", "0.302"}} {
		p.Begin(at)
		for _, share := range attempt {
			at = at.Add(time.Minute)
			p.Note(deadline.ParseReport("checkpoint "+share+"\n"), at)
		}
		if got := p.Duration(estimate); got <= estimate || got > 11*time.Hour {
			t.Errorf("after %v, a little slower than expected, the duration is %s", attempt, got)
		}
		p.End(estimate, true)
	}
}

func TestWhatASilentJobIsTakenToKeep(t *testing.T) {
	for canSave, want := range map[bool]float64{true: 0.45, false: 0} {
		var p deadline.Progress
		p.Begin(beginning)
		p.Ran(10*time.Hour, beginning.Add(5*time.Hour))
		p.End(10*time.Hour, canSave)
		if p.Done < want-1e-9 || p.Done > want+1e-9 {
			t.Errorf("it keeps %f, want %f", p.Done, want)
		}
	}
}
