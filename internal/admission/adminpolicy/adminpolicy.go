// Package adminpolicy asks a policy server or a Python class, in SkyPilot's protocol, to rewrite or reject a request.
package adminpolicy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/environ"
)

const (
	timeout   = 30 * time.Second
	maxAnswer = 8 << 20
)

// Question is a request for a policy to judge. Task and Config are YAML.
type Question struct {
	Task, Config     string
	UserID, UserName string
	Action, Cluster  string
	IdleMinutes      *int

	Down, DryRun, AtClient bool
}

// Answer is the task and the config to go on with, as YAML.
type Answer struct {
	Task   string `json:"task"`
	Config string `json:"skypilot_config"`
}

// RejectedError is a policy's no.
type RejectedError struct{ Reason string }

func (e *RejectedError) Error() string { return "the admin policy rejected the request: " + e.Reason }

type request struct {
	Answer
	User    string  `json:"user"`
	Name    string  `json:"request_name"`
	Options options `json:"request_options"`
	// The versions are SkyPilot's own, and so are null.
	AtClient         bool    `json:"at_client_side"`
	ClientVersion    *string `json:"client_version"`
	ClientAPIVersion *int    `json:"client_api_version"`
}

type options struct {
	Cluster     *string `json:"cluster_name"`
	IdleMinutes *int    `json:"idle_minutes_to_autostop"`
	Down        bool    `json:"down"`
	DryRun      bool    `json:"dryrun"`
}

// Ask puts a question to a policy, which is a URL or a Python class. A class runs with vars as its environment.
func Ask(ctx context.Context, python *Interpreters, policy string, vars environ.Vars, q Question) (Answer, error) {
	body := request{
		Answer: Answer{q.Task, q.Config}, User: fmt.Sprintf("id: %q\nname: %q\n", q.UserID, q.UserName), Name: q.Action,
		Options: options{IdleMinutes: q.IdleMinutes, Down: q.Down, DryRun: q.DryRun}, AtClient: q.AtClient,
	}
	if q.Cluster != "" {
		body.Options.Cluster = &q.Cluster
	}
	// Both ways, the object is sent inside a JSON string.
	object, _ := json.Marshal(body) // plain structs always encode
	quoted, _ := json.Marshal(string(object))
	send := post
	if !strings.Contains(policy, "://") {
		send = func(ctx context.Context, class string, body []byte) (int, []byte, error) {
			return python.post(ctx, class, vars, body)
		}
	}
	status, reply, err := send(ctx, policy, quoted)
	switch {
	case err != nil:
		return Answer{}, fmt.Errorf("asking the admin policy, without which nothing runs: %w", err)
	case status == http.StatusBadRequest:
		return Answer{}, &RejectedError{fmt.Sprintf("%.2000s", bytes.TrimSpace(unquote(reply)))}
	case status != http.StatusOK:
		return Answer{}, fmt.Errorf("the admin policy, without which nothing runs, answered with the status %d", status)
	}
	var answer Answer
	if err := json.Unmarshal(unquote(reply), &answer); err != nil || answer.Task == "" || answer.Config == "" {
		return Answer{}, errors.New("the admin policy's answer is not JSON with a task and a skypilot_config")
	}
	return answer, nil
}

// unquote returns what is inside a JSON string, and any other reply as it is.
func unquote(reply []byte) []byte {
	var inner string
	if json.Unmarshal(reply, &inner) != nil {
		return reply
	}
	return []byte(inner)
}

func withAnswerTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it did not answer within %s", timeout))
}

func post(ctx context.Context, address string, body []byte) (status int, reply []byte, err error) {
	ctx, cancel := withAnswerTimeout(ctx)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return 0, nil, errors.New("admin_policy is not a valid URL")
	}
	req.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return 0, nil, failed.Err // the URL may hold a secret
	} else if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	reply, err = io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	return response.StatusCode, reply, err
}
