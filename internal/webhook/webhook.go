// Package webhook tells a URL what has become of a managed job. The URL is a secret, and is in no error.
package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const postTimeout = 10 * time.Second

// Message is a change of a task's state. It is also the body of the format json.
type Message struct {
	// ID is the same each time that one message is sent.
	ID      string    `json:"id"`
	Time    time.Time `json:"time"`
	JobID   int       `json:"job_id"`
	JobName string    `json:"job_name"`
	// Task is set in a job of several tasks.
	Task    string `json:"task,omitempty"`
	User    string `json:"user"`
	Status  string `json:"status"`
	Cause   string `json:"cause,omitempty"`
	Attempt int    `json:"attempt,omitempty"`
	// Values are those of the job's place in a sweep, as NAME=VALUE.
	Values []string `json:"values,omitempty"`
	// Link is the job's page in the dashboard.
	Link string   `json:"link,omitempty"`
	Log  []string `json:"log"`
}

// JSON returns the message as plain JSON.
func (m Message) JSON() []byte {
	if m.Log == nil {
		m.Log = []string{}
	}
	body, _ := json.Marshal(m) // plain structs always encode
	return body
}

// Slack returns the message as Slack's incoming webhooks take it. A job's text cannot mention anyone, or leave its block of code.
func (m Message) Slack() []byte {
	// Slack cuts a text of over 4,000 characters in two, in the middle of the block.
	const longestCause, longestLog = 500, 2800
	job := escapeSlack(fmt.Sprintf("Job %d (%s)", m.JobID, strings.Join(append([]string{m.JobName}, m.Values...), " ")))
	if m.Link != "" {
		job = "<" + escapeSlack(m.Link) + "|" + job + ">"
	}
	if m.Task != "" {
		job += ", task " + escapeSlack(m.Task) + ","
	}
	text := fmt.Sprintf("%s of %s is *%s*", job, escapeSlack(m.User), m.Status)
	if m.Cause != "" {
		text += ": " + escapeSlack(fmt.Sprintf("%.*s", longestCause, m.Cause))
	}
	log := escapeSlack(strings.Join(m.Log, "\n"))
	for len(log) > longestLog {
		_, log, _ = strings.Cut(log, "\n")
	}
	if log != "" {
		text += "\n```\n" + log + "\n```"
	}
	return slackBody(text)
}

func escapeSlack(text string) string {
	return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "`", "'").Replace(text)
}

func slackBody(text string) []byte {
	body, _ := json.Marshal(struct { // plain structs always encode
		Text string `json:"text"`
	}{text})
	return body
}

// StatusError is an answer that is not a success.
type StatusError struct {
	Code int
	// RetryAfter is how long the receiver has asked for, if it has.
	RetryAfter time.Duration
}

func (e *StatusError) Error() string {
	text := fmt.Sprintf("it answered %d %s", e.Code, http.StatusText(e.Code))
	if e.Code/100 == 3 {
		text += ", and aloft follows no redirect"
	}
	return text
}

// Temporary reports whether the same request may work later.
func (e *StatusError) Temporary() bool {
	return e.Code >= http.StatusInternalServerError || e.Code == http.StatusTooManyRequests || e.Code == http.StatusRequestTimeout
}

// Post sends a body once. It follows no redirect, and reads nothing of the answer but its status.
func Post(ctx context.Context, transport http.RoundTripper, address string, body []byte) error {
	ctx, cancel := context.WithTimeoutCause(ctx, postTimeout, fmt.Errorf("it did not answer within %s", postTimeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return errors.New("its URL is malformed")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "aloft")
	request.Close = true
	client := http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 == 2 {
		return nil
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16) // without it, the caller picks a pause
	return &StatusError{Code: response.StatusCode, RetryAfter: time.Duration(seconds) * time.Second}
}
