package kubernetes

import (
	"context"
	"reflect"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// belowRequest is what is said of a pod that a LimitRange has given a default limit below its request.
var belowRequest = regexp.MustCompile(`must be less than or equal to (\S+) limit`)

// evictionRefused matches a policy against pods that may not be evicted. GKE Autopilot has one for spot nodes.
var evictionRefused = regexp.MustCompile(`(?i)safe-to-evict|extended[- ](duration|run ?time)`)

// adapt changes a pod that was refused, and says how. It returns nothing if the refusal has no remedy left.
func (l *launch) adapt(pod *corev1.Pod, refusal error) (note string) {
	own, _ := manifest.PodConfig(l.Settings) // it has been checked
	before := pod.DeepCopy()
	switch text := refusal.Error(); {
	case strings.Contains(text, `violates PodSecurity "restricted`):
		manifest.Restrict(pod)
		note = "the namespace is restricted, so pods run without root or capabilities"
	case apierrors.IsInvalid(refusal) && strings.Contains(strings.ToLower(text), "apparmor"):
		manifest.DropAppArmor(pod)
		note = "the cluster refused the AppArmor annotation, so pods go without"
	case strings.Contains(text, "fsGroup") && (own.Spec.SecurityContext == nil || own.Spec.SecurityContext.FSGroup == nil):
		manifest.DropFSGroup(pod)
		note = "the cluster refused fsGroup, so it chooses the group of the pods' volumes"
	case evictionRefused.MatchString(text):
		delete(pod.Annotations, manifest.AnnotationSafeToEvict)
		note = "the cluster will not protect these pods from its autoscaler, so they may be evicted"
	case belowRequest.MatchString(text):
		for _, match := range belowRequest.FindAllStringSubmatch(text, -1) {
			manifest.LimitToRequest(pod, corev1.ResourceName(match[1]))
		}
		note = "the namespace's default limits are below what the pods ask for, so pods are limited to their requests"
	}
	if reflect.DeepEqual(before, pod) {
		return ""
	}
	return note
}

// dryRun adapts a pod until the cluster would admit it, and returns what admission would make of it.
func (l *launch) dryRun(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	for {
		admitted, err := l.client.Pods().DryRunCreate(ctx, pod)
		if err == nil || l.adapt(pod, err) == "" {
			return admitted, err
		}
	}
}

// detectAutopilot finds out whether this is GKE Autopilot, which marks the pods whose resources it adjusts.
func (l *launch) detectAutopilot(ctx context.Context) {
	if !l.Placement.MayBeAutopilot || l.Request.Resources.EphemeralStorageGB > 0 {
		return
	}
	// Creating the pods reports any error here.
	if pod, err := l.Pod(0); err == nil {
		pod.Name, pod.GenerateName = "", "aloft-trial-" // the head may be there already
		admitted, err := l.dryRun(ctx, pod)
		l.Autopilot = l.Autopilot || err == nil && admitted.Annotations["autopilot.gke.io/resource-adjustment"] != ""
	}
}
