// Package cron works out the times of a cron expression in a time zone.
package cron

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // a server's image may have no time zones of its own

	spec "github.com/netresearch/go-cron"
)

// Times is the instants at which an expression is due.
type Times struct {
	clock spec.SpecSchedule
	zone  *time.Location
}

// Zone returns the time zone with an IANA name. It refuses "Local", which differs between a client and its server.
func Zone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || zone == time.Local || name == "localtime" {
		return nil, fmt.Errorf("%.60q is not a time zone; write a name such as Europe/Berlin or UTC", name)
	}
	return zone, nil
}

// Parse reads an expression of five fields, or a word such as @daily. The zone "" is UTC.
func Parse(expression, zoneName string) (*Times, error) {
	const form = `write minute, hour, day, month and weekday, as in "30 2 * * MON-FRI", or a word such as @daily`
	zone, err := Zone(zoneName)
	if err != nil {
		return nil, err
	} else if strings.Contains(expression, "TZ=") {
		return nil, errors.New("a time zone cannot be part of the expression; give it as timezone")
	}
	// DowOrDom is the rule of crontab and of Kubernetes: if both the day and the weekday are set, either will do.
	parsed, err := spec.MustNewParser(spec.Minute | spec.Hour | spec.Dom | spec.Month | spec.Dow | spec.Descriptor | spec.DowOrDom).
		Parse(expression)
	if err != nil {
		return nil, fmt.Errorf("%.60q is not a cron expression (%w); %s", expression, err, form)
	}
	clock, ok := parsed.(*spec.SpecSchedule)
	if !ok {
		return nil, fmt.Errorf("%.60q names no time of day; %s", expression, form)
	}
	// With Local, the library reads the clock of the time that it is given. Leap days can be eight years apart.
	clock.Location, clock.MaxSearchYears = time.Local, 9
	times := &Times{*clock, zone}
	if times.Next(time.Unix(0, 0)).IsZero() {
		return nil, fmt.Errorf("%.60q is never due, as no month has that day", expression)
	}
	return times, nil
}

// In returns an instant as the zone's clocks show it.
func (t *Times) In(at time.Time) time.Time { return at.In(t.zone) }

// Next returns the first time after an instant. When the clocks change, an expression for every hour keeps its pace.
// Any other is due once at a time that the clocks show twice, and at the moment of the change for a time that they jump over.
func (t *Times) Next(after time.Time) time.Time {
	const everyHour = 1<<24 - 1
	if t.clock.Hour&everyHour == everyHour {
		return t.clock.Next(t.In(after))
	}
	for shown := after.UTC().Add(t.offset(after)); ; {
		if shown = t.clock.Next(shown); shown.IsZero() {
			return shown
		} else if at := t.firstShowing(shown); at.After(after) {
			return at
		}
	}
}

// firstShowing returns the first instant at which the zone's clocks show a reading, or a later one. The reading is written as UTC.
func (t *Times) firstShowing(shown time.Time) time.Time {
	before, after := t.offset(shown.Add(-24*time.Hour)), t.offset(shown.Add(24*time.Hour))
	for _, offset := range []time.Duration{before, after} {
		if at := shown.Add(-offset); t.offset(at) == offset {
			return t.In(at)
		}
	}
	change, _ := t.In(shown.Add(-before)).ZoneBounds()
	return change
}

func (t *Times) offset(at time.Time) time.Duration {
	_, seconds := t.In(at).Zone()
	return time.Duration(seconds) * time.Second
}
