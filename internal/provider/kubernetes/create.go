package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// absenceAllowed is how long a node may be silent before a relaunch gives its pod up.
const absenceAllowed = time.Minute

// removeDeadPods removes the pods that will not run, and returns the others by index.
func (l *launch) removeDeadPods(ctx context.Context) ([]*corev1.Pod, error) {
	if l.IsDurable() { // its Deployment does that
		return nil, nil
	}
	pods, err := l.awaitUnreachableNodes(ctx)
	if err != nil {
		return nil, err
	}
	kept := make([]*corev1.Pod, l.Request.NumNodes)
	var lost []*corev1.Pod
	for _, pod := range pods {
		switch verdict, index := diagnose.Pod(pod, manifest.Container, nil), manifest.Index(pod); {
		case verdict.Stage == diagnose.Dead, verdict.Stage == diagnose.Unreachable:
			l.events.Warnf("Replacing %s: %s.", nodeName(pod), verdict.Reason)
			lost = append(lost, pod)
		case len(pod.OwnerReferences) > 0 && !isOwnedBy(pod, l.AnchorUID): // Kubernetes is about to collect it
			lost = append(lost, pod)
		case index >= len(kept) || pod.Name != manifest.PodName(l.Ref, index):
			return nil, provider.Errorf(provider.TheRequest,
				"%s should have %d node(s), but also has the pod %s; delete that, or run `aloft down %[1]s`", l.Ref.Name, len(kept), pod.Name)
		default:
			kept[index] = pod
		}
	}
	if slices.Contains(kept, nil) && slices.ContainsFunc(pods, isQueued) {
		if len(lost) < len(pods) {
			l.events.Warnf("Kueue admits the nodes of %s only together, so all of them are replaced.", l.Ref.Name)
		}
		lost, kept = pods, make([]*corev1.Pod, len(kept))
	}
	return kept, l.remove(ctx, lost)
}

// remove deletes pods, and waits until they are gone.
func (l *launch) remove(ctx context.Context, lost []*corev1.Pod) error {
	if len(lost) == 0 {
		return nil
	}
	err := inParallel(ctx, lost, func(ctx context.Context, pod *corev1.Pod) error {
		if pod.DeletionTimestamp != nil { // its hooks may be running
			return nil
		}
		return l.client.Pods().Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))})
	})
	if err != nil {
		return err
	}
	return removal{l.client, l.Ref, l.events, l.pods, &l.changed}.await(ctx, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(lost, func(other *corev1.Pod) bool { return other.UID == pod.UID })
	})
}

// awaitUnreachableNodes gives a node that has only just stopped answering the time to come back, with its jobs.
func (l *launch) awaitUnreachableNodes(ctx context.Context) ([]*corev1.Pod, error) {
	for deadline := time.Now().Add(absenceAllowed); ; {
		pods, err := l.pods.Snapshot()
		i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool {
			verdict := diagnose.Pod(pod, manifest.Container, nil)
			return verdict.Stage == diagnose.Unreachable && time.Since(verdict.Since) < absenceAllowed
		})
		if err != nil || i < 0 || time.Now().After(deadline) {
			return pods, err
		}
		l.events.Progressf("giving %s, the node of %s, a minute to answer again", pods[i].Spec.NodeName, nodeName(pods[i]))
		if err := wake.After(ctx, time.Second); err != nil {
			return nil, err
		}
	}
}

// createPods fills the gaps in a list of pods.
func (l *launch) createPods(ctx context.Context, pods []*corev1.Pod) ([]*corev1.Pod, error) {
	if l.IsDurable() {
		return l.deploy(ctx)
	}
	var missing []int
	for index, pod := range pods {
		if pod == nil {
			missing = append(missing, index)
		} else {
			l.Sibling = pod
		}
	}
	if err := l.ensureClaims(ctx); err != nil {
		return nil, err
	}
	l.timeout = l.schedulingTimeout(ctx, len(missing) > 0)
	if len(missing) == 0 {
		return pods, nil
	}
	if err := l.ensureNeeds(ctx); err != nil {
		return nil, err
	}
	l.AgentWait = l.agentWait()
	l.detectAutopilot(ctx)
	var notes sync.Map
	return pods, inParallel(ctx, missing, func(ctx context.Context, index int) error {
		pod, err := l.Pod(index)
		if err != nil {
			return err
		}
		pods[index], err = l.createPod(ctx, pod, func(note string) {
			if _, said := notes.LoadOrStore(note, true); !said {
				l.events.Progressf("%s", note)
			}
		})
		return err
	})
}

