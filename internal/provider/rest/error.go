package rest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// longestMessage keeps an error page from filling a terminal.
const longestMessage = 300

// Error is a request that failed.
type Error struct {
	// Call is the method and path.
	Call string
	// Status is 0 if there was no usable answer.
	Status int
	// Code is the API's own name for the failure.
	Code    string
	Message string

	retryAfter         *time.Duration
	unsent, noSuchHost bool
	// reason is how Google tells throttling from a lack of rights, as it answers both with 403.
	reason string
}

func (e *Error) Error() string {
	if e.Status == 0 {
		return e.Call + ": " + e.Message
	}
	return fmt.Sprintf("%s (%s: %s)", cmp.Or(e.Message, http.StatusText(e.Status)), e.Call,
		strings.TrimSpace(fmt.Sprint(e.Status, " ", e.Code)))
}

// MayHaveWorked reports whether the cloud may have done what was asked all the same.
func (e *Error) MayHaveWorked() bool { return !e.unsent && e.Status/100 != 3 && e.Status/100 != 4 }

// Mentions reports whether the code or message has one of the phrases, which are in lower case.
func (e *Error) Mentions(phrases ...string) bool {
	text := strings.ToLower(e.Code + " " + e.Message)
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			return true
		}
	}
	return false
}

// IsThrottling reports whether the request came too soon after others.
func (e *Error) IsThrottling() bool {
	return e.Status == http.StatusTooManyRequests || e.reason == "rateLimitExceeded" || e.reason == "userRateLimitExceeded"
}

// isTransient reports whether the same request could fare better in a moment.
func (e *Error) isTransient() bool {
	return e.Status == 0 && !e.noSuchHost || e.IsThrottling() || e.Status >= 500
}

// redact comes before the cut, which could otherwise leave half of a key.
func (e *Error) redact(secrets ...string) {
	for _, secret := range secrets {
		if secret != "" {
			e.Code, e.Message = strings.ReplaceAll(e.Code, secret, "<redacted>"), strings.ReplaceAll(e.Message, secret, "<redacted>")
		}
	}
	if e.Message = strings.Join(strings.Fields(e.Message), " "); len(e.Message) > longestMessage {
		e.Message = strings.ToValidUTF8(e.Message[:longestMessage], "") + "…"
	}
}

// Failure returns the failed request behind an error. Without one, it returns an Error that mentions nothing.
func Failure(err error) *Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	return &Error{unsent: true}
}

// StatusOf returns the HTTP status behind an error, or 0.
func StatusOf(err error) int { return Failure(err).Status }

// errorBody is the union of the shapes in which the APIs report an error.
type errorBody struct {
	Code         json.RawMessage `json:"code"`
	ID           json.RawMessage `json:"id"`
	ErrorCode    json.RawMessage `json:"errorCode"`
	Message      json.RawMessage `json:"message"`
	ErrorMessage json.RawMessage `json:"errorMessage"`
	Detail       json.RawMessage `json:"detail"`
	Reason       json.RawMessage `json:"reason"`
	Error        json.RawMessage `json:"error"`
	Errors       []errorBody     `json:"errors"`
}

func refusal(status int, body []byte) *Error {
	var c errorBody
	if json.Unmarshal(body, &c) != nil {
		return &Error{Status: status, Message: string(body)}
	}
	var nested errorBody
	if len(c.Errors) > 0 {
		c = c.Errors[0]
	} else if json.Unmarshal(c.Error, &nested) == nil && nested.Message != nil {
		c = nested
	}
	failure := &Error{
		Status:  status,
		Code:    cmp.Or(text(c.Code), text(c.ErrorCode), text(c.ID)),
		Message: cmp.Or(text(c.Error), text(c.Message), text(c.ErrorMessage), text(c.Detail), string(body)),
	}
	if len(c.Errors) > 0 {
		failure.reason = text(c.Errors[0].Reason)
	}
	return failure
}

// text returns a JSON string's value, and "" for anything else.
func text(raw json.RawMessage) (s string) {
	_ = json.Unmarshal(raw, &s)
	return s
}
