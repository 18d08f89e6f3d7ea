// Package diagnose says why a pod waits or has died, in words that lead to the fix. It uses no network.
package diagnose

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

var assigned = regexp.MustCompile(`^Successfully assigned \S+ to (\S+)`)

// Events is what happened to one object, oldest first.
type Events []*corev1.Event

// When is the last time that an event happened.
func When(e *corev1.Event) time.Time {
	var series time.Time
	if e.Series != nil {
		series = e.Series.LastObservedTime.Time
	}
	for _, t := range []time.Time{series, e.LastTimestamp.Time, e.EventTime.Time} {
		if !t.IsZero() {
			return t
		}
	}
	return e.CreationTimestamp.Time
}

// InOrder sorts events. Within one second their names decide, which end in a finer time.
func InOrder(events []*corev1.Event) Events {
	return slices.SortedStableFunc(slices.Values(events), func(a, b *corev1.Event) int {
		return cmp.Or(When(a).Compare(When(b)), strings.Compare(a.Name, b.Name))
	})
}

// ByUID groups events by their object. Names would not do, as they recur.
func ByUID(events []*corev1.Event) map[types.UID]Events {
	groups := map[types.UID]Events{}
	for _, e := range InOrder(events) {
		groups[e.InvolvedObject.UID] = append(groups[e.InvolvedObject.UID], e)
	}
	return groups
}

// OfLatest returns the events of the last object to have had a name.
func OfLatest(events []*corev1.Event, name string) Events {
	var latest Events
	for _, group := range ByUID(events) {
		if group[0].InvolvedObject.Name == name && (latest == nil || When(group[0]).After(When(latest[0]))) {
			latest = group
		}
	}
	return latest
}

// Last is the newest event with one of the reasons, or nil.
func (events Events) Last(reasons ...string) *corev1.Event {
	return events.last(func(e *corev1.Event) bool { return slices.Contains(reasons, e.Reason) })
}

// LastWarning is the newest warning, or nil.
func (events Events) LastWarning() *corev1.Event {
	return events.last(func(e *corev1.Event) bool { return e.Type == corev1.EventTypeWarning })
}

func (events Events) last(test func(*corev1.Event) bool) *corev1.Event {
	for _, e := range slices.Backward(events) {
		if test(e) {
			return e
		}
	}
	return nil
}

// Node is the node that a pod was scheduled to, or is empty.
func (events Events) Node() string {
	if e := events.Last("Scheduled"); e != nil {
		if match := assigned.FindStringSubmatch(e.Message); match != nil {
			return match[1]
		}
	}
	return ""
}

// Gone says what happened to a pod that no longer exists, from its events and its node's. It is empty if they do not tell.
func Gone(pod, node Events) string {
	where := "its node"
	if name := pod.Node(); name != "" {
		where += " " + name
	}
	if e := pod.Last("Stopped"); e != nil { // Kueue's
		return byKueue(strings.Contains(e.Message, "Preempted"), e.Message)
	}
	if e := pod.Last("Preempted"); e != nil {
		return "it was preempted by a pod of higher priority (" + e.Message + ")"
	}
	if e := pod.Last("Evicted"); e != nil {
		return evicted(e.Message)
	}
	if e := node.Last("DeletingNode", "RemovingNode", "ScaleDown"); e != nil && len(pod) > 0 && !When(e).Before(When(pod[0])) {
		return where + " was removed (" + e.Message + ")"
	}
	notReady := pod.Last("NodeNotReady") != nil
	if e := pod.Last("TaintManagerEviction"); e != nil && strings.HasPrefix(e.Message, "Marking") {
		if notReady {
			return where + " was lost, and Kubernetes gave the pod up"
		}
		return "it was evicted, as " + where + " got a taint that it does not tolerate"
	}
	switch {
	case pod.Last("Killing") != nil:
		return "its pod was deleted or drained from " + where
	case notReady:
		return where + " stopped answering, and the pod was deleted"
	}
	return ""
}
