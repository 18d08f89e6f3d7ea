package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

const (
	// quickStart is how long pods get to run before anyone asks why they do not.
	quickStart = 2 * time.Second
	// burstPause lets the changes that come in a burst be checked together.
	burstPause = 10 * time.Millisecond
	// watchLag is how long a new pod may take to show in the watch.
	watchLag = 2500 * time.Millisecond
)

// podWait is the wait for a cluster's pods to run.
type podWait struct {
	*launch
	begun time.Time
	// deadline extends the timeout while an autoscaler is at work.
	deadline time.Time
	created  []*corev1.Pod
	// seen is the last state of each pod, and reasons when each reason to wait was first met.
	seen    map[types.UID]*corev1.Pod
	reasons map[string]time.Time

	investigating bool
	podEvents     *kubeapi.Cache[*corev1.Event]
	workload      *kubeapi.Cache[*kubeapi.Workload]
	said          string
	saidAt        time.Time
}

// await returns the pods once all of them run.
func (l *launch) await(ctx context.Context, pods []*corev1.Pod) ([]*corev1.Pod, error) {
	v := &podWait{launch: l, begun: time.Now(), created: pods, seen: map[types.UID]*corev1.Pod{}, reasons: map[string]time.Time{}}
	for {
		changed := l.changed.Next()
		if running, err := v.checkPods(ctx); running != nil || err != nil {
			return running, err
		}
		select {
		case <-changed:
			time.Sleep(min(burstPause, time.Duration(len(pods))*time.Millisecond))
		case <-time.After(time.Second / 2):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// checkPods returns the pods if all run, and an error if they never will. Otherwise it reports progress.
func (v *podWait) checkPods(ctx context.Context) ([]*corev1.Pod, error) {
	pods, err := v.current(ctx)
	if err != nil {
		return nil, err
	}
	all, _ := v.podEvents.Snapshot() // events only add detail
	events := diagnose.ByUID(all)
	waiting := map[string]int{}
	var unscheduled []*corev1.Pod
	for i, pod := range pods {
		if v.shouldTryLoaded(pod) {
			return nil, errPullFailed
		}
		verdict := diagnose.Pod(pod, manifest.Container, events[pod.UID])
		switch verdict.Stage {
		case diagnose.Running:
			// A pod that ran before may hold someone's work, and stays whatever its sidecars do.
			if verdict.Crashed && v.created[i].Status.Phase != corev1.PodRunning {
				return nil, fmt.Errorf("%s did not start: %s", nodeName(pod), verdict.Warning)
			}
			continue
		case diagnose.Dead, diagnose.Unreachable:
			return nil, fmt.Errorf("%s did not start: %s", nodeName(pod), verdict.Reason)
		case diagnose.Starting:
			if waited := v.waitedFor(pod, verdict.Reason); v.hasWaitedTooLong(waited, verdict.Patience) {
				return nil, fmt.Errorf("%s did not start within %s: %s", nodeName(pod), waited.Round(time.Second), verdict.Reason)
			}
		case diagnose.Queued, diagnose.Unscheduled:
			unscheduled = append(unscheduled, pod)
			if verdict.Reason != "" {
				v.watchCauses(ctx)
			}
			verdict.Reason = v.whyUnscheduled(pod, verdict, events[pod.UID])
		}
		waiting[verdict.Reason]++
	}
	if len(waiting) == 0 {
		return pods, nil
	}
	if time.Since(v.begun) > quickStart {
		v.watchCauses(ctx)
	}
	if v.investigating {
		v.report(waiting)
	}
	if len(unscheduled) > 0 && v.investigating && v.Queued != nil && (v.mayWaitLong() || !v.deadline.IsZero()) && v.mayBeLeftWaiting() {
		v.Queued()
	}
	if len(unscheduled) > 0 && v.investigating && v.isOverdue(len(unscheduled)) {
		return nil, provider.Errorf(provider.ThisOffer, "%s", v.explainUnscheduled(ctx, unscheduled, events[unscheduled[0].UID]))
	}
	return nil, nil
}

// current returns the latest state of each pod, and fails if one has gone.
func (v *podWait) current(ctx context.Context) ([]*corev1.Pod, error) {
	listed, err := v.pods.Snapshot()
	if err != nil {
		return nil, err
	}
	present := make(map[types.UID]bool, len(listed))
	for _, pod := range listed {
		v.seen[pod.UID], present[pod.UID] = pod, true
	}
	pods := make([]*corev1.Pod, len(v.created))
	for i, pod := range v.created {
		pods[i] = cmp.Or(v.seen[pod.UID], pod)
		if present[pod.UID] || v.seen[pod.UID] == nil && time.Since(v.begun) < watchLag {
			continue
		}
		if now, err := v.client.Pods().Get(ctx, pod.Name); err != nil {
			return nil, err
		} else if now == nil || now.UID != pod.UID {
			cause := causeOfLoss(ctx, v.client, diagnose.ByUID(eventsOf(ctx, v.client, "Pod", pod.Name))[pod.UID])
			return nil, fmt.Errorf("%s did not start: %s", nodeName(pod), cmp.Or(cause, "its pod was deleted"))
		}
	}
	return pods, nil
}

func (v *podWait) waitedFor(pod *corev1.Pod, reason string) time.Duration {
	// The details in brackets can differ with each attempt.
	gist, _, _ := strings.Cut(reason, " (")
	key := pod.Name + " " + gist
	if v.reasons[key].IsZero() {
		v.reasons[key] = time.Now()
	}
	return time.Since(v.reasons[key])
}

// watchCauses starts to follow what explains a wait. A launch that goes well never needs it.
func (v *podWait) watchCauses(ctx context.Context) {
	if v.investigating {
		return
	}
	v.investigating = true
	filter := kubeapi.Filter{Fields: "involvedObject.kind=Pod"}
	if len(v.created) == 1 {
		filter.Fields += ",involvedObject.name=" + v.created[0].Name
	}
	// Without the right to read these, there is less to say.
	v.podEvents, _ = v.client.Events().WatchCache(ctx, filter, &v.changed)
	if isQueued(v.created[0]) {
		if workloads, err := v.client.Workloads(ctx); err == nil {
			v.workload, _ = workloads.WatchCache(ctx, kubeapi.Filter{Fields: "metadata.name=" + v.Ref.CloudName}, &v.changed)
		}
	}
}

func (v *podWait) whyUnscheduled(pod *corev1.Pod, verdict diagnose.Verdict, events diagnose.Events) string {
	if verdict.Stage == diagnose.Queued && isQueued(pod) {
		return "waiting in the queue " + pod.Labels[manifest.LabelQueue] + v.queueStatus()
	}
	news, growing := diagnose.Scaling(events)
	if growing && v.timeout >= 0 {
		// From when it was first heard of, so that a pod whose node never comes does give up.
		if until := time.Now().Add(scaleUpTimeout - v.waitedFor(pod, "scale-up")); until.After(v.deadline) {
			v.deadline = until
		}
	}
	reason := cmp.Or(diagnose.ParseRefusal(verdict.Reason).Brief(), "waiting for the scheduler")
	switch {
	case growing:
		return news
	case news != "":
		return reason + ", and " + news
	}
	return reason
}

// queueStatus is what Kueue says about the cluster's Workload.
func (v *podWait) queueStatus() string {
	workloads, _ := v.workload.Snapshot() // it only adds detail
	for _, workload := range workloads {
		for _, kind := range []string{"QuotaReserved", "Admitted"} {
			if c := meta.FindStatusCondition(workload.Status.Conditions, kind); c != nil && c.Status == metav1.ConditionFalse {
				return " (" + c.Message + ")"
			}
		}
		if meta.IsStatusConditionTrue(workload.Status.Conditions, "QuotaReserved") {
			return " (quota is reserved; its admission checks are under way)"
		}
	}
	return ""
}

// isOverdue is never true of pods that keep their place in a queue, unless some already hold a node.
func (v *podWait) isOverdue(unscheduled int) bool {
	if v.KeepsPlace && unscheduled == len(v.created) {
		return false
	}
	return v.timeout >= 0 && time.Since(v.begun) > v.timeout && time.Now().After(v.deadline)
}

// report says how many pods wait, and for what.
func (v *podWait) report(waiting map[string]int) {
	var total int
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(waiting)) {
		total += waiting[reason]
		if len(waiting) > 1 {
			reason = fmt.Sprintf("%d × %s", waiting[reason], reason)
		}
		parts = append(parts, reason)
	}
	text := fmt.Sprintf("%d of %d pods pending: %s", total, len(v.created), strings.Join(parts, "; "))
	if len(v.created) == 1 {
		text = "the pod is pending: " + parts[0]
	}
	if text != v.said && time.Since(v.saidAt) > time.Second/2 {
		v.events.Progressf("%s", text)
		v.said, v.saidAt = text, time.Now()
	}
}
