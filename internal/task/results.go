package task

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/glob"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

const (
	maxArtifactPaths = 100
	maxArtifactPath  = 1024
	maxKeepFailed    = 24 * time.Hour

	maxWebhooks     = 8
	maxWebhookURL   = 4096
	defaultLogLines = 20
	maxLogLines     = 200
)

// The formats of a webhook's messages.
const (
	FormatJSON  = "json"
	FormatSlack = "slack"
)

// Webhook is an address that is told when a managed job reaches some states.
type Webhook struct {
	URL Secret `json:"url"`
	// States are some of NotifyStates. FAILED stands for every kind of failure.
	States []string `json:"states"`
	Format string   `json:"format"`
	// LogLines is how many of the log's last lines a message has.
	LogLines int `json:"log_lines"`
}

// NotifyStates lists the states that a webhook can be told of.
func NotifyStates() []string {
	return []string{"STARTING", "RUNNING", "RECOVERING", "SUCCEEDED", "FAILED", "CANCELLED", NotifyIdle, NotifyAtRisk}
}

// NotifyIdle is the state of a cluster that its idle GPUs are about to end. It is the only one that a cluster has.
const NotifyIdle = "IDLE"

// Host is the name or address that the webhook's URL leads to.
func (w Webhook) Host() string {
	if parsed, err := url.Parse(string(w.URL)); err == nil {
		return parsed.Hostname()
	}
	return ""
}

// results reads what becomes of a managed job that has ended: artifacts, keep_failed and notify.
func (p *parser) results(root *yamlfile.Node, t *Task) {
	artifacts := root.Get("artifacts")
	for _, item := range artifacts.OneOrMore() {
		if err := checkArtifactPath(item.Word()); err != nil {
			item.Errorf("%v", err)
		}
		t.Artifacts = append(t.Artifacts, item.Word())
	}
	if len(t.Artifacts) > maxArtifactPaths {
		artifacts.Errorf("over the limit of %d paths; name their folder, or use a pattern such as out/*.json", maxArtifactPaths)
	}
	keep := root.Get("keep_failed")
	if t.KeepFailed = keep.Duration(time.Minute); t.KeepFailed > maxKeepFailed {
		keep.Errorf("%s is over the limit of 24h", keep.Show())
	}
	for _, item := range webhookNodes(root) {
		t.Notify = append(t.Notify, p.webhook(item, root.Get("deadline") != nil))
	}
	if len(t.Notify) > maxWebhooks {
		root.Get("notify").Errorf("over the limit of %d webhooks", maxWebhooks)
	}
}

func refuseResultsInHeader(header *yamlfile.Node) {
	for _, key := range []string{"artifacts", "keep_failed", "notify", "deadline", "duration", "budget"} {
		if n := header.Get(key); n != nil {
			n.Key.Errorf("a header shares nothing; move %s into the tasks that it is for", key)
			header.Delete(key)
		}
	}
}

func checkArtifactPath(path string) error {
	switch {
	case path == "" || len(path) > maxArtifactPath || strings.Contains(path, "\x00"):
		return fmt.Errorf("expected a path on the node, of up to %d bytes", maxArtifactPath)
	case slices.Contains(strings.Split(path, "/"), ".."):
		return fmt.Errorf("%q has a .. in it; start a path outside the workdir with ~/ or /", path)
	}
	return glob.Check(path)
}

// webhookNodes returns the entries of notify, each of which is a URL or a map.
func webhookNodes(root *yamlfile.Node) []*yamlfile.Node {
	n := root.Get("notify")
	if n.Is(yamlfile.Map) {
		return []*yamlfile.Node{n}
	}
	return n.OneOrMore()
}

// webhookURLs returns the nodes that hold the URLs of notify. It reports no faults.
func webhookURLs(root *yamlfile.Node) (urls []*yamlfile.Node) {
	entries := []*yamlfile.Node{root.Get("notify")}
	if entries[0].Is(yamlfile.List) {
		entries = entries[0].Children
	}
	for _, entry := range entries {
		if n := cmp.Or(entry.Get("url"), entry); n.Is(yamlfile.Scalar) {
			urls = append(urls, n)
		}
	}
	return urls
}

// hideWebhookVariables makes secrets of the envs that a webhook's URL is built from.
func hideWebhookVariables(root *yamlfile.Node, vars taskVariables) {
	for _, n := range webhookURLs(root) {
		for _, reference := range anyReference().FindAllString(n.Value, -1) {
			name, _, _ := strings.Cut(strings.Trim(reference, "${}"), ":-")
			if v, ok := vars.envs[name]; ok {
				v.secret = true
				vars.envs[name] = v
			}
		}
	}
}

