package kubernetes

import (
	"context"
	"maps"
	"net"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
	"github.com/aloft-run/aloft/internal/provider/remote"
)

// maxHeadStarts bounds the pods that have a shell waiting in them.
const maxHeadStarts = 64

// earlyInstalls holds what was begun in pods before Ensure returned, by the pods' UIDs.
//
// A kubelet looks at its containers once a second, and only then reports that a pod runs. But it posts
// an event as soon as it has started one, and from then on the pod can be entered. That is time enough to install the agent.
type earlyInstalls struct {
	mu       sync.Mutex
	prepared map[string]*remote.Prepared
	dials    map[string]func(context.Context) (net.Conn, error)
}

// take removes an entry of one of the maps, as each can be used once.
func take[T any](h *earlyInstalls, from map[string]T, uid string) (T, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	found, ok := from[uid]
	delete(from, uid)
	return found, ok
}

// installEarly installs the agent in each new pod as soon as its container has started, until stop is called.
func (l *launch) installEarly(ctx context.Context, pods []*corev1.Pod) (stop func()) {
	pending := map[types.UID]*corev1.Pod{}
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodRunning {
			// A pod does not say which of the two it is. One that is asked for the other's agent fails the hash.
			machine := machineOf(l.client, l.Ref, pod.Name, pod.Status.PodIP)
			l.provider.installer.Suggest(machine, "amd64")
			l.provider.installer.Suggest(machine, "arm64")
		} else if len(pending) < maxHeadStarts {
			pending[pod.UID] = pod
		}
	}
	if len(pending) == 0 {
		return func() {}
	}
	filter := kubeapi.Filter{Fields: "involvedObject.kind=Pod,reason=Started"}
	if len(pods) == 1 {
		filter.Fields += ",involvedObject.name=" + pods[0].Name
	}
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		events, _ := l.client.Events().WatchCache(ctx, filter, &l.changed) // without the right to, only the pods' status tells
		for len(pending) > 0 && ctx.Err() == nil {
			changed, started := l.changed.Next(), l.started(events)
			maps.DeleteFunc(pending, func(uid types.UID, pod *corev1.Pod) bool {
				if started[uid] {
					l.startEarlyInstall(ctx, pod, pod == pods[0])
				}
				return started[uid]
			})
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	})
	return func() { cancel(); watching.Wait() }
}

// started returns the pods whose main container has been started. A failed watch is for await to report.
func (l *launch) started(events *kubeapi.Cache[*corev1.Event]) map[types.UID]bool {
	started := map[types.UID]bool{}
	posted, _ := events.Snapshot()
	for _, event := range posted {
		if event.InvolvedObject.FieldPath == "spec.containers{"+manifest.Container+"}" {
			started[event.InvolvedObject.UID] = true
		}
	}
	pods, _ := l.pods.Snapshot()
	for _, pod := range pods {
		if diagnose.Pod(pod, manifest.Container, nil).Stage == diagnose.Running {
			started[pod.UID] = true
		}
	}
	return started
}

func (l *launch) startEarlyInstall(ctx context.Context, pod *corev1.Pod, isHead bool) {
	h, machine := &l.provider.earlyInstalls, machineOf(l.client, l.Ref, pod.Name, "")
	h.mu.Lock()
	defer h.mu.Unlock()
	h.prepared[string(pod.UID)] = l.provider.installer.Prepare(ctx, machine)
	if isHead {
		h.dials[string(pod.UID)] = remote.DialAhead(ctx, machine.Shell, manifest.AgentDir)
	}
}

func newEarlyInstalls() earlyInstalls {
	return earlyInstalls{prepared: map[string]*remote.Prepared{}, dials: map[string]func(context.Context) (net.Conn, error){}}
}
