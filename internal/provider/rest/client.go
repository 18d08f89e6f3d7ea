// Package rest is the one HTTP client of the clouds that have a plain JSON API. It bounds
// every request, repeats only those that are safe to repeat, and keeps keys out of errors.
package rest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

const (
	maxAttempts = 5
	// maxThrottled attempts last about a minute, which is the window of most rate limits.
	maxThrottled = 9
	maxReply     = 32 << 20
	firstPause   = 200 * time.Millisecond
	maxPause     = 30 * time.Second
	// A create may take long to answer, and giving up on it leaves its outcome unknown.
	readTimeout, changeTimeout = 30 * time.Second, 120 * time.Second
)

// Client calls one API.
type Client struct {
	HTTP func() *http.Client
	// Base is what each request's path is added to.
	Base string
	// Credential, if set, is asked before each request.
	Credential func(context.Context) (Credential, error)
	// ScopeOf, if set, says how far the cause of a refusal extends, where that may be beyond one offer.
	ScopeOf func(*Error) provider.FailureScope
	// Amend, if set, corrects a failure from the body of its reply, for an API whose errors are of no usual shape.
	Amend func(failure *Error, body []byte)
	// Advice says what to do about a key that is refused.
	Advice string
	// Patience, if set, is how long throttling is waited out, where that is longer than a minute.
	Patience time.Duration

	queue queue
}

// Credential is the header that proves who is asking.
type Credential struct {
	Header, Scheme, Secret string
}

// Bearer is the usual kind of credential.
func Bearer(secret string) Credential {
	return Credential{Header: "Authorization", Scheme: "Bearer ", Secret: secret}
}

// Value is what goes in the header.
func (c Credential) Value() string { return c.Scheme + c.Secret }

// Request is one call.
type Request struct {
	Method string
	// Path comes from Path, if any part of it is not a constant.
	Path  string
	Query url.Values
	// Body is sent as JSON, unless it is url.Values, which is sent as a form.
	Body any
	// Once means that doing this twice would make two of something. It is then
	// repeated only after a failure that shows that it was not done.
	Once bool
	// Secret is a part of Body to keep out of errors.
	Secret string
}

// Path joins segments, each of which stays one segment whatever it holds.
func Path(segments ...string) string {
	var path strings.Builder
	for _, segment := range segments {
		path.WriteString("/" + url.PathEscape(segment))
	}
	return path.String()
}

// Get reads a resource.
func Get[T any](ctx context.Context, c *Client, path string, query url.Values) (T, error) {
	return Do[T](ctx, c, Request{Method: http.MethodGet, Path: path, Query: query})
}

// Create posts something that must not be made twice.
func (c *Client) Create(ctx context.Context, path string, body any) error {
	return c.Send(ctx, Request{Method: http.MethodPost, Path: path, Body: body, Once: true})
}

// Do makes a request and decodes its reply. A reply that is not the JSON expected is an error, never an empty value.
func Do[T any](ctx context.Context, c *Client, req Request) (reply T, err error) {
	data, err := c.exchange(ctx, req)
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(data, &reply); err != nil || bytes.Equal(bytes.TrimSpace(data), []byte("null")) {
		// Replies hold tokens and passwords, so none is quoted.
		return reply, &Error{Call: req.describe(), Message: "the reply is not the JSON that was expected"}
	}
	return reply, nil
}

// Send makes a request whose reply is of no interest.
func (c *Client) Send(ctx context.Context, req Request) error {
	_, err := c.exchange(ctx, req)
	return err
}

// Remove sends a request to remove something. That it is gone already is success.
func (c *Client) Remove(ctx context.Context, req Request) error {
	if err := c.Send(ctx, req); StatusOf(err) != http.StatusNotFound {
		return err
	}
	return nil
}

// URL is where a request goes.
func (c *Client) URL(req Request) string {
	address := strings.TrimSuffix(c.Base, "/") + req.Path
	if len(req.Query) > 0 {
		address += "?" + req.Query.Encode()
	}
	return address
}

// Payload encodes the request's body.
func (r Request) Payload() (contentType string, data []byte) {
	switch body := r.Body.(type) {
	case nil:
		return "", nil
	case url.Values:
		return "application/x-www-form-urlencoded", []byte(body.Encode())
	}
	data, _ = json.Marshal(r.Body) // plain structs always encode
	return "application/json", data
}

func (r Request) describe() string { return r.Method + " " + r.Path }

