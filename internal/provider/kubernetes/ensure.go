package kubernetes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
	"github.com/aloft-run/aloft/internal/provider/remote"
)

// maxParallelCalls bounds the objects that are written at once.
const maxParallelCalls = 32

// launch is one call of Ensure.
type launch struct {
	manifest.Cluster
	provider *Provider
	client   *kubeapi.Client
	events   event.Sink

	// timeout bounds the wait for nodes, unless it is negative.
	timeout time.Duration
	// mayBeLoaded means that the nodes have yet to be tried for a copy of the image that was loaded by hand.
	mayBeLoaded bool

	changed wake.Signal
	pods    *kubeapi.Cache[*corev1.Pod]
}

// Ensure implements provider.Provider.
func (p *Provider) Ensure(ctx context.Context, spec provider.Spec, events event.Sink) ([]provider.Node, error) {
	ctx, cancel := context.WithCancel(ctx) // ends the watches
	defer cancel()
	client, err := p.client(spec.Ref.Place)
	if err != nil {
		return nil, provider.Errorf(provider.ThisRegion, "%w", err)
	}
	l := &launch{provider: p, client: client, events: events}
	l.Spec, l.Settings = spec, p.settings.For(spec.Ref.Region)
	nodes, err := l.run(ctx)
	if _, classified := errors.AsType[*provider.Error](err); err != nil && !classified && ctx.Err() == nil {
		// Rights, quotas, policies, mirrors and pod_config all differ from one context to the next.
		err = provider.Errorf(provider.ThisRegion, "%w", err)
	}
	return nodes, err
}

func (l *launch) run(ctx context.Context) ([]provider.Node, error) {
	if err := manifest.Check(l.Settings, l.Request); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(l.Offer.Placement, &l.Placement); err != nil {
		return nil, fmt.Errorf("the offer is not one that Kubernetes made: %w", err)
	}

	if err := l.provider.checkPlace(ctx, l.client, l.Ref); err != nil {
		return nil, err
	}
	var anchor *corev1.ConfigMap
	var services []*corev1.Service
	ours := kubeapi.Filter{Labels: manifest.Selector(l.Ref)}
	err := callAll(
		func() (err error) { anchor, err = l.client.ConfigMaps().Get(ctx, l.Ref.CloudName); return err },
		func() (err error) { l.pods, err = l.client.Pods().WatchCache(ctx, ours, &l.changed); return err },
		func() (err error) { services, err = l.client.Services().List(ctx, ours); return err },
		func() error { return l.checkVolumes(ctx) },
		func() error { return l.ensureFUSE(ctx) },
	)
	if err != nil {
		return nil, err
	}
	if err := l.choosePortMode(ctx, anchor); err != nil {
		return nil, err
	}
	portsChanged, err := l.ensureAnchor(ctx, anchor)
	if err != nil {
		return nil, err
	}
	kept, err := l.removeDeadPods(ctx)
	if err != nil {
		return nil, err
	}

	// Pods take a while to start, and need no Service until they have.
	var pods []*corev1.Pod
	work, workCtx := errgroup.WithContext(ctx)
	work.Go(func() error { return l.ensureServices(workCtx, services, portsChanged) })
	work.Go(func() (err error) {
		pods, err = l.startPods(workCtx, kept)
		return err
	})
	if err := work.Wait(); err != nil {
		return nil, err
	}
	if err := l.preparePods(ctx, pods); err != nil {
		return nil, err
	}
	if err := l.runCommands(ctx, pods); err != nil {
		return nil, err
	}
	nodes := make([]provider.Node, len(pods))
	for i, pod := range pods {
		nodes[i] = nodeOf(pod, diagnose.Verdict{Stage: diagnose.Running})
	}
	return nodes, nil
}

