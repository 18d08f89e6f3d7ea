package task

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv/standin"
)

func parseResults(text string, o Options) (Document, error) {
	o.Providers = standin.Providers()
	file, err := Parse("t.yaml", []byte(text), o)
	if err != nil {
		return Document{}, err
	}
	return file.Tasks[0], nil
}

func TestAWebhooksURLIsShownNowhere(t *testing.T) {
	const url = "https://hooks.slack.com/services/hush"
	want := Webhook{URL: url, States: []string{"SUCCEEDED", "FAILED", "IDLE"}, Format: FormatSlack, LogLines: 20}
	for _, text := range []string{
		"notify: " + url,
		"notify: [{url: " + url + "}]",
		"{secrets: {HOOK: '" + url + "'}, notify: {url: $HOOK}}",
		"{envs: {PART: hush}, notify: ['https://hooks.slack.com/services/${PART}']}",
	} {
		parsed, err := parseResults(text, Options{})
		if err != nil || !reflect.DeepEqual(parsed.Notify, []Webhook{want}) {
			t.Fatalf("%s: %+v, %v", text, parsed.Task, err)
		}
		inspected, _ := parseResults(text, Options{Inspect: true})
		asJSON, _ := json.Marshal(inspected.Task)
		if shown := parsed.YAML + string(parsed.Source) + string(asJSON); strings.Contains(shown, "hush") {
			t.Errorf("%s is shown as %s", text, shown)
		}
		// This is what an admin policy that changes nothing returns.
		returned, err := parseResults(string(parsed.Source), Options{})
		if err != nil || returned.CheckResults() == nil {
			t.Fatalf("%s: its masked copy must parse, and be refused as it is: %v", text, err)
		}
		returned.RestoreWebhooks(parsed.Task)
		if !reflect.DeepEqual(returned.Notify, parsed.Notify) {
			t.Errorf("%s comes back from a policy as %+v", text, returned.Notify)
		}
	}
}

func TestFaultsInResultsAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"artifacts: [../up]":                               "has a .. in it",
		"artifacts: 'out/[a'":                              "unfinished [",
		"artifacts: {a: b}":                                "expected a list",
		"{name: p, notify: 'http://a/hush'}\n---\nrun: a":  "move notify into the tasks",
		"{execution: parallel, artifacts: a}\n---\nrun: a": "move artifacts into the tasks",
		"keep_failed: 2d":                                  "limit of 24h",
		"notify: ftp://host/hush":                          "starts with https://",
		"notify: $HOOK":                                    "has no value",
		"notify: {states: [FAILED]}":                       "url is required",
		"notify: [[http://a/hush]]":                        "found a list",
		"notify: {url: 'http://a/hush', states: [DONE]}":   "unknown value",
		"notify: {url: 'http://a/hush', states: []}":       "nothing would be sent",
	} {
		if _, err := parseResults(text, Options{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestOnlyManagedJobsTakeResults(t *testing.T) {
	keep := Overrides{Fields: []Field{{Flag: "--keep-failed", Key: "keep_failed", Value: "30m"}}}
	flagged, err := parseResults("keep_failed: 5", Options{Overrides: keep})
	if err != nil || flagged.KeepFailed != 30*time.Minute {
		t.Fatalf("%+v, %v", flagged.Task, err)
	}
	pipeline := mustParse(t, "run: a\n---\nrun: b", Options{Overrides: keep})
	if pipeline.Tasks[0].KeepFailed != 30*time.Minute || pipeline.Tasks[1].KeepFailed != 30*time.Minute || pipeline.Warnings != nil {
		t.Errorf("a pipeline takes the flag as %+v", pipeline)
	}
	for key, value := range map[string]string{"artifacts": "out", "keep_failed": "1h"} {
		document, err := parseResults(key+": "+value, Options{})
		if err != nil {
			t.Fatal(err)
		}
		if err := document.CheckForCluster(); err == nil || !strings.HasPrefix(err.Error(), key+" is for managed jobs") {
			t.Errorf("%s: %v", key, err)
		}
	}
}
