package task

import (
	"strings"
	"testing"
	"time"
)

func TestMoments(t *testing.T) {
	newYork, _ := time.LoadLocation("America/New_York")
	now := time.Date(2027, 3, 12, 19, 0, 0, 0, newYork) // a Friday, two days before the clocks go forward
	for text, want := range map[string]string{
		"20:00":                     "2027-03-12T20:00:00-05:00",
		"9:30":                      "2027-03-13T09:30:00-05:00",
		"fri 18:00":                 "2027-03-19T18:00:00-04:00",
		"Friday  19:00:01":          "2027-03-12T19:00:01-05:00",
		"tomorrow 18:00":            "2027-03-13T18:00:00-05:00",
		"sat 18:00 Europe/Berlin":   "2027-03-13T18:00:00+01:00",
		"2027-04-01 08:00":          "2027-04-01T08:00:00-04:00",
		"2027-04-01T08:00:00+09:00": "2027-04-01T08:00:00+09:00",
		"6pm":                       "2027-03-13T18:00:00-05:00",
		"friday 8:30 PM":            "2027-03-12T20:30:00-05:00",
		"sat 12am Europe/Berlin":    "2027-03-20T00:00:00+01:00",
		"9:30 America/New_York":     "2027-03-13T09:30:00-05:00",
		"13pm":                      "",
		"6:75pm":                    "",
		"fri":                       "",
		"s 18:00":                   "",
		"25:00":                     "",
		"2027-02-30 08:00":          "",
		"fri 18:00 Mars/Olympus":    "",
	} {
		if at, err := parseMoment(text, now); (err != nil) != (want == "") || err == nil && at.Format(time.RFC3339) != want {
			t.Errorf("%q is %s (%v), want %q", text, at, err, want)
		}
	}
}

func TestDeadlineFields(t *testing.T) {
	file, err := Parse("t.yaml", []byte("{run: x, deadline: 'fri 18:00', duration: 36h, budget: $900}"), Options{})
	if err != nil {
		t.Fatal(err)
	}
	got := file.Tasks[0]
	if got.Deadline.At.Weekday() != time.Friday || got.Duration != 36*time.Hour || got.Budget != 900 ||
		!strings.Contains(string(got.Source), got.Deadline.At.Format(time.RFC3339)) {
		t.Errorf("got %+v from %s", got.Task, string(got.Source))
	}
	for fields, want := range map[string]string{
		"deadline: 2d, duration: 1h, schedule: '@daily'": "",
		"deadline: 2d":                                        "needs a duration",
		"deadline: 48, duration: 1h":                          "expected a time",
		"deadline: 0s, duration: 1h":                          "next 366 days",
		"deadline: 60w, duration: 1h":                         "next 366 days",
		"duration: 1h":                                        "only an estimate",
		"budget: 0":                                           "above 0",
		"budget: lots":                                        "above 0",
		"budget: 5, resources: {autostop: false}":             "autostop off",
		"deadline: 2d, duration: 1h, burst_after: 1h":         "burst_after",
		"deadline: 2d, duration: 1h, max_duration: 5m":        "max_duration",
		"deadline: '18:00', duration: 1h, schedule: '@daily'": "length of time",
		"deadline: 2d, duration: 1h, resources: {ordered: [{cpus: 2}, {cpus: 4}]}": "ordered",
	} {
		_, err := Parse("t.yaml", []byte("{run: x, "+fields+"}"), Options{})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}
