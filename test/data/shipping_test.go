package data_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/stores"
)

// inbox is the lines that a store has had, each as "CLUSTER JOB NAME STEP RANK TEAM: TEXT".
type inbox struct {
	mu    sync.Mutex
	lines map[string]int
}

func (in *inbox) add(labels map[string]string, text string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.lines == nil {
		in.lines = map[string]int{}
	}
	in.lines[fmt.Sprintf("%s %s %s %s %s %s: %s",
		labels["cluster"], labels["job_id"], labels["job_name"], labels["step"], labels["rank"], labels["team"], text)]++
}

func (in *inbox) lacks(wanted ...string) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, line := range wanted {
		if in.lines[line] == 0 {
			return fmt.Errorf("the store has %d lines, but not %q", len(in.lines), line)
		}
	}
	return nil
}

const chatty = `{name: train, num_nodes: 2, setup: echo ready, run: 'seq 2500; printf "last \"word\" \xff"'}`

func wantChatty(t *testing.T, in *inbox) {
	t.Helper()
	for rank := range 2 {
		prefix := fmt.Sprintf("c 1 train run %d ml: ", rank)
		wanted := []string{fmt.Sprintf("c 1 train setup %d ml: ready", rank), prefix + "last \"word\" \ufffd"}
		for n := range 2500 {
			wanted = append(wanted, fmt.Sprint(prefix, n+1))
		}
		if err := in.lacks(wanted...); err != nil {
			t.Error(err)
		}
	}
}

func TestLogsReachCloudWatch(t *testing.T) {
	t.Parallel()
	moto := stores.Moto(t, labHost(t))
	u := user{testenv.NewUser(t), t}
	u.Write("~/.aloft/config.yaml", "logs: {store: aws, aws: {log_group_name: runs, additional_tags: {team: ml}}}")
	u.has(u.fails(u.launch("c", chatty)...), "CloudWatch needs a region")
	u.Vars = u.Vars.With(moto.Vars)
	// A launch waits only briefly for the store, and moto is slow to load a service. Only new settings are tried again.
	attempt := 0
	testenv.Eventually(t, 2*time.Minute, func() error {
		attempt++
		tag := fmt.Sprint("logs.aws.additional_tags.attempt=a", attempt)
		output := u.Run(u.launch("c", "num_nodes: 2", "--config", "logs.aws.auto_create_group=false", "--config", tag)...).Output()
		if strings.Contains(output, "did not answer") {
			return errors.New(output)
		}
		u.has(output, "The log store is not taking lines.*log group does not exist")
		return nil
	})
	u.Must(u.launch("c", chatty)...)
	u.Must("down", "-y", "c")

	req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, moto.URL,
		strings.NewReader(`{"logGroupName": "runs", "logStreamNamePrefix": "skypilot-c/1-"}`))
	req.Header = http.Header{
		"X-Amz-Target": {"Logs_20140328.FilterLogEvents"}, "Content-Type": {"application/x-amz-json-1.1"},
		"Authorization": {"AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/logs/aws4_request, SignedHeaders=host, Signature=0"},
	}
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	var found struct{ Events []struct{ Message string } }
	err = json.NewDecoder(res.Body).Decode(&found)
	var in inbox
	for _, event := range found.Events {
		var fields map[string]string
		err = errors.Join(err, json.Unmarshal([]byte(event.Message), &fields))
		in.add(fields, fields["log"])
	}
	wantChatty(t, &in)
	if err != nil {
		t.Error(err)
	}
}

func TestLogsReachCloudLogging(t *testing.T) {
	t.Parallel()
	account, token := serviceAccount(t)
	var in inbox
	endpoint := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var write struct {
			LogName  string
			Resource struct{ Type string }
			Labels   map[string]string
			Entries  []struct{ TextPayload string }
		}
		if json.NewDecoder(r.Body).Decode(&write) != nil || r.URL.Path != "/v2/entries:write" ||
			r.Header.Get("Authorization") != "Bearer "+token ||
			write.LogName != "projects/lab/logs/aloft" || write.Resource.Type == "" {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		for _, entry := range write.Entries {
			in.add(write.Labels, entry.TextPayload)
		}
		_, _ = io.WriteString(w, "{}")
	}))
	u := user{testenv.NewUser(t), t}
	u.has(u.fails(u.launch("c", chatty, "--config", "logs.gcp.project_id=lab")...), "a logs section without logs.store")
	u.Write("~/key.json", account)
	u.Write("~/.aloft/config.yaml",
		"logs: {store: gcp, gcp: {credentials_file: ~/key.json, additional_labels: {team: ml}, endpoint: '"+endpoint+"'}}")
	u.Must(u.launch("c", chatty)...)
	u.Must("down", "-y", "c")
	wantChatty(t, &in)
}

func TestLogsOutlastAnOutageAndARestart(t *testing.T) {
	t.Parallel()
	type value struct{ StringValue string }
	var in inbox
	var hung atomic.Bool
	var waiting atomic.Int32
	endpoint := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var export struct {
			ResourceLogs [1]struct {
				Resource struct {
					Attributes []struct {
						Key   string
						Value value
					}
				}
				ScopeLogs [1]struct{ LogRecords []struct{ Body value } }
			}
		}
		body, _ := io.ReadAll(r.Body)
		if json.Unmarshal(body, &export) != nil || r.URL.Path != "/v1/logs" || r.Header.Get("Authorization") != "Bearer a b" {
			http.Error(w, "who are you?", http.StatusUnauthorized)
			return
		} else if hung.Load() {
			waiting.Add(1)
			<-r.Context().Done()
			return
		}
		labels := map[string]string{}
		for _, attribute := range export.ResourceLogs[0].Resource.Attributes {
			labels[attribute.Key] = attribute.Value.StringValue
		}
		for _, record := range export.ResourceLogs[0].ScopeLogs[0].LogRecords {
			in.add(labels, record.Body.StringValue)
		}
	}))
	u := user{testenv.NewUser(t), t}
	u.Write("~/.aloft/config.yaml", "logs: {store: otlp, otlp: {additional_labels: {team: ml}, endpoint: '"+endpoint+"'}}")
	u.has(u.Run(u.launch("c", "{name: early, run: echo before the key}")...).Output(), "not taking lines.*401 Unauthorized: who are you",
		"SUCCEEDED")
	u.Must(u.launch("c", "secrets: {OTEL_EXPORTER_OTLP_HEADERS: Authorization=Bearer%20a%20b}")...)
	testenv.Eventually(t, time.Minute, func() error { return in.lacks("c 1 early run 0 ml: before the key") })

	// The job ends while the store has not answered at all.
	hung.Store(true)
	u.Must("exec", "c", "-n", "loud", "seq 20000")
	testenv.Eventually(t, time.Minute, func() error {
		if waiting.Load() == 0 {
			return errors.New("no request is waiting")
		}
		return nil
	})
	hung.Store(false)
	u.process("supervisor.json").Signal(syscall.SIGHUP)
	var wanted []string
	for n := range 20_000 {
		wanted = append(wanted, fmt.Sprint("c 2 loud run 0 ml: ", n+1))
	}
	testenv.Eventually(t, time.Minute, func() error { return in.lacks(wanted...) })

	hung.Store(true)
	u.Must("exec", "c", "echo too late")
	u.has(u.Run("down", "-y", "c").Output(), "Some logs of c may be lost: 9 bytes of logs have not reached the store")
}