// createPod makes a pod, and adapts it to each refusal that has a known remedy.
func (l *launch) createPod(ctx context.Context, pod *corev1.Pod, note func(string)) (*corev1.Pod, error) {
	forced := false
	for {
		created, err := l.client.Pods().Create(ctx, pod)
		if err == nil {
			return created, nil
		}
		switch remedy := l.adapt(pod, err); {
		case remedy != "":
			note(remedy)
		case strings.Contains(err.Error(), "violates PodSecurity"):
			return nil, fmt.Errorf("%w; drop the setting that needs this, or ask the administrator of namespace %s for a laxer Pod Security level",
				err, l.Ref.Scope)
		case strings.Contains(err.Error(), "Invalid resource requests for google.com/tpu"):
			return nil, provider.Errorf(provider.ThisOffer, "GKE has no %s in the topology %s; `aloft gpus list` shows those there are: %w",
				l.Offer.Accelerator, l.Placement.Topology, err)
		case strings.Contains(err.Error(), "exceeded quota"):
			return nil, provider.Errorf(provider.ThisOffer, "%w; ask for less, or free some of the quota with `aloft down`", err)
		case strings.Contains(err.Error(), "no PriorityClass with name"):
			return nil, fmt.Errorf("the cluster has no PriorityClass %s; `kubectl get priorityclasses` lists those there are",
				pod.Spec.PriorityClassName)
		case strings.Contains(err.Error(), "must specify limits."):
			return nil, fmt.Errorf("%w; set kubernetes.set_pod_resource_limits to true", err)
		case apierrors.IsAlreadyExists(err) && !forced:
			forced = true
			if old, err := l.client.Pods().Get(ctx, pod.Name); err != nil {
				return nil, err
			} else if old != nil && old.DeletionTimestamp == nil {
				if isOwnedBy(old, l.AnchorUID) { // an attempt whose answer was lost
					return old, nil
				}
				return nil, notOurs("pod", old)
			}
			if err := l.client.Pods().Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}); err != nil {
				return nil, err
			}
		default:
			return nil, err
		}
	}
}

// ensureNeeds makes the objects that the pods refer to.
func (l *launch) ensureNeeds(ctx context.Context) error {
	return callAll(
		func() error { return l.ensureAccount(ctx) },
		func() error { return l.ensureSecrets(ctx) },
		func() error { return l.ensureGPUTemplate(ctx) },
	)
}

// ensureAccount decides what the pods run as. An account of their own is needed only for autodown, and for a controller.
func (l *launch) ensureAccount(ctx context.Context) error {
	l.OwnLogin = l.Request.Controller != nil && l.provider.needsOwnLogin(l.Ref.Place)
	autodown := l.Request.Autostop != nil && !l.Request.Autostop.Off
	if l.Account = manifest.NamedAccount(l.Settings); l.Account == "" {
		if err := applyOwn(ctx, l.client.Accounts(), l.OwnAccount()); err == nil {
			l.Account = l.Ref.CloudName
		} else if l.Request.Controller != nil {
			return fmt.Errorf("making the controller's account: %w", err)
		} else if autodown || !kubeapi.IsDenied(err) {
			return fmt.Errorf("making the account with which pods do autodown: %w", err)
		}
	}
	if err := l.grantLaunching(ctx); err != nil || !autodown {
		return err
	}
	// Better to learn now than with the pods up that they could not remove themselves.
	if own, _ := manifest.PodConfig(l.Settings); own.Spec.AutomountServiceAccountToken != nil && !*own.Spec.AutomountServiceAccountToken {
		return fmt.Errorf("cannot honour autodown: %w", errNoToken)
	}
	return grantAutodown(ctx, l.client, &l.Cluster, l.Account)
}

func (l *launch) ensureSecrets(ctx context.Context) error {
	if l.Login.HasPassword() {
		if err := applyOwn(ctx, l.client.Secrets(), l.PullSecret()); err != nil {
			return fmt.Errorf("storing the registry's login: %w", err)
		}
	}
	if l.Settings.RemoteIdentity != manifest.LocalCredentials {
		return nil
	}
	if l.provider.env.Team {
		return errTeamsCredentials
	}
	contexts, _ := l.provider.contexts() // the client came from them
	kubeconfig, err := contexts.Export(l.Ref.Region)
	if err == nil {
		err = applyOwn(ctx, l.client.Secrets(), l.KubeconfigSecret(kubeconfig))
	}
	if err != nil {
		return fmt.Errorf("cannot honour `remote_identity: %s`: %w", manifest.LocalCredentials, err)
	}
	return nil
}

// applyOwn makes an object or updates it, but leaves one of the same name alone if aloft did not make it.
func applyOwn[T kubeapi.Object](ctx context.Context, resource kubeapi.Resource[T], object T) error {
	_, err := resource.Create(ctx, object)
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	var absent T
	switch old, err := resource.Get(ctx, object.GetName()); {
	case err != nil:
		return err
	case old == absent: // it was an earlier cluster's, and has just been collected
		_, err = resource.Create(ctx, object)
		return err
	case old.GetLabels()[manifest.LabelCluster] != object.GetLabels()[manifest.LabelCluster]:
		return notOurs("object", old)
	}
	return resource.Patch(ctx, object.GetName(), object)
}

func notOurs(kind string, object metav1.Object) error {
	return fmt.Errorf(
		"the namespace %s already has the %s %s, which is not aloft's and may be SkyPilot's; choose another name for the cluster",
		object.GetNamespace(), kind, object.GetName())
}

func isOwnedBy(object metav1.Object, anchor types.UID) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == anchor })
}

func isQueued(pod *corev1.Pod) bool { return pod.Labels[manifest.LabelQueue] != "" }
