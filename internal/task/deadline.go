package task

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/cron"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

const (
	// maxDeadline bounds a duration, and how far off a deadline is.
	maxDeadline = 366 * 24 * time.Hour
	maxBudget   = 1e9
)

// NotifyAtRisk is what a webhook is told when a job may miss its deadline.
const NotifyAtRisk = "AT_RISK"

// Deadline is when a managed job must be done: At a time, or Within a time of being submitted.
type Deadline struct {
	At     time.Time     `json:"at,omitzero"`
	Within time.Duration `json:"within,omitempty"`
}

// From returns the deadline of a job that was submitted at a time.
func (d Deadline) From(submitted time.Time) time.Time {
	if d.At.IsZero() {
		return submitted.Add(d.Within)
	}
	return d.At
}

var clockTime = pattern(`^(?:(\d{4}-\d\d-\d\d|[A-Za-z]+)[ T])?(\d\d?:\d\d(?::\d\d)?)(?: ([A-Za-z][\w/+-]*))?$`)

var twelveHourTime = pattern(`(?i)(?:^| )(1[0-2]|0?[1-9])(:\d\d)? ?([ap]m)\b`)

// in24Hours rewrites a time of day such as 6pm or 6:30 am.
func in24Hours(text string) string {
	parts := twelveHourTime().FindStringSubmatch(text)
	if parts == nil {
		return text
	}
	clock, err := time.Parse("3:04pm", parts[1]+cmp.Or(parts[2], ":00")+strings.ToLower(parts[3]))
	if err != nil {
		return text
	}
	return strings.TrimSpace(strings.Replace(text, parts[0], clock.Format(" 15:04"), 1))
}

// parseMoment reads a time such as "fri 6pm", "2027-01-08 18:00 Europe/Berlin" or one in RFC 3339. A weekday, or a time of day
// alone, means the next such time. Without a zone, it is in that of now.
func parseMoment(text string, now time.Time) (time.Time, error) {
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		return at, nil
	}
	errForm := errors.New("expected a time such as 'fri 18:00' or '2027-01-08 18:00 Europe/Berlin', or a length of time such as 48h")
	parts := clockTime().FindStringSubmatch(in24Hours(strings.Join(strings.Fields(text), " ")))
	if parts == nil {
		return time.Time{}, errForm
	}
	day, zoneName := strings.ToLower(parts[1]), parts[3]
	clock, err := time.Parse("15:04:05", parts[2]+strings.Repeat(":00", 2-strings.Count(parts[2], ":")))
	if err != nil {
		return time.Time{}, errForm
	}
	if zoneName != "" {
		zone, err := cron.Zone(zoneName)
		if err != nil {
			return time.Time{}, err
		}
		now = now.In(zone)
	}
	on := func(date time.Time, daysLater int) time.Time {
		return time.Date(date.Year(), date.Month(), date.Day()+daysLater, clock.Hour(), clock.Minute(), clock.Second(), 0, now.Location())
	}
	if date, err := time.Parse(time.DateOnly, day); err == nil {
		return on(date, 0), nil
	} else if daysLater := slices.Index([]string{"today", "tomorrow"}, day); daysLater >= 0 {
		return on(now, daysLater), nil
	}
	for daysLater := range 8 {
		at := on(now, daysLater)
		if at.After(now) && (day == "" || len(day) >= 3 && strings.HasPrefix(strings.ToLower(at.Weekday().String()), day)) {
			return at, nil
		}
	}
	return time.Time{}, errForm
}

// pinDeadline writes a deadline out in full, so that it means the same to a server in another time zone, and on another day.
func pinDeadline(root *yamlfile.Node) {
	if n := root.Get("deadline"); n.Is(yamlfile.Scalar) {
		if at, err := parseMoment(n.Word(), time.Now()); err == nil {
			n.Rewrite(at.Format(time.RFC3339), at.Format(time.RFC3339))
		}
	}
}

var lengthOfTime = pattern(`^(\d+(\.\d+)?[smhdw] ?)+$`)

