package kubernetes

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
	"github.com/aloft-run/aloft/internal/wire"
)

// AwaitLoss implements provider.LossWatcher.
func (p *Provider) AwaitLoss(ctx context.Context, ref provider.Ref, nodes []provider.Node) (*provider.Loss, error) {
	ctx, cancel := context.WithCancel(ctx) // ends the watch
	defer cancel()
	client, err := p.client(ref.Place)
	if err != nil {
		return nil, err
	}
	var signal wake.Signal
	cache, err := client.Pods().WatchCache(ctx, kubeapi.Filter{Labels: manifest.Selector(ref)}, &signal)
	if err != nil {
		return nil, err
	}
	for {
		changed := signal.Next()
		pods, err := cache.Snapshot()
		if err != nil {
			return nil, err
		}
		if loss, err := p.lossAmong(ctx, client, ref, nodes, pods, isInGrace); loss != nil || err != nil {
			return loss, err
		}
		var graceOver <-chan time.Time
		if slices.ContainsFunc(pods, isInGrace) {
			graceOver = time.After(time.Second)
		}
		select {
		case <-changed:
		case <-graceOver:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// FindLoss implements provider.LossWatcher.
func (p *Provider) FindLoss(ctx context.Context, ref provider.Ref, nodes []provider.Node) (*provider.Loss, error) {
	client, err := p.client(ref.Place)
	if err != nil {
		return nil, err
	}
	pods, err := client.Pods().List(ctx, kubeapi.Filter{Labels: manifest.Selector(ref)})
	if err != nil {
		return nil, err
	}
	return p.lossAmong(ctx, client, ref, nodes, pods, func(*corev1.Pod) bool { return false })
}

// isInGrace reports whether a pod that is being deleted may still be saving its work.
func isInGrace(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil && time.Now().Before(pod.DeletionTimestamp.Time) &&
		pod.Status.Phase == corev1.PodRunning && !diagnose.NodeIsLost(pod)
}

// lossAmong describes the first of the nodes whose pod is missing, or is dead and not spared.
func (p *Provider) lossAmong(ctx context.Context, client *kubeapi.Client, ref provider.Ref, nodes []provider.Node, pods []*corev1.Pod,
	spared func(*corev1.Pod) bool,
) (*provider.Loss, error) {
	byUID := map[string]*corev1.Pod{}
	for _, pod := range pods {
		byUID[string(pod.UID)] = pod
	}
	for _, node := range nodes {
		pod := byUID[node.Instance]
		if pod != nil && (spared(pod) || diagnose.Pod(pod, manifest.Container, nil).Stage != diagnose.Dead) {
			continue
		}
		loss := &provider.Loss{HeadGone: node.Index == 0}
		return loss, callAll(
			func() error { return p.checkPlace(ctx, client, ref) },
			func() (err error) { loss.Outcome, err = readOutcome(ctx, client, ref); return err },
			func() error {
				loss.Cause = wire.NodeName(node.Index) + ": " + causeOf(ctx, client, node, pod)
				return nil
			},
		)
	}
	return nil, nil
}

// causeOf says what happened to a node's pod, which is nil if it is gone.
func causeOf(ctx context.Context, client *kubeapi.Client, node provider.Node, pod *corev1.Pod) string {
	events := eventsOf(ctx, client, "Pod", node.ID)
	if pod != nil {
		return diagnose.Pod(pod, manifest.Container, diagnose.ByUID(events)[pod.UID]).Reason
	}
	return cmp.Or(causeOfLoss(ctx, client, diagnose.OfLatest(events, node.ID)), "its pod is gone")
}
