package jobs_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

// inbox is a webhook that keeps what it is sent.
type inbox struct {
	*httptest.Server
	mu     sync.Mutex
	bodies string
}

func newInbox(t *testing.T) *inbox {
	box := &inbox{}
	box.Server = httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		box.mu.Lock()
		defer box.mu.Unlock()
		box.bodies += r.URL.Path + " " + string(body) + "\n"
	}))
	t.Cleanup(box.Close)
	return box
}

func (b *inbox) text() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bodies
}

func TestResultsOfAFailedJob(t *testing.T) {
	box := newInbox(t)
	u := onThisMachine(t)
	u.Write("~/.aloft/config.yaml", "{allowed_clouds: [local], api_server: {max_artifacts_mb: 1}}")
	id := u.submit(`
name: train
num_nodes: 2
envs: {RUN: r1}
secrets: {KEY: key-5e1f9a}
artifacts: [out/$RUN, "*.pt", absent]
notify: [`+box.URL+`/url-77c2, {url: `+box.URL+`/slack, format: slack, states: [running, failed], log_lines: 2}]
run: |
  mkdir -p out/r1; echo rank $SKYPILOT_NODE_RANK >out/r1/metrics; ln -s $OUT out/r1/escape
  [ $SKYPILOT_NODE_RANK = 1 ] && exec touch $OUT/worker
  until [ -e $OUT/worker ]; do sleep 0.1; done
  head -c 2000000 /dev/zero >big.pt; echo weights >small.pt; echo "the key is $KEY"; exit 3`, "--keep-failed", "30m")
	u.has(u.finish(id, 100), "stay for (29|30)m.*aloft ssh train-1.*jobs cancel 1", "jobs cp 1:")
	u.has(u.Run("jobs", "cp", "1:", "all").Output(), `1.9 MiB left out, past the limit of 1.0 MiB[^\n]*"big.pt"`, "nothing at absent",
		"Skipped 2 link", "Fetched 3 files")
	u.Must("jobs", "cp", "1:small.pt", "renamed")
	u.has(u.read("all/out/r1/metrics")+u.read("all/_worker1/out/r1/metrics")+u.read("renamed"), `\Arank 0\nrank 1\nweights\n\z`)
	u.has(u.Run("jobs", "cp", "1:typo", "none/").Stderr, `no artifact "typo"; it has .*"small.pt"`)

	// The machines are still there, where cp takes globs in both directions.
	u.has(u.Must("jobs", "queue"), "FAILED.*aloft ssh train-1")
	u.Must("cp", "train-1:*.pt", "models")
	u.Must("cp", "all/**/metrics", "train-1:back")
	u.has(u.read("models/small.pt")+u.Must("ssh", "train-1", "cd ~/sky_workdir; find back -type f | sort"),
		`\Aweights\nback/_worker1/out/r1/metrics\nback/out/r1/metrics\n\z`)
	u.has(u.Run("cp", "train-1:*.typo", ".").Stderr, "nothing on the node matches")
	u.has(u.Must("jobs", "cancel", "-y", "-n", "train"), "Cancelling 1 managed job")
	u.awaitDone()
	u.has(u.Run("status", "train-1").Output()+u.rows(id)[0].Status, "not found.*FAILED")

	u.has(box.text(), `/url-77c2 \{[^\n]*"job_name":"train"[^\n]*"status":"FAILED","cause":"[^"]*code 3[^\n]*the key is .u003credacted`,
		"/slack [^\n]*RUNNING.*/slack [^\n]*FAILED[^\n]*```", "!key-5e1f9a", `!"status":"RUNNING"`)
	u.has(u.Must("jobs", "queue", "-o", "json")+u.Run("jobs", "logs", "--controller", "1").Output(), "!url-77c2")
	u.MustNotKeep("url-77c2")
	if _, err := os.Stat(filepath.Join(u.Dir, "none")); err == nil {
		t.Error("a fetch that failed has made its destination")
	}

	file := u.Write("cluster.yaml", "{run: 'true', artifacts: [out], service: {replicas: 1}, resources: {ports: 8080}}")
	for _, command := range []string{"launch -y", "exec dev", "serve up -y"} {
		u.has(u.Run(append(strings.Fields(command), file)...).Stderr, "artifacts is for managed jobs")
	}
}

func TestAPolicyNeverSeesAWebhookAndCannotLoseIt(t *testing.T) {
	box, questions := newInbox(t), make(chan string, 100)
	u := onThisMachine(t)
	policy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		question, _ := io.ReadAll(r.Body)
		questions <- string(question)
		_, _ = w.Write(question) // a question has the task and the config in the form of an answer
	}))
	defer policy.Close()
	u.Write("~/.aloft/config.yaml", "allowed_clouds: [local]\nadmin_policy: "+policy.URL)
	u.submit("{secrets: {HOOK: null}, notify: $HOOK, run: 'true'}", "--secret", "HOOK="+box.URL+"/url-41d8")
	u.awaitDone()
	u.has(box.text(), `\A/url-41d8 [^\n]*"status":"SUCCEEDED"[^\n]*\n\z`)
	for range max(1, len(questions)) {
		u.has(<-questions, "notify", "!url-41d8")
	}
}