// deadline reads deadline, duration and budget. The rest of the task has been read.
func (p *parser) deadline(root *yamlfile.Node, t *Task) {
	when, work, budget := root.Get("deadline"), root.Get("duration"), root.Get("budget")
	if when != nil && lengthOfTime().MatchString(strings.ToLower(when.Word())) {
		t.Deadline = &Deadline{Within: when.Duration(time.Minute)}
	} else if when != nil {
		at, err := parseMoment(when.Word(), time.Now())
		if err != nil {
			when.Errorf("%v, found %s", err, when.Show())
		}
		t.Deadline = &Deadline{At: at}
	}
	if t.Duration = work.Duration(time.Minute); work != nil && t.Duration < time.Second && p.report.Err() == nil {
		work.Errorf("must be at least a second")
	}
	if budget != nil {
		var isNumber bool
		if t.Budget, isNumber = yamlfile.ParseNumber(strings.TrimPrefix(budget.Word(), "$")); !isNumber || t.Budget <= 0 {
			budget.Errorf("expected an amount in US dollars that is above 0, found %s", budget.Show())
		}
	}
	if err := t.CheckDeadline(); err != nil && p.report.Err() == nil {
		slices.DeleteFunc([]*yamlfile.Node{when, work, budget}, func(n *yamlfile.Node) bool { return n == nil })[0].Errorf("%v", err)
	}
}

// CheckDeadline refuses a deadline, a duration or a budget that is out of range, or cannot go with the rest of the task.
func (t *Task) CheckDeadline() error {
	d := t.Deadline
	switch {
	case t.Duration < 0 || t.Duration > maxDeadline:
		return errors.New("duration may be up to 366 days")
	case !(t.Budget >= 0 && t.Budget <= maxBudget):
		return errors.New("budget may be up to a billion dollars")
	case t.Budget > 0 && t.Autostop != nil && t.Autostop.Off:
		return errors.New("cannot honour budget with autostop off, as the machines must be able to end themselves; remove one of the two")
	case d == nil && t.Duration > 0 && t.Budget == 0:
		return errors.New("duration is only an estimate for a deadline or a budget; add one of those, or limit the job with max_duration")
	case d == nil:
		return nil
	case d.At.IsZero() == (d.Within <= 0) || time.Until(d.From(time.Now())) > maxDeadline:
		return errors.New("a deadline must be in the next 366 days")
	case t.Duration == 0:
		return errors.New("a deadline needs a duration, which is how long the work takes if nothing interrupts it, such as --duration 36h")
	case t.BurstAfter != nil:
		return errors.New("cannot honour burst_after with a deadline, which itself decides when to go to a paid cloud; remove one of the two")
	case t.Ordered:
		return errors.New("cannot honour resources.ordered with a deadline, which goes by cost; write any_of in its place")
	case t.Schedule != nil && d.Within == 0:
		return errors.New("each run of a schedule needs a deadline of its own; give it as a length of time, such as 6h")
	case t.MaxDuration > 0 && t.MaxDuration < t.Duration:
		return fmt.Errorf("max_duration would stop the job after %s, and its duration is %s", t.MaxDuration, t.Duration)
	}
	return nil
}

// CanSave reports whether the task has a place for checkpoints that outlasts its machines.
func (t *Task) CanSave() bool {
	isWritable := func(m FileMount) bool { return m.Bucket != nil && m.Bucket.Mode != modeCopy && !m.Bucket.ReadOnly }
	isNamed := func(v Volume) bool { return v.Name != "" }
	return t.Outputs != nil || slices.ContainsFunc(t.FileMounts, isWritable) || slices.ContainsFunc(t.Volumes, isNamed)
}

// OnBothMarkets returns the task's candidates as a deadline may use them: each on spot too, unless it says `use_spot: false`.
func (t *Task) OnBothMarkets() (candidates []Resources) {
	for _, r := range t.Resources {
		spot, onDemand := r, r
		spot.UseSpot, onDemand.UseSpot = new(true), new(false)
		if r.UseSpot == nil || *r.UseSpot {
			candidates = append(candidates, spot)
		}
		candidates = append(candidates, onDemand)
	}
	return candidates
}
