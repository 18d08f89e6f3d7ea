package gcp_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/testenv"
)

// request is a queued resource.
type request struct {
	zone, state string
	node        json.RawMessage
	serial      int
	// lists counts how often it has been listed in its state.
	lists int
}

func (f *fake) answerQueue(verb, zone string, req *http.Request, body []byte) (int, string) {
	switch verb {
	case "list":
		return http.StatusOK, f.listQueue(zone)
	case "create":
		var asked struct {
			TPU struct {
				NodeSpec []struct{ Node json.RawMessage }
			}
		}
		_ = json.Unmarshal(body, &asked) // it has been checked
		name := req.URL.Query().Get("queuedResourceId")
		f.creates = append(f.creates, zone+" "+string(body))
		if f.queue[name] != nil {
			return http.StatusConflict, ""
		}
		f.queue[name] = &request{zone: zone, node: asked.TPU.NodeSpec[0].Node, serial: f.serial}
		f.advance(name, f.queueState)
		return http.StatusOK, f.operation(true, [2]string{})
	}
	name := path.Base(req.URL.Path)
	switch q := f.queue[name]; {
	case q == nil:
		return http.StatusNotFound, ""
	case q.state == "PROVISIONING" || q.state == "ACTIVE" && req.URL.Query().Get("force") != "true":
		f.t.Errorf("a queued resource that is %s cannot be deleted with %s", q.state, req.URL)
		return http.StatusBadRequest, ""
	}
	f.advance(name, "SUSPENDED")
	delete(f.queue, name)
	return http.StatusOK, f.operation(true, [2]string{})
}

// advance moves a request to a state, and gives it a node for as long as it is active.
func (f *fake) advance(name, state string) {
	q := f.queue[name]
	q.state, q.lists = state, 0
	m := f.machines[name]
	if state == "ACTIVE" {
		f.create(q.zone, name, q.node)
	} else if m != nil {
		for _, host := range m.hosts {
			host.Off()
		}
		delete(f.machines, name)
	}
}

func (f *fake) listQueue(zone string) string {
	var listed []string
	for name, q := range f.queue {
		q.lists++
		if zone == "-" || zone == q.zone {
			listed = append(listed, fmt.Sprintf(`{"name": "projects/research/locations/%s/queuedResources/%s",
				"createTime": "2030-01-01T00:00:00.%06dZ",
				"tpu": {"nodeSpec": [{"node": %s}]}, "state": {"state": %q,
					"failedData": {"error": {"message": "It has expired."}}}}`, q.zone, name, q.serial, q.node, q.state))
		}
	}
	return `{"queuedResources": [` + strings.Join(listed, ",") + "]}"
}

// advanceOnceSeen moves the only request on, once aloft has had the chance to act on its state.
func (f *fake) advanceOnceSeen(state string) {
	f.t.Helper()
	testenv.Eventually(f.t, 2*time.Minute, func() (err error) {
		f.with(func() {
			err = fmt.Errorf("no queued resource has been listed thrice, after %d creates", len(f.creates))
			for name, q := range f.queue {
				if q.lists >= 3 {
					f.advance(name, state)
					err = nil
				}
			}
		})
		return err
	})
}

type queueTest struct {
	*vmtest.World
	*fake
	launch []string
}

func newQueueTest(t *testing.T, state string) queueTest {
	t.Parallel()
	w, api := subject().Setup(t)
	f := api.(*fake)
	f.with(func() { f.queueState = state })
	task := w.User.Write("task.yaml", `
resources: {accelerators: tpu-v4-16, use_spot: true, accelerator_args: {gcp_queued_resource: true}}
run: echo host $SKYPILOT_NODE_RANK of $SKYPILOT_NUM_NODES`)
	return queueTest{w, f, subject().Launch("pod", task)}
}

// begin starts the launch. Its output is complete once it has been waited for.
func (q queueTest) begin() (*exec.Cmd, *bytes.Buffer) {
	cmd, output := q.User.Command(q.launch...), &bytes.Buffer{}
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		q.t.Fatal(err)
	}
	return cmd, output
}

func (q queueTest) wantNothingLeft() {
	q.t.Helper()
	if c := q.Status(); c.Status != "gone" || len(q.Leftovers()) > 0 {
		q.t.Fatalf("the cluster is %s, and has left %q", c.Status, q.Leftovers())
	}
}

func TestAQueuedTPUIsAwaitedReplacedAndEndsItself(t *testing.T) {
	q := newQueueTest(t, "WAITING_FOR_RESOURCES")
	launch, output := q.begin()
	q.advanceOnceSeen("ACTIVE")
	if err := launch.Wait(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	vmtest.Want(t, output.String(), "up to 30 minutes", "waiting in Google's queue", "host 1 of 2")
	q.with(func() {
		vmtest.Want(t, q.creates[0], `"validUntilDuration":"1800s"`, `"spot":{}`, `"parent":"projects/research/locations/us-central1-a"`)
	})
	vmtest.Want(t, q.User.Run("stop", "-y", "pod").Stderr, "queued resource cannot be stopped")

	q.with(func() {
		for name := range q.queue {
			q.advance(name, "SUSPENDED")
		}
	})
	vmtest.Want(t, q.User.Must("status", "-r"), "INIT", "suspended")
	q.with(func() { q.queueState = "ACTIVE" })
	vmtest.Want(t, q.User.Must(q.launch...), "host 1 of 2")

	q.User.Must("autostop", "-y", "pod", "-i", "0", "--down")
	vmtest.AwaitRunning(t, q.fake, 0)
	q.with(func() {
		if len(q.queue) > 0 {
			t.Error("autodown left the queued resource")
		}
	})
	q.wantNothingLeft()
}

func TestAQueuedRequestThatExpiresIsRemoved(t *testing.T) {
	q := newQueueTest(t, "FAILED")
	vmtest.Want(t, q.User.Run(q.launch...).Stderr, "It has expired.", "left nothing behind")
	q.wantNothingLeft()
}

func TestCtrlCWaitsUntilAQueuedRequestCanBeDeleted(t *testing.T) {
	q := newQueueTest(t, "WAITING_FOR_RESOURCES")
	launch, output := q.begin()
	q.advanceOnceSeen("PROVISIONING")
	if err := launch.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	q.advanceOnceSeen("ACTIVE")
	if err := launch.Wait(); err == nil {
		t.Errorf("the interrupted launch succeeded:\n%s", output)
	}
	q.wantNothingLeft()
}

func TestAQueuedRequestWithoutARecordIsDiscovered(t *testing.T) {
	q := newQueueTest(t, "ACCEPTED")
	launch, _ := q.begin()
	q.advanceOnceSeen("WAITING_FOR_RESOURCES")
	_, _ = launch.Process.Kill(), launch.Wait()
	q.LoseState("state.db*")
	vmtest.Want(t, q.User.Run("status", "--discover").Output(), "pod")
	q.User.Must("down", "-y", "pod")
	q.wantNothingLeft()
}