func TestKeptMachinesEndWithNoController(t *testing.T) {
	u := onThisMachine(t)
	id := u.submit("{name: lone, keep_failed: 25s, run: exit 1}")
	u.finish(id, 100)
	// The controller sets the timer just after the failure.
	u.until("the timer is set", func() bool { return strings.Contains(u.Must("status", "-o", "json", "lone-1"), `"autostop": 1,`) })
	u.killController()
	u.Must("ssh", "lone-1", "true")
	u.until("the machines have gone", func() bool { return u.Run("ssh", "lone-1", "true").Code != 0 })
}

func TestArtifactsOnAPoolAndOfACancelledPipeline(t *testing.T) {
	u := onThisMachine(t)
	u.Must("jobs", "pool", "apply", "-y", "-p", "p", u.Write("pool.yaml", "pool: {workers: 1}"))
	u.Write("src/config.txt", "as sent")
	shard := "{workdir: src, artifacts: [config.txt, out], run: '[ $SKYPILOT_JOB_RANK = 2 ] || echo $SKYPILOT_JOB_RANK >out'}"
	u.submit(shard, "-p", "p", "--num-jobs", "3", "-n", "shard")
	u.has(u.Must("jobs", "cp", "--wait", "-n", "sh*", "all"), "Fetched 5 files .* of 3 jobs")
	u.has(u.read("all/1/out")+u.read("all/2/out")+u.read("all/3/config.txt"), `\A0\n1\nas sent\z`)
	partial := u.Run("jobs", "cp", "1-3:out", "some")
	u.has(fmt.Sprint(partial.Code, partial.Stderr, u.read("some/2/out")), `\A1.*nothing was fetched of 1 job: 3\n1\n\z`)
	u.has(u.Run("jobs", "launch", "-y", "-p", "p", "--keep-failed", "1m", "true").Stderr, "cannot honour keep_failed")

	id := u.submit(`
name: steps
---
{name: a, artifacts: f, run: echo 1 >f}
---
{name: b, artifacts: f, run: echo 2 >f; echo begun; sleep 60}`)
	u.awaitLog(id, "begun")
	u.has(u.Must("status", "-o", "json", "b-4"), `"autostop": 720,`) // its files would go with it, so it waits long for its controller
	u.has(u.Run("jobs", "cp", "4:b", ".").Stderr, "is RUNNING.*--wait")
	u.Must("jobs", "cancel", "-y", "4")
	u.Must("jobs", "cp", "--wait", "4:*/f", "steps")
	u.has(u.read("steps/a/f")+u.read("steps/b/f"), `\A1\n2\n\z`)
}

func TestResultsOnATeamServer(t *testing.T) {
	t.Parallel()
	box, cluster := newInbox(t), testenv.Kubernetes(t)
	_, image, _ := testenv.Images()
	host := cluster.NewUser(image)
	server := host.StartAPIServer()
	ada, bob := adopt(t, server.NewMember("ada", "user")), user{server.NewMember("bob", "user"), t}
	task := "{name: own, artifacts: private.txt, notify: '" + box.URL + "/hook', keep_failed: 1h, run: 'echo mine >private.txt; exit 1'}"
	launch := []string{"jobs", "launch", "-dy", ada.Write("task.yaml", task)}
	ada.has(ada.Run(launch...).Stderr, "cannot honour notify: 127.0.0.1 is not at an address.*allowed_webhook_addresses")

	host.Write("~/.sky/config.yaml", "api_server: {allowed_webhook_addresses: [127.0.0.1]}")
	ada.until("the server has read its config", func() bool { return ada.Run(launch...).Code == 0 })
	ada.Must("jobs", "cp", "--wait", "1:", "got")
	host.Must("jobs", "cp", "1:private.txt", ".")
	ada.has(ada.read("got/private.txt")+user{host, t}.read("private.txt"), `\Amine\nmine\n\z`)
	ada.has(ada.Must("ssh", "own-1", "cat ~/sky_workdir/private.txt"), "mine")
	for _, picked := range [][]string{{"1:"}, {"-u", "-n", "own"}} {
		bob.has(bob.Run(append(append([]string{"jobs", "cp"}, picked...), ".")...).Stderr, "someone else's")
	}
	bob.has(bob.Must("jobs", "queue", "-u", "-o", "json"), "!private.txt")
	ada.Must("jobs", "cancel", "-y", "1")
	ada.awaitDone()
	ada.has(box.text(), `"user":"ada","status":"FAILED"`)
	if left := cluster.Leftovers(); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}