func (p *parser) webhook(n *yamlfile.Node, hasDeadline bool) Webhook {
	address := n
	if n.Is(yamlfile.Map) {
		n.Fields("url", "states", "format", "log_lines")
		address = n.Require("url")
	}
	hook := Webhook{
		URL: Secret(address.Word()), Format: n.Get("format").OneOf(FormatJSON, FormatSlack),
		LogLines: n.Get("log_lines").IntOr(defaultLogLines, 0, maxLogLines), States: []string{"SUCCEEDED", "FAILED", NotifyIdle},
	}
	if hasDeadline {
		hook.States = append(hook.States, NotifyAtRisk)
	}
	switch err := checkWebhookURL(hook.URL); {
	case !address.Is(yamlfile.Scalar), hook.URL == Redacted: // Task.CheckResults refuses the mask
	case strings.HasPrefix(address.Word(), "$"):
		p.missing(address, "the variable that holds the URL has no value; list it under secrets, and pass it with --secret NAME")
	case err != nil:
		address.Errorf("%v", err)
	}
	if hook.Format == "" && hook.Host() == "hooks.slack.com" {
		hook.Format = FormatSlack
	}
	hook.Format = cmp.Or(hook.Format, FormatJSON)
	if states := n.Get("states"); states != nil {
		hook.States = nil
		for _, item := range states.OneOrMore() {
			hook.States = append(hook.States, item.OneOf(NotifyStates()...))
		}
		if len(hook.States) == 0 {
			states.Errorf("nothing would be sent; list some of %s", strings.Join(NotifyStates(), ", "))
		}
	}
	return hook
}

// checkWebhookURL does not quote the URL, which is a secret.
func checkWebhookURL(address Secret) error {
	parsed, err := url.Parse(string(address))
	if err != nil || parsed.Scheme != "https" && parsed.Scheme != "http" || parsed.Hostname() == "" || len(address) > maxWebhookURL {
		return fmt.Errorf("expected a URL that starts with https:// or http://, of up to %d bytes", maxWebhookURL)
	}
	return nil
}

// maskWebhooks masks the URLs in a copy of a task, and spells out the formats that followed from them.
func (p *parser) maskWebhooks(masked *yamlfile.Node, hooks []Webhook) {
	if len(hooks) == 0 {
		return
	}
	list := p.report.NewMap(masked.Pos)
	list.Kind = yamlfile.List
	for i, entry := range webhookNodes(masked) {
		if !entry.Is(yamlfile.Map) {
			entry = p.report.NewMap(masked.Pos)
		}
		entry.Set("url", p.report.NewText(masked.Pos, Redacted))
		entry.Set("format", p.report.NewText(masked.Pos, hooks[i].Format))
		list.Children = append(list.Children, entry)
	}
	masked.Set("notify", list)
}

// RestoreWebhooks puts the URLs of an original task back, in order, into a task that was read from its masked text.
func (t *Task) RestoreWebhooks(original *Task) {
	next := 0
	for i := range t.Notify {
		if t.Notify[i].URL == Redacted && next < len(original.Notify) {
			t.Notify[i].URL = original.Notify[next].URL
			next++
		}
	}
}

// CheckResults refuses what the parser would have in artifacts, keep_failed and notify, as a task may have been written as JSON.
func (t *Task) CheckResults() error {
	switch {
	case len(t.Artifacts) > maxArtifactPaths:
		return fmt.Errorf("a task may have up to %d artifacts", maxArtifactPaths)
	case len(t.Notify) > maxWebhooks:
		return fmt.Errorf("a task may have up to %d webhooks", maxWebhooks)
	case t.KeepFailed < 0 || t.KeepFailed > maxKeepFailed:
		return errors.New("keep_failed must be from 0 to 24h")
	}
	for _, path := range t.Artifacts {
		if err := checkArtifactPath(path); err != nil {
			return fmt.Errorf("artifacts: %w", err)
		}
	}
	for _, hook := range t.Notify {
		if err := hook.check(); err != nil {
			return fmt.Errorf("notify: %w", err)
		}
	}
	return nil
}

func (w Webhook) check() error {
	isUnknown := func(state string) bool { return !slices.Contains(NotifyStates(), state) }
	switch {
	case w.URL == Redacted:
		return errors.New("the URL is " + Redacted + ", which aloft shows in place of a secret; write the real URL, or a secret's $NAME")
	case len(w.States) == 0 || slices.ContainsFunc(w.States, isUnknown):
		return fmt.Errorf("states must be some of %s", strings.Join(NotifyStates(), ", "))
	case w.Format != FormatJSON && w.Format != FormatSlack, w.LogLines < 0 || w.LogLines > maxLogLines:
		return fmt.Errorf("format must be %s or %s, and log_lines from 0 to %d", FormatJSON, FormatSlack, maxLogLines)
	}
	return checkWebhookURL(w.URL)
}

// CheckForCluster refuses the settings that only the controller of managed jobs can honour.
func (t *Task) CheckForCluster() error {
	managedOnly := []Setting{
		SettingEventCallback, SettingSchedule, SettingPreemptible, SettingBurstAfter, SettingDeadline, SettingBudget, SettingArtifacts,
		SettingKeepFailed,
	}
	for _, setting := range t.Settings() {
		if slices.Contains(managedOnly, setting) {
			return fmt.Errorf("%s is for managed jobs; remove it from the task, or use `aloft jobs launch`", setting)
		}
	}
	return nil
}

// ArtifactPatterns returns the task's artifacts with its envs filled in. A name that is not among them stays as it is written.
// A value such as [64,64] stands for itself, and not for a set of characters.
func (t *Task) ArtifactPatterns() (patterns []string) {
	p := newParser(Options{})
	for _, written := range t.Artifacts {
		patterns = append(patterns, p.expand(yamlfile.Pos{}, written, anyReference(), func(name string) (string, bool) {
			value, ok := t.Envs[name]
			return glob.EscapeBrackets(value), ok
		}))
	}
	return patterns
}
