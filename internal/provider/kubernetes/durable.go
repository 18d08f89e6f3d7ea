package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// A durable node is whichever pod its Deployment has at the moment, so its ID names the Deployment.
const durablePrefix = "deployment/"

const (
	// firstPodTimeout bounds the wait for a Deployment to make a pod.
	firstPodTimeout = 2 * time.Minute
	// claimTimeout is the least time that such a pod gets to be scheduled, as its claim is bound first.
	claimTimeout = 5 * time.Minute
)

var errBetweenPods = errors.New("its Deployment is replacing its pod")

// currentPod picks the pod that stands for a durable node, if there is one.
func currentPod(pods []*corev1.Pod) *corev1.Pod {
	i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded
	})
	if i < 0 {
		return nil
	}
	return pods[i]
}

// podName returns the name of a node's pod.
func podName(ctx context.Context, client *kubeapi.Client, ref provider.Ref, node provider.Node) (string, error) {
	if !strings.HasPrefix(node.ID, durablePrefix) {
		return node.ID, nil
	}
	pods, err := client.Pods().List(ctx, kubeapi.Filter{Labels: manifest.Selector(ref)})
	if pod := currentPod(pods); pod != nil {
		return pod.Name, nil
	}
	return "", cmp.Or(err, errBetweenPods)
}

// durableInventory has the node for as long as the anchor is there, as its claim is too.
func durableInventory(ref provider.Ref, anchor *corev1.ConfigMap, pods []*corev1.Pod) provider.Inventory {
	node := provider.Node{ID: durablePrefix + ref.CloudName, Instance: string(anchor.UID), Problem: errBetweenPods.Error()}
	if pod := currentPod(pods); pod != nil {
		node = nodeOf(pod, diagnose.Pod(pod, manifest.Container, nil))
	}
	return provider.Inventory{Nodes: []provider.Node{node}}
}

// deploy is createPods for a durable node.
func (l *launch) deploy(ctx context.Context) ([]*corev1.Pod, error) {
	if l.timeout = l.schedulingTimeout(ctx, true); l.timeout >= 0 && l.Settings.ProvisionTimeout == nil {
		l.timeout = max(l.timeout, claimTimeout)
	}
	have, err := l.client.Deployments().Get(ctx, l.Ref.CloudName)
	if err == nil && (have == nil || !isOwnedBy(have, l.AnchorUID)) {
		err = l.createDeployment(ctx)
	}
	if kubeapi.IsDenied(err) {
		return nil, fmt.Errorf("cannot honour high_availability: %w", err)
	} else if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithTimeoutCause(ctx, firstPodTimeout,
		fmt.Errorf("the Deployment %s made no pod within %s", l.Ref.CloudName, firstPodTimeout))
	defer cancel()
	for {
		changed := l.changed.Next()
		pods, err := l.pods.Snapshot()
		if pod := currentPod(pods); pod != nil || err != nil {
			return []*corev1.Pod{pod}, err
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
			if err := l.deploymentFault(ctx); err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (l *launch) createDeployment(ctx context.Context) error {
	if err := l.ensureNeeds(ctx); err != nil {
		return err
	}
	if err := l.ensureClaim(ctx, l.StateClaim()); err != nil {
		return err
	}
	l.AgentWait = l.agentWait()
	l.detectAutopilot(ctx)
	pod, err := l.Pod(0)
	if err != nil {
		return err
	}
	// A Deployment is admitted whatever its pods are, so only a trial shows what the namespace demands of them.
	if _, err := l.dryRun(ctx, pod); apierrors.IsInvalid(err) {
		return err
	}
	return applyOwn(ctx, l.client.Deployments(), l.Deployment(pod))
}

// deploymentFault says why the Deployment cannot make its pod, as with a quota.
func (l *launch) deploymentFault(ctx context.Context) error {
	deployment, err := l.client.Deployments().Get(ctx, l.Ref.CloudName)
	if deployment == nil {
		return cmp.Or(err, errors.New("its Deployment was deleted"))
	}
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return errors.New(condition.Message)
		}
	}
	return nil
}
