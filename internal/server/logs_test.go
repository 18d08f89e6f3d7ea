package server

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/server/protocol"
	"github.com/aloft-run/aloft/internal/store"
)

type logRequest struct {
	Request json.RawMessage `json:"request"`
	Skip    int64           `json:"skip"`
}

// cutFollower follows a log as the docs say, and loses its connection after each piece of output.
type cutFollower struct {
	*fixture
	secret string
	next   logRequest
	log    string
}

// readOnce reports whether the stream has ended.
func (c *cutFollower) readOnce() bool {
	body := bytes.NewReader(must(json.Marshal(c.next)))
	request := must(http.NewRequestWithContext(c.t.Context(), http.MethodPost, c.url+protocol.Prefix+"jobs/logs", body))
	request.Header = http.Header{
		"Authorization": {"Bearer " + c.secret}, "Accept": {protocol.FrameStream}, "Content-Type": {"application/json"},
	}
	response, err := (&http.Client{Timeout: time.Minute}).Do(request)
	if err != nil {
		c.t.Fatal(err)
	}
	defer response.Body.Close()
	for frames := json.NewDecoder(response.Body); ; {
		var frame protocol.Frame
		switch err := frames.Decode(&frame); {
		case err != nil || frame.Error != nil:
			c.t.Fatalf("after %q: %v, %v", c.log, err, frame.Error)
		case frame.Result != nil:
			return true
		case frame.Pin != nil:
			c.next.Request, c.next.Skip = frame.Pin, 0
		case len(frame.Output) > 0:
			c.log, c.next.Skip = c.log+string(frame.Output), c.next.Skip+int64(len(frame.Output))
			return false
		}
	}
}

func TestALogIsFollowedThroughManyCuts(t *testing.T) {
	type printed struct {
		task       int
		text, seen string
	}
	for name, c := range map[string]struct {
		group bool
		steps []printed
		last  string
	}{
		"a pipeline": {steps: []printed{{1, "later\n", ""}, {0, "one\n", "one\n"}, {0, "tw", "tw"}, {0, "o\n", "o\n"}}, last: "later\n"},
		"a group": {group: true, last: "[a] unended\n", steps: []printed{
			{1, "(b, pid=1) first\n", "(b, pid=1) first\n"},
			{0, "one\ntw", "[a] one\n"},
			{1, "50%\r", "[b] 50%\r"},
			{1, "done\n", "[b] done\n"},
			{0, "o\nunended", "[a] two\n"},
			{1, strings.Repeat("x", 64<<10), "[b] " + strings.Repeat("x", 64<<10) + "\n"},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f, ctx := start(t, ""), t.Context()
			ann := f.member("ann", auth.User)
			job := store.ManagedJob{Submission: "s", NumJobs: 1, Group: c.group, OwnerID: ann.User.ID, Workspace: "default", ServerOwner: "another"}
			for i, name := range []string{"a", "b"} {
				job.Tasks = append(job.Tasks, store.JobTask{Name: name, Status: store.JobRunning, Attempts: []store.JobAttempt{{Number: 1, Epoch: i}}})
			}
			must(0, f.state.AddJobs(ctx, job, nil, ""))
			follower := &cutFollower{fixture: f, secret: ann.Secret, next: logRequest{Request: []byte(`{"id": 1, "follow": true}`)}}
			var want string
			for _, step := range c.steps {
				id := store.LogID{Job: 1, Epoch: step.task}
				must(0, f.state.AppendLog(ctx, id, store.Chunk{Offset: must(f.state.LogSize(ctx, id)), Data: []byte(step.text)}))
				if step.seen != "" {
					follower.readOnce()
				}
				want += step.seen
			}
			ended := must(f.state.Job(ctx, 1))
			for i := range ended.Tasks {
				ended.Tasks[i].Status, ended.Tasks[i].Attempts[0].Ended = store.JobSucceeded, time.Now()
			}
			must(0, f.state.SaveJob(ctx, ended, ended.Epoch))
			follower.readOnce()
			if !follower.readOnce() || follower.log != want+c.last {
				t.Errorf("got %.200q, want %.200q", follower.log, want+c.last)
			}
		})
	}
}