func (c *Client) exchange(ctx context.Context, req Request) (data []byte, err error) {
	// With its jitter, a pause is between firstPause and maxPause.
	policy := retry.Policy{Pause: firstPause * 5 / 4, Growth: 2, MaxPause: maxPause * 5 / 6, Jitter: 0.2}
	var doubtful bool
	var paused *Error // the failure that the present pause follows
	began, faults := time.Now(), 0
	err = policy.Do(ctx, func(attempt int) (err error) {
		if err := c.queue.wait(ctx, req.describe(), paused != nil && paused.IsThrottling()); err != nil {
			return err
		}
		paused = nil
		var credential Credential
		if c.Credential != nil {
			if credential, err = c.Credential(ctx); err != nil {
				return err
			}
		}
		var failure *Error
		if data, failure = c.attempt(ctx, req, credential); failure == nil {
			return nil
		}
		failure.Call = req.describe()
		failure.redact(credential.Secret, req.Secret)
		if ctx.Err() != nil {
			return fmt.Errorf("%s: %w", failure.Call, context.Cause(ctx))
		}
		doubtful = doubtful || failure.MayHaveWorked()
		spent := attempt >= maxThrottled && time.Since(began) >= c.Patience
		if !failure.IsThrottling() {
			faults++
			spent = faults >= maxAttempts
		}
		if spent || !failure.isTransient() || req.Once && doubtful {
			return c.classify(failure, doubtful)
		}
		paused = failure
		pause := policy.Delay(attempt)
		if failure.retryAfter != nil && (*failure.retryAfter > 0 || attempt < maxThrottled) {
			pause = min(*failure.retryAfter, maxPause)
		}
		if failure.IsThrottling() {
			vm.NoteThrottling(ctx, pause)
		}
		return retry.After(pause, failure)
	})
	if paused != nil {
		return nil, fmt.Errorf("%w; then %w", paused, err)
	}
	return data, err
}

// classify gives a scope only to a definite refusal. A request of which any attempt may have worked has none.
func (c *Client) classify(failure *Error, doubtful bool) error {
	switch {
	case doubtful:
		return failure
	case failure.IsThrottling(): // the offer is not at fault, and the next one there would wait as long
		return provider.Errorf(provider.ThisRegion, "it still throttles after %s: %w", max(c.Patience, time.Minute), failure)
	case failure.Status == http.StatusUnauthorized || failure.Status == http.StatusForbidden:
		return provider.Errorf(provider.ThisProvider, "the API key was refused: %w; %s", failure, c.Advice)
	case failure.Status == 0 || failure.Status == http.StatusPaymentRequired:
		return &provider.Error{Scope: provider.ThisProvider, Err: failure}
	case c.ScopeOf != nil:
		return &provider.Error{Scope: c.ScopeOf(failure), Err: failure}
	}
	return &provider.Error{Scope: provider.ThisOffer, Err: failure}
}

func (c *Client) attempt(ctx context.Context, req Request, credential Credential) ([]byte, *Error) {
	timeout := changeTimeout
	if req.Method == http.MethodGet {
		timeout = readTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	contentType, payload := req.Payload()
	request, err := http.NewRequestWithContext(ctx, req.Method, c.URL(req), bytes.NewReader(payload))
	if err != nil {
		return nil, &Error{Status: http.StatusBadRequest, Message: "the API's address is not a URL"}
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "aloft")
	if contentType != "" {
		request.Header.Set("Content-Type", contentType)
	}
	if credential.Header != "" {
		request.Header.Set(credential.Header, credential.Value())
	}

	// A redirect would carry the key to another host, or turn a POST into a GET that seems to succeed.
	client := *c.HTTP()
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	resp, err := client.Do(request)
	if err != nil {
		return nil, unanswered(err)
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxReply+1))
	switch {
	case resp.StatusCode/100 != 2:
		failure := refusal(resp.StatusCode, data)
		if c.Amend != nil {
			c.Amend(failure, data)
		}
		if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); err == nil {
			failure.retryAfter = new(time.Duration(seconds) * time.Second)
		}
		return nil, failure
	case err != nil:
		return nil, unanswered(err)
	case len(data) > maxReply:
		return nil, &Error{Status: resp.StatusCode, Message: fmt.Sprintf("the reply is over the limit of %d MB", maxReply>>20)}
	}
	return data, nil
}

func unanswered(err error) *Error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	failure := &Error{Message: err.Error()}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		failure.unsent = op.Op == "dial" || op.Op == "proxyconnect"
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		failure.noSuchHost = lookup.IsNotFound
	}
	return failure
}