// ensureAnchor makes the anchor, or brings its record up to date.
func (l *launch) ensureAnchor(ctx context.Context, have *corev1.ConfigMap) (portsChanged bool, err error) {
	anchors := l.client.ConfigMaps()
	if have == nil {
		if have, err = anchors.Create(ctx, l.Anchor()); apierrors.IsAlreadyExists(err) {
			have, err = anchors.Get(ctx, l.Ref.CloudName)
		} else if apierrors.IsNotFound(err) {
			return false, fmt.Errorf("the namespace %s does not exist; create it, or set kubernetes.namespace", l.Ref.Scope)
		}
		if err != nil {
			return false, err
		}
	}
	switch {
	case have == nil, have.DeletionTimestamp != nil:
		return false, fmt.Errorf("%s is being deleted; run `aloft down %[1]s`, and launch again", l.Ref.Name)
	case !isAnchor(have, l.Ref):
		return false, fmt.Errorf("the namespace %s has a ConfigMap %s that is not aloft's; choose another name for the cluster",
			l.Ref.Scope, have.Name)
	}
	if l.Ref.IsOtherLaunch(have.Annotations[manifest.AnnotationLaunch]) {
		if err := l.takeOver(ctx, have); err != nil {
			return false, err
		}
	}
	l.AnchorUID = have.UID

	want := l.Anchor()
	portsChanged = want.Annotations[manifest.AnnotationPorts] != have.Annotations[manifest.AnnotationPorts]
	if portsChanged || !bytes.Equal(have.BinaryData[manifest.RecordKey], l.Record) ||
		want.Annotations[manifest.AnnotationNodes] != have.Annotations[manifest.AnnotationNodes] {
		err = anchors.Patch(ctx, want.Name, want)
	}
	return portsChanged, err
}

// takeOver makes another launch's anchor this one's, but only if that has long had no pods.
func (l *launch) takeOver(ctx context.Context, anchor *corev1.ConfigMap) error {
	const abandonedAfter = 2 * time.Minute
	if pods, err := l.pods.Snapshot(); err != nil {
		return err
	} else if len(pods) > 0 || time.Since(anchor.CreationTimestamp.Time) < abandonedAfter {
		return provider.ErrNameTaken
	}
	own := l.Anchor()
	own.ResourceVersion = anchor.ResourceVersion // of two that try, only one succeeds
	err := l.client.ConfigMaps().Patch(ctx, own.Name, own)
	if apierrors.IsConflict(err) {
		return provider.ErrNameTaken
	}
	return err
}

func isAnchor(object *corev1.ConfigMap, ref provider.Ref) bool {
	return object != nil && object.Labels[manifest.LabelCluster] == ref.CloudName
}

// ensureServices makes each Service that is missing or out of date, and the Ingress.
func (l *launch) ensureServices(ctx context.Context, have []*corev1.Service, portsChanged bool) error {
	current := map[string]*corev1.Service{}
	for _, service := range have {
		current[service.Name] = service
	}
	stale := slices.DeleteFunc(l.Services(), func(want *corev1.Service) bool {
		old := current[want.Name]
		return old != nil && isOwnedBy(old, l.AnchorUID) && len(old.Spec.Ports) == len(want.Spec.Ports) &&
			(len(want.Spec.Ports) == 0 || !portsChanged)
	})
	if ports := l.Ports(); ports.Mode == manifest.PortsIngress && len(ports.Ranges) > 0 {
		if err := applyOwn(ctx, l.client.Ingresses(), l.Ingress()); err != nil {
			return err
		}
	}
	return inParallel(ctx, stale, func(ctx context.Context, service *corev1.Service) error {
		return applyOwn(ctx, l.client.Services(), service)
	})
}

// runCommands runs post_provision_runcmd, once in each pod. It goes over
// standard input, which unlike a pod's spec nobody else can read.
func (l *launch) runCommands(ctx context.Context, pods []*corev1.Pod) error {
	commands := l.Settings.PostProvisionRuncmd
	if len(commands) == 0 {
		return nil
	}
	input := strings.Join(commands, "\n") + "\n"
	once := remote.SaveInput + `cd ` + manifest.AgentDir + ` && [ ! -e prepared ] && [ ! -e identity.json ] || exit 0
save_input runcmd ` + strconv.Itoa(len(input)) + ` && cd "$OLDPWD" || exit
"$(command -v bash || echo sh)" -e ` + manifest.AgentDir + `/runcmd >` + manifest.AgentDir + `/runcmd.log 2>&1 </dev/null &&
  : >` + manifest.AgentDir + `/prepared && exit
code=$?; tail -n 5 ` + manifest.AgentDir + `/runcmd.log >&2; exit $code`
	l.events.Progressf("running post_provision_runcmd")
	ctx, cancel := context.WithTimeoutCause(ctx, diagnose.PatienceForWork, errors.New("it took over an hour"))
	defer cancel()
	return inParallel(ctx, pods, func(ctx context.Context, pod *corev1.Pod) error {
		if _, err := l.client.Run(ctx, pod.Name, manifest.Container, once, input); err != nil {
			return fmt.Errorf("kubernetes.post_provision_runcmd failed on %s: %w", nodeName(pod), err)
		}
		return nil
	})
}

// inParallel works on several items at once, and stops at the first failure.
func inParallel[T any](ctx context.Context, items []T, work func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxParallelCalls)
	for _, item := range items {
		group.Go(func() error { return work(ctx, item) })
	}
	return group.Wait()
}
