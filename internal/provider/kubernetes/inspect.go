package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// An empty list of pods beside a living anchor is believed only after this many more looks.
	rechecks     = 5
	recheckPause = 500 * time.Millisecond
	// maxCauses bounds the lost pods whose events are read.
	maxCauses = 6
)

// Inspect implements provider.Provider.
func (p *Provider) Inspect(ctx context.Context, ref provider.Ref) (provider.Inventory, error) {
	client, err := p.client(ref.Place)
	if err != nil {
		return provider.Inventory{}, err
	}
	var anchor *corev1.ConfigMap
	var pods []*corev1.Pod
	var note *corev1.Event
	listPods := func() (err error) {
		pods, err = client.Pods().List(ctx, kubeapi.Filter{Labels: manifest.Selector(ref)})
		return err
	}
	err = callAll(listPods,
		func() (err error) { anchor, err = client.ConfigMaps().Get(ctx, ref.CloudName); return err },
		func() error { note, _ = client.Events().Get(ctx, manifest.AutodownNoteName(ref)); return nil }, // it only adds detail
	)
	if !isAnchor(anchor, ref) {
		anchor = nil
	}
	if err == nil && anchor != nil && anchor.Annotations[manifest.AnnotationDurable] != "" {
		return durableInventory(ref, anchor, pods), nil
	}
	if err == nil && anchor != nil && len(pods) == 0 {
		if outcome, _ := readOutcome(ctx, client, ref); outcome != nil { // it only adds detail
			return provider.Inventory{Ended: &wire.Ending{Time: outcome.Job.Ended, Reason: "its managed job had ended", Outcome: outcome}}, nil
		}
	}
	for look := 0; err == nil && anchor != nil && len(pods) == 0 && look < rechecks; look++ {
		if err = wake.After(ctx, recheckPause); err == nil {
			err = listPods()
		}
	}
	if err != nil {
		return provider.Inventory{}, err
	}
	if anchor == nil { // the pods of a deleted anchor are as good as gone, but orphans are not
		pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return len(pod.OwnerReferences) > 0 })
		if len(pods) == 0 {
			return provider.Inventory{Ended: endingOf(ctx, client, note)}, p.checkIdentity(ref)
		}
	}
	return inventory(ctx, client, ref, anchor, pods), nil
}

func inventory(
	ctx context.Context, client *kubeapi.Client, ref provider.Ref, anchor *corev1.ConfigMap, pods []*corev1.Pod,
) provider.Inventory {
	var found provider.Inventory
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return manifest.Index(a) - manifest.Index(b) })
	asked := 0
	for _, pod := range pods {
		verdict := diagnose.Pod(pod, manifest.Container, nil)
		// The event of an eviction can come before the pod's status says so.
		if (verdict.Stage == diagnose.Starting || verdict.Stage == diagnose.Dead) && asked < maxCauses {
			asked++
			verdict = diagnose.Pod(pod, manifest.Container, diagnose.ByUID(eventsOf(ctx, client, "Pod", pod.Name))[pod.UID])
		}
		if pod.Status.Phase == corev1.PodSucceeded && !hasJustEnded(pod) {
			found.Causes = append(found.Causes, nodeName(pod)+": "+verdict.Reason)
		} else {
			found.Nodes = append(found.Nodes, nodeOf(pod, verdict))
		}
	}
	if anchor == nil {
		return found
	}
	expected, _ := strconv.Atoi(anchor.Annotations[manifest.AnnotationNodes]) // aloft wrote it
	for index := 0; index < expected && asked < maxCauses; index++ {
		if name := manifest.PodName(ref, index); !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == name }) {
			asked++
			events := diagnose.OfLatest(eventsOf(ctx, client, "Pod", name), name)
			if len(events) > 0 && diagnose.When(events[len(events)-1]).Before(anchor.CreationTimestamp.Time) {
				continue // an earlier cluster's
			}
			if cause := causeOfLoss(ctx, client, events); cause != "" {
				found.Causes = append(found.Causes, wire.NodeName(index)+": "+cause)
			}
		}
	}
	return found
}

