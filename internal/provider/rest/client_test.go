package rest

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
)

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func reply(status int, body string) transport {
	return func(*http.Request) (*http.Response, error) {
		header := http.Header{"Location": {"http://127.0.0.1/elsewhere"}, "Retry-After": {"7"}}
		return &http.Response{StatusCode: status, Header: header, Body: io.NopCloser(strings.NewReader(body))}, nil
	}
}

func failing(err error) transport {
	return func(*http.Request) (*http.Response, error) { return nil, err }
}

func hanging(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func clientOf(serve transport) *Client {
	return &Client{
		HTTP: func() *http.Client { return &http.Client{Transport: serve} }, Base: "http://127.0.0.1/v1",
		Credential: func(context.Context) (Credential, error) { return Bearer("hunter2"), nil },
	}
}

func TestOnlyWhatIsSafeIsRepeated(t *testing.T) {
	for name, test := range map[string]struct {
		serve          transport
		reads, creates int
		mayHaveWorked  bool
	}{
		"throttled":        {reply(429, ""), 9, 9, false},
		"throttled by 403": {reply(403, `{"error": {"message": "Slower.", "errors": [{"reason": "rateLimitExceeded"}]}}`), 9, 9, false},
		"forbidden":        {reply(403, `{"error": {"message": "No.", "errors": [{"reason": "forbidden"}]}}`), 1, 1, false},
		"not connected":    {failing(&net.OpError{Op: "dial", Err: io.EOF}), 5, 5, false},
		"no such host":     {failing(&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}), 1, 1, false},
		"refused":          {reply(400, ""), 1, 1, false},
		"redirected":       {reply(302, ""), 1, 1, false},
		"a server's fault": {reply(503, ""), 5, 1, true},
		"a lost reply":     {failing(io.ErrUnexpectedEOF), 5, 1, true},
		"no answer":        {hanging, 5, 1, true},
		"a web page":       {reply(200, "<html>"), 1, 1, true},
		"null":             {reply(200, "null"), 1, 1, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			calls := map[string]int{}
			c := clientOf(func(r *http.Request) (*http.Response, error) {
				calls[r.Method]++
				return test.serve(r)
			})
			_, readErr := Get[[]int](t.Context(), c, "/boxes", nil)
			_, err := Do[[]int](t.Context(), c, Request{Method: http.MethodPost, Path: "/boxes", Once: true})
			_, definite := errors.AsType[*provider.Error](err)
			if readErr == nil || err == nil || calls["GET"] != test.reads || calls["POST"] != test.creates || definite == test.mayHaveWorked {
				t.Errorf("%s: calls %v, errors %v and %v", name, calls, readErr, err)
			}
		})
	}
}

func TestEndlessThrottlingBlamesNeitherTheKeyNorTheOffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clientOf(reply(403, `{"error": {"message": "Slower.", "errors": [{"reason": "userRateLimitExceeded"}]}}`))
		if err := c.Create(t.Context(), "/boxes", nil); provider.ScopeOf(err) != provider.ThisRegion || strings.Contains(err.Error(), "key") {
			t.Errorf("got %v, with the scope %v", err, provider.ScopeOf(err))
		}
	})
}

func TestThrottlingIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		c := clientOf(func(r *http.Request) (*http.Response, error) {
			body, _ := io.ReadAll(r.Body)
			if time.Since(start) > 0 && r.Header.Get("Authorization") == "Bearer hunter2" {
				return reply(201, string(body))(r)
			}
			return reply(429, "")(r)
		})
		if got, err := Do[int](t.Context(), c, Request{Method: http.MethodPost, Path: "/boxes", Body: 42, Once: true}); got != 42 ||
			time.Since(start) != 7*time.Second {
			t.Errorf("got %v, %v after %s", got, err, time.Since(start))
		}
	})
}

func TestCancellingEndsARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		if _, err := Get[int](ctx, clientOf(hanging), "/boxes", nil); !errors.Is(err, context.DeadlineExceeded) ||
			time.Since(start) != time.Second {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}

func TestErrorsAreReadableAndHoldNoKey(t *testing.T) {
	for body, want := range map[string]string{
		`{"error": {"code": "a/b", "message": "No."}}`:           "No. (GET /boxes: 400 a/b)",
		`{"errors": [{"code": "over_quota", "message": "No."}]}`: "No. (GET /boxes: 400 over_quota)",
		`{"id": "forbidden", "message": "No."}`:                  "No. (GET /boxes: 400 forbidden)",
		`{"code": 3, "message": "No."}`:                          "No. (GET /boxes: 400)",
		`{"error": "No.", "message": "Other."}`:                  "No. (GET /boxes: 400)",
		`{"detail": "hunter2 is wrong"}`:                         "<redacted> is wrong (GET /boxes: 400)",
		"":                                                       "Bad Request (GET /boxes: 400)",
		strings.Repeat("x", 297) + "hunter2":                     strings.Repeat("x", 297) + "<re… (GET /boxes: 400)",
	} {
		if _, err := Get[int](t.Context(), clientOf(reply(400, body)), "/boxes", nil); err == nil || err.Error() != want {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func TestANameStaysOneSegment(t *testing.T) {
	if got := Path("projects", "a/../b?c=d"); got != "/projects/a%2F..%2Fb%3Fc=d" {
		t.Error(got)
	}
}

func TestAListingIsWholeOrAnError(t *testing.T) {
	pages := func(last, broken int) ([]int, error) {
		return Pages(func(page int) ([]int, bool, error) {
			if page == broken {
				return nil, false, io.EOF
			}
			return []int{page}, page != last, nil
		})
	}
	if all, err := pages(3, 0); len(all) != 3 || err != nil {
		t.Errorf("got %v, %v", all, err)
	}
	for _, broken := range []int{2, 0} {
		if all, err := pages(0, broken); all != nil || err == nil {
			t.Errorf("got %v, %v", all, err)
		}
	}
}

func TestAListingThatShiftsIsWholeOrAnError(t *testing.T) {
	for deletions, wantErr := range map[int]bool{0: false, 1: false, 3: false, 2 * maxReadings: true} {
		synctest.Test(t, func(t *testing.T) {
			var account []int
			for i := range 100 {
				account = append(account, i)
			}
			left := deletions
			listed, err := ShiftingPages(t.Context(), strconv.Itoa, func(page int) ([]int, bool, error) {
				items := slices.Clone(account[min((page-1)*10, len(account)):min(page*10, len(account))])
				if page == 1 && left > 0 {
					account, left = account[1:], left-1
				}
				return items, page*10 < len(account), nil
			})
			if (err != nil) != wantErr || err == nil && !slices.Equal(listed, account) {
				t.Errorf("with %d deletions, got %d of %d items and %v", deletions, len(listed), len(account), err)
			}
		})
	}
}
