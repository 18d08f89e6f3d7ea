package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Stage is how far a pod has come.
type Stage int

// The stages.
const (
	// Queued is held back by a scheduling gate.
	Queued Stage = iota
	Unscheduled
	Starting
	Running
	// Unreachable was running when its node stopped answering, and may still be.
	Unreachable
	// Dead will not run, or not again.
	Dead
)

// How long a starting pod may wait for one and the same reason.
const (
	// PatienceForWork is for pulling an image and running init containers.
	PatienceForWork = time.Hour
	// patienceForTrouble outlasts the six minutes in which a volume is taken from a lost node.
	patienceForTrouble = 10 * time.Minute
	// patienceForRegistry covers the kubelet's first four attempts at a pull.
	patienceForRegistry = 2 * time.Minute
	// patienceForAbsence is for something that only a person can supply.
	patienceForAbsence = 15 * time.Second
)

// Verdict is the state of a pod.
type Verdict struct {
	Stage Stage
	// Reason is empty if the pod runs, or has nothing to wait for.
	Reason string
	// Warning is what is wrong with a pod that runs all the same. Crashed means that it is a failed sidecar.
	Warning string
	Crashed bool
	// Patience is how long a starting pod may stay as it is.
	Patience time.Duration
	// Since is when an unreachable pod became so.
	Since time.Time
}

func dead(format string, args ...any) Verdict {
	return Verdict{Stage: Dead, Reason: fmt.Sprintf(format, args...)}
}

// Pod returns the state of a pod, whose jobs run in the main container. Its events are optional, and add detail.
func Pod(pod *corev1.Pod, main string, events Events) Verdict {
	if cause := disruption(pod, events); cause != "" {
		return dead("%s", cause)
	}
	if pod.DeletionTimestamp != nil {
		if ready := condition(pod, corev1.PodReady); isCutOff(pod) && ready.LastTransitionTime.Time.Before(deletedAt(pod)) {
			return dead("its node %s stopped answering, and the pod is being deleted", pod.Spec.NodeName)
		}
		return dead("its pod is being deleted")
	}
	if len(pod.Spec.SchedulingGates) > 0 {
		return Verdict{Stage: Queued, Reason: "held by the scheduling gate " + pod.Spec.SchedulingGates[0].Name}
	}
	if scheduled := condition(pod, corev1.PodScheduled); pod.Spec.NodeName == "" && scheduled.Status != corev1.ConditionTrue {
		return Verdict{Stage: Unscheduled, Reason: scheduled.Message}
	}
	if verdict, decided := containers(pod, main, events); decided {
		return verdict
	}
	switch phase := pod.Status.Phase; {
	case phase == corev1.PodFailed, phase == corev1.PodSucceeded:
		return dead("its pod has ended%s", detail(condition(pod, corev1.PodReady).Message))
	case phase == corev1.PodUnknown, isCutOff(pod):
		return Verdict{
			Stage: Unreachable, Since: condition(pod, corev1.PodReady).LastTransitionTime.Time,
			Reason: "its node " + pod.Spec.NodeName + " is not answering; the pod may still be running",
		}
	case phase == corev1.PodRunning && pod.Status.PodIP != "":
		return running(pod)
	}
	return starting(events)
}

func deletedAt(pod *corev1.Pod) time.Time {
	return pod.DeletionTimestamp.Add(-time.Duration(*cmp.Or(pod.DeletionGracePeriodSeconds, new(int64))) * time.Second).Add(time.Second)
}

// isCutOff reports whether the control plane, and not the kubelet, has marked a pod as not ready.
func isCutOff(pod *corev1.Pod) bool {
	ready := condition(pod, corev1.PodReady)
	return ready.Status == corev1.ConditionFalse && ready.Reason != "ReadinessGatesNotReady" &&
		condition(pod, corev1.ContainersReady).Status == corev1.ConditionTrue
}

// NodeIsLost reports whether no kubelet is there to confirm a pod's end.
func NodeIsLost(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodUnknown || isCutOff(pod) }

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

// disruption is what Kubernetes or Kueue has done to a pod, or is empty.
func disruption(pod *corev1.Pod, events Events) string {
	if c := condition(pod, "TerminationTarget"); c.Status == corev1.ConditionTrue {
		return byKueue(strings.HasSuffix(c.Reason, "Preempted"), c.Message)
	}
	if pod.Status.Reason == "Evicted" {
		return evicted(pod.Status.Message)
	}
	node := pod.Spec.NodeName
	// An eviction that was decided but then not carried out leaves its condition behind for a while.
	if c := condition(pod, corev1.DisruptionTarget); c.Status == corev1.ConditionTrue &&
		(pod.DeletionTimestamp != nil || pod.Status.Phase != corev1.PodRunning) {
		switch {
		case c.Reason == corev1.PodReasonPreemptionByScheduler:
			return "it was preempted by a pod of higher priority"
		case c.Reason == "EvictionByEvictionAPI":
			return "it was evicted, as when its node " + node + " is drained"
		case c.Reason == "DeletionByPodGC", c.Reason == "DeletionByTaintManager" && isCutOff(pod):
			return "its node " + node + " was lost, and Kubernetes gave the pod up"
		case c.Reason == "DeletionByTaintManager":
			// Deleted early enough, a pod is never marked as not ready.
			return "it was evicted, as its node " + node + " was lost or got a taint that it does not tolerate"
		}
		return "its node " + node + " ended it" + detail(c.Message)
	}
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" {
		return "its node " + node + " ended it: " + pod.Status.Reason + detail(pod.Status.Message)
	}
	if e := events.Last("Evicted"); e != nil { // it can come before the status does
		return evicted(e.Message)
	}
	return ""
}

func byKueue(preempted bool, message string) string {
	if preempted {
		return "Kueue preempted it" + detail(message) + "; launch again to queue again"
	}
	return "Kueue stopped it" + detail(message)
}

func evicted(message string) string {
	advice := ""
	switch lower := strings.ToLower(message); {
	case strings.Contains(lower, "ephemeral"), strings.Contains(lower, "emptydir"), strings.Contains(lower, "diskpressure"):
		advice = "; ask for more with resources.ephemeral_storage"
	case strings.Contains(lower, "memory"):
		advice = "; ask for more with --memory"
	}
	return "it was evicted" + detail(message) + advice
}

// detail is a message of Kubernetes, on one line and in brackets.
func detail(message string) string {
	if message = strings.Join(strings.Fields(message), " "); message == "" {
		return ""
	}
	return " (" + strings.TrimSuffix(message, ".") + ")"
}
