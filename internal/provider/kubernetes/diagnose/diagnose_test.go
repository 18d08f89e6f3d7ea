package diagnose_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
)

// events reads "Reason: message" lines, a second apart.
func events(lines ...string) (all diagnose.Events) {
	for i, line := range lines {
		reason, message, _ := strings.Cut(line, ": ")
		e := &corev1.Event{Reason: reason, Message: message, LastTimestamp: metav1.Unix(int64(i+1), 0)}
		if strings.HasPrefix(reason, "Failed") {
			e.Type = corev1.EventTypeWarning
		}
		all = append(all, e)
	}
	return all
}

// These are the states that the lab cannot be brought to, or not quickly.
func TestPod(t *testing.T) {
	waiting := func(reason, message string) string {
		return `{"phase":"Pending","containerStatuses":[{"name":"main","image":"img","state":{"waiting":{"reason":"` + reason + `","message":"` +
			message + `"}}}]}`
	}
	const running = `{"name":"main","state":{"running":{}}}`
	for _, c := range []struct {
		status string
		events diagnose.Events
		stage  diagnose.Stage
		says   string
	}{
		{waiting("ErrImagePull", "dial tcp: i/o timeout"), nil, diagnose.Starting, "is being retried"},
		{
			waiting("ImagePullBackOff", "Back-off"), events("Failed: Failed to pull image: 429 Too Many Requests"), diagnose.Starting,
			"is being retried",
		},
		{waiting("ImagePullBackOff", "Back-off"), events("Failed: Failed to pull image: not found"), diagnose.Dead, "check its name and tag"},
		{waiting("ErrImagePull", "401 Unauthorized"), nil, diagnose.Dead, "it needs a login"},
		{waiting("ErrImagePull", "dial tcp: lookup typo.example: no such host"), nil, diagnose.Dead, "cannot reach that registry"},
		{waiting("ErrImagePull", "x509: unknown authority"), nil, diagnose.Dead, "does not trust"},
		{waiting("ErrImagePull", "no match for platform in manifest: not found"), nil, diagnose.Dead, "kind of CPU"},
		{waiting("ErrImagePull", "write: no space left on device"), nil, diagnose.Dead, "disk is full"},
		{waiting("ContainerCreating", ""), events("FailedMount: slow", `Pulling: Pulling image "img"`), diagnose.Starting, `pulling image "img"`},
		{waiting("ContainerCreating", ""), events("FailedAttachVolume: Multi-Attach error"), diagnose.Starting, "Multi-Attach error"},
		{waiting("ContainerCreating", ""), events("Evicted: The node was low on resource: memory."), diagnose.Dead, "ask for more with --memory"},
		{`{"phase":"Unknown"}`, nil, diagnose.Unreachable, "is not answering"},
		{`{"phase":"Failed","reason":"UnexpectedAdmissionError","message":"no healthy devices"}`, nil, diagnose.Dead, "no healthy devices"},
		{
			`{"phase":"Running","conditions":[{"type":"TerminationTarget","status":"True","reason":"WorkloadEvictedDueToPodsReadyTimeout",
				"message":"slow"}]}`,
			nil, diagnose.Dead, "Kueue stopped it (slow)",
		},
		{
			`{"phase":"Failed","conditions":[{"type":"DisruptionTarget","status":"True","reason":"TerminationByKubelet",
				"message":"node shutdown"}]}`,
			nil, diagnose.Dead, "its node n ended it (node shutdown)",
		},
		{ // a readiness probe of the user's says nothing about the node
			`{"phase":"Running","podIP":"ip","conditions":[{"type":"Ready","status":"False"},{"type":"ContainersReady","status":"False"}],
				"containerStatuses":[` + running + `]}`,
			nil, diagnose.Running, "",
		},
		{ // nor does a helper that ends while jobs run
			`{"phase":"Running","podIP":"ip","containerStatuses":[` + running +
				`,{"name":"side","state":{"terminated":{"exitCode":1,"startedAt":"2026-01-01T00:00:00Z","finishedAt":"2026-01-01T01:00:00Z"}}}]}`,
			nil, diagnose.Running, "",
		},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n"}}
		if err := json.Unmarshal([]byte(c.status), &pod.Status); err != nil {
			t.Fatal(err)
		}
		if got := diagnose.Pod(pod, "main", c.events); got.Stage != c.stage || !strings.Contains(got.Reason, c.says) {
			t.Errorf("%s\n got %+v\nwant stage %d, %q", c.status, got, c.stage, c.says)
		}
	}
}

func TestGoneGivesTheStrongestCause(t *testing.T) {
	lost := []string{
		"Scheduled: Successfully assigned ns/p to n1", "NodeNotReady: Node is not ready", "TaintManagerEviction: Marking for deletion Pod ns/p",
	}
	for want, got := range map[string]string{
		"its node n1 was removed (Deleting node n1": diagnose.Gone(events(lost...),
			events("DeletingNode: Deleting node n1 because it does not exist")),
		"its node n1 was lost":          diagnose.Gone(events(lost...), nil),
		"its node n1 stopped answering": diagnose.Gone(events(lost[:2]...), nil),
		"got a taint":                   diagnose.Gone(events(lost[0], lost[2]), nil),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestEventsAreDatedByTheirLastOccurrenceAndMatchedByUID(t *testing.T) {
	all := events("Old: of the pod before", "Repeated: first", "Once: second")
	for i, uid := range []types.UID{"before", "now", "now"} {
		all[i].InvolvedObject = corev1.ObjectReference{Name: "p", UID: uid}
	}
	all[1].Series = &corev1.EventSeries{LastObservedTime: metav1.NewMicroTime(time.Unix(9, 0))}
	if got := diagnose.OfLatest(all, "p"); len(got) != 2 || got[1].Reason != "Repeated" {
		t.Errorf("got %v", got)
	}
}

func TestScaling(t *testing.T) {
	for line, want := range map[string]bool{
		"Nominated: Pod should schedule on: nodeclaim/gpu-x": true,
		"Nominated: Pod should schedule on: node/ip-1":       false,
		"NotTriggerScaleUp: max node group size reached":     false,
	} {
		if _, growing := diagnose.Scaling(events("TriggeredScaleUp: earlier", line)); growing != want {
			t.Errorf("%s: growing is %v", line, growing)
		}
	}
}