// hasJustEnded reports whether a pod's kubelet may yet say why it ended, which forgetting it now would lose.
func hasJustEnded(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		ended := status.State.Terminated
		return ended != nil && time.Since(ended.FinishedAt.Time) < time.Minute
	})
}

// endingOf says how a cluster ended whose anchor is gone. A pod may not write
// events, so all there is to go on is that autodown was set, and when the head stopped.
func endingOf(ctx context.Context, client *kubeapi.Client, note *corev1.Event) *wire.Ending {
	if note == nil || note.Reason != manifest.AutodownSet {
		return nil
	}
	head := diagnose.OfLatest(eventsOf(ctx, client, "Pod", note.InvolvedObject.Name), note.InvolvedObject.Name)
	if len(head) > 0 && head[0].InvolvedObject.UID != note.InvolvedObject.UID {
		return nil // the note is an earlier cluster's
	}
	ending := &wire.Ending{Time: time.Now(), Reason: note.Message}
	if stopped := head.Last("Killing"); stopped != nil {
		ending.Time = diagnose.When(stopped)
	}
	const clockSkew = 30 * time.Second
	if ending.Time.Add(clockSkew).Before(manifest.AutodownEarliest(note)) {
		ending.Reason = "it was deleted outside aloft, before its autodown was due"
	}
	return ending
}

// eventsOf returns the events of the objects that have had a name. They only add detail, so a failure returns none.
func eventsOf(ctx context.Context, client *kubeapi.Client, kind, name string) []*corev1.Event {
	events := client.Events()
	if kind == "Node" {
		events = events.In(metav1.NamespaceDefault)
	}
	found, _ := events.List(ctx, kubeapi.Filter{Fields: fmt.Sprintf("involvedObject.kind=%s,involvedObject.name=%s", kind, name)})
	return found
}

// causeOfLoss says what happened to a pod that is gone, as far as its events and its node's tell.
func causeOfLoss(ctx context.Context, client *kubeapi.Client, pod diagnose.Events) string {
	var node diagnose.Events
	if name := pod.Node(); name != "" {
		node = diagnose.InOrder(eventsOf(ctx, client, "Node", name))
	}
	return diagnose.Gone(pod, node)
}

func nodeName(pod *corev1.Pod) string { return wire.NodeName(manifest.Index(pod)) }

func nodeOf(pod *corev1.Pod, verdict diagnose.Verdict) provider.Node {
	node := provider.Node{
		Index: manifest.Index(pod), ID: pod.Name, Instance: string(pod.UID), IP: pod.Status.PodIP, Host: pod.Spec.NodeName,
		Warning: verdict.Warning, Problem: verdict.Reason, Dead: verdict.Stage == diagnose.Dead,
	}
	if instance := pod.Annotations[manifest.AnnotationDurable]; instance != "" {
		node.ID, node.Instance, node.Dead = durablePrefix+pod.Labels[manifest.LabelCluster], instance, false
	}
	if verdict.Stage == diagnose.Unscheduled {
		node.Problem = "it has no node yet: " + cmp.Or(diagnose.ParseRefusal(verdict.Reason).Brief(), "waiting for the scheduler")
	}
	if own := pod.Annotations[manifest.AnnotationDevices]; own != "" {
		node.Devices = strings.Split(own, ",")
		return node
	}
	// An unprivileged container sees only its own devices, numbered from 0.
	for device := range int(acceleratorOf(pod).Count) {
		node.Devices = append(node.Devices, strconv.Itoa(device))
	}
	return node
}

func acceleratorOf(pod *corev1.Pod) task.Accelerator {
	name, count, _ := strings.Cut(pod.Annotations[manifest.AnnotationAccelerator], ":")
	n, _ := strconv.ParseFloat(count, 64) // without the annotation there are none
	return task.Accelerator{Name: name, Count: n}
}
