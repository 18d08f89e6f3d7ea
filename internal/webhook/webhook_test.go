package webhook

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/base/egress"
	"github.com/aloft-run/aloft/internal/base/mask"
)

func TestPostStaysWithinThePolicyAndNeverNamesTheURL(t *testing.T) {
	var hits atomic.Int64
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hits.Add(1)
		switch r.URL.Path {
		case "/hush/moved":
			http.Redirect(w, r, "/hush/ok", http.StatusTemporaryRedirect)
		case "/hush/busy":
			w.Header().Set("Retry-After", "7")
			http.Error(w, "hush", http.StatusTooManyRequests)
		case "/hush/drop":
			panic(http.ErrAbortHandler)
		}
	}))
	defer receiver.Close()
	byName := strings.Replace(receiver.URL, "127.0.0.1", "localhost", 1)
	for _, test := range []struct {
		allowed, url, want string
		hits               int64
	}{
		{"127.0.0.1", receiver.URL + "/hush/ok", "", 1},
		{"127.0.0.0/8", byName + "/hush/ok", "", 1},
		{"", receiver.URL + "/hush/ok", "not at an address", 0},
		{"127.0.0.2", receiver.URL + "/hush/ok", "not at an address", 0},
		{"localhost", byName + "/hush/ok", "not at an address", 0}, // a listed name opens no private address
		{"127.0.0.1", receiver.URL + "/hush/moved", "follows no redirect", 1},
		{"127.0.0.1", receiver.URL + "/hush/busy", "429", 1},
		{"127.0.0.1", receiver.URL + "/hush/drop", "EOF", 1},
	} {
		policy := egress.Policy{OnlyListed: true}
		_ = policy.Allow(test.allowed) // the empty entry allows nothing
		err := Post(t.Context(), policy.Transport(nil), test.url, []byte("{}"))
		if got := hits.Swap(0); got != test.hits || (err == nil) != (test.want == "") {
			t.Errorf("%+v: %d requests, %v", test, got, err)
		} else if err != nil && (!strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "hush")) {
			t.Errorf("%+v: %v", test, err)
		}
		if answer, ok := errors.AsType[*StatusError](err); ok && answer.Temporary() != (answer.RetryAfter == 7*time.Second) {
			t.Errorf("%+v: %+v", test, answer)
		}
	}
}

func TestLastLinesReadAsOnATerminalAndHoldNoSecret(t *testing.T) {
	log := "first\n\x1b[31mred\x1b[0m\r\n1%\r99%\n(pid=1) key-line-one\n(pid=1) key-line-two\n" +
		strings.Repeat("x", longestLine-3) + "token-long\n"
	got := LastLines([]byte(log), 5, mask.Secrets("key-line-one\nkey-line-two", "token-", "token-long", "1"))
	want := []string{"red", "99%", "(pid=1) <redacted>", "(pid=1) <redacted>", strings.Repeat("x", longestLine-3) + "<re"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAJobsTextStaysTextInSlack(t *testing.T) {
	m := Message{JobID: 7, JobName: "train", Values: []string{"LR=0.1"}, User: "ada", Status: "FAILED", Cause: "<!channel>"}
	m.Link = "https://a/jobs/7"
	m.Log = append(slices.Repeat([]string{strings.Repeat("&", 100)}, 50), "``` <@U1>")
	var body struct{ Text string }
	if err := json.Unmarshal(m.Slack(), &body); err != nil {
		t.Fatal(err)
	}
	if !strings.HasPrefix(body.Text, "<https://a/jobs/7|Job 7 (train LR=0.1)> of ada is *FAILED*: &lt;!channel&gt;\n```\n&amp;") ||
		!strings.HasSuffix(body.Text, "\n''' &lt;@U1&gt;\n```") || len(body.Text) > 4000 {
		t.Errorf("the text is %s", body.Text)
	}
}
