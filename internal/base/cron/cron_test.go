package cron

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestNext(t *testing.T) {
	for _, test := range []struct{ expression, zone, from, want string }{
		{"@daily", "", "2026-01-01T00:00:00Z", "01-02 00:00 +0000, 01-03 00:00 +0000"},
		{"0 9 * * 7", "Asia/Kolkata", "2026-01-01T00:00:00Z", "01-04 09:00 +0530, 01-11 09:00 +0530"},
		{"0 0 13 * FRI", "", "2026-01-08T00:00:00Z", "01-09 00:00 +0000, 01-13 00:00 +0000"},
		{"0 0 29 2 *", "", "2096-03-01T00:00:00Z", "02-29 00:00 +0000"},
		// The clocks go forward.
		{"30 2 * * *", "Europe/Berlin", "2026-03-28T12:00:00Z", "03-29 03:00 +0200, 03-30 02:30 +0200"},
		{"0,30 2,3 * * *", "Europe/Berlin", "2026-03-28T12:00:00Z", "03-29 03:00 +0200, 03-29 03:30 +0200, 03-30 02:00 +0200"},
		{"@daily", "America/Santiago", "2026-09-05T12:00:00Z", "09-06 01:00 -0300, 09-07 00:00 -0300"},
		{"15 2 * * *", "Australia/Lord_Howe", "2026-10-03T00:00:00Z", "10-04 02:30 +1100, 10-05 02:15 +1100"},
		{"30 * * * *", "Europe/Berlin", "2026-03-29T00:00:00Z", "03-29 01:30 +0100, 03-29 03:30 +0200"},
		// The clocks go back.
		{"30 2 * * *", "Europe/Berlin", "2026-10-24T12:00:00Z", "10-25 02:30 +0200, 10-26 02:30 +0100"},
		{"30 2 * * *", "Europe/Berlin", "2026-10-25T01:10:00Z", "10-26 02:30 +0100"},
		{"30 1 * * *", "America/New_York", "2026-10-31T12:00:00Z", "11-01 01:30 -0400, 11-02 01:30 -0500"},
		{"30 * * * *", "Europe/Berlin", "2026-10-25T00:00:00Z", "10-25 02:30 +0200, 10-25 02:30 +0100, 10-25 03:30 +0100"},
	} {
		times, err := Parse(test.expression, test.zone)
		at, timeErr := time.Parse(time.RFC3339, test.from)
		if err != nil || timeErr != nil {
			t.Fatal(err, timeErr)
		}
		var got []string
		for range strings.Split(test.want, ", ") {
			at = times.Next(at)
			got = append(got, at.Format("01-02 15:04 -0700"))
		}
		if strings.Join(got, ", ") != test.want {
			t.Errorf("%q in %s from %s: got %v, want %s", test.expression, test.zone, test.from, got, test.want)
		}
	}
}

// The reference walks a year in steps of a quarter of an hour, and watches the clocks.
func TestNextAgreesWithTheClocksForAYear(t *testing.T) {
	const step = 15 * time.Minute
	for _, zone := range []string{"Europe/Berlin", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Africa/Casablanca"} {
		for _, test := range []struct {
			expression string
			everyHour  bool
			due        func(time.Time) bool
		}{
			{"15 0-2,23 * * *", false, func(c time.Time) bool { return c.Minute() == 15 && slices.Contains([]int{0, 1, 2, 23}, c.Hour()) }},
			{"@weekly", false, func(c time.Time) bool { return c.Minute()+c.Hour() == 0 && c.Weekday() == time.Sunday }},
			{"@hourly", true, func(c time.Time) bool { return c.Minute() == 0 }},
			{"45 * * * SUN", true, func(c time.Time) bool { return c.Minute() == 45 && c.Weekday() == time.Sunday }},
		} {
			times, err := Parse(test.expression, zone)
			if err != nil {
				t.Fatal(err)
			}
			last := time.Date(2028, 1, 1, 0, 0, 0, 0, time.UTC)
			highest := last.Add(times.offset(last))
			for at := last.Add(step); at.Year() == 2028; at = at.Add(step) {
				shown, due := at.Add(times.offset(at)), false
				for highest.Before(shown) {
					highest = highest.Add(step)
					due = due || test.due(highest)
				}
				if test.everyHour {
					due = test.due(shown)
				}
				if !due {
					continue
				} else if got := times.Next(last); !got.Equal(at) {
					t.Errorf("%q in %s after %v: got %v, want %v", test.expression, zone, times.In(last), got, times.In(at))
				}
				last = at
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, test := range [][3]string{
		{"* * * *", "", "not a cron expression"}, {"* * * * * *", "", "not a cron expression"}, {"", "", "not a cron expression"},
		{"61 * * * *", "", "not a cron expression"}, {"0 0 * 2 MON#5", "", "not a cron expression"},
		{"@every 1s", "", "no time of day"}, {"0 0 30 2 *", "", "never due"}, {"CRON_TZ=UTC * * * * *", "", "give it as timezone"},
		{"@daily", "Local", "not a time zone"}, {"@daily", "Mars/Olympus", "not a time zone"},
	} {
		if _, err := Parse(test[0], test[1]); err == nil || !strings.Contains(err.Error(), test[2]) {
			t.Errorf("%q: got %v", test, err)
		}
	}
}
