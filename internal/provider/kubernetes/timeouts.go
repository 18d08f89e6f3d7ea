package kubernetes

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

const (
	queueTimeout = 24 * time.Hour
	// An autoscaler gets a minute to answer, and a quarter of an hour to deliver.
	autoscalerTimeout = time.Minute
	scaleUpTimeout    = 15 * time.Minute
)

// QueueTimeout implements provider.Queuer. Where waiting makes the cluster rent a machine, a job must not wait in several ways at once.
func (p *Provider) QueueTimeout(offer provider.Offer, req provider.Request) (time.Duration, bool) {
	settings := p.settings.For(offer.Region)
	isKueue, timeout := usesKueue(settings), queueTimeout
	if seconds := settings.ProvisionTimeout; seconds != nil {
		timeout = time.Duration(*seconds) * time.Second
	} else if !isKueue {
		return 0, false
	}
	isMeantToWait := settings.Autoscaler == "" && isToldToWait(settings, req)
	return timeout, (isKueue || isMeantToWait) && !settings.DWS.Enabled
}

// schedulingTimeout is provision_timeout, or the default that suits the cluster.
func (l *launch) schedulingTimeout(ctx context.Context, creating bool) time.Duration {
	scaled := func(first, eachMore, most time.Duration) time.Duration {
		return min(first+time.Duration(l.Request.NumNodes-1)*eachMore, most)
	}
	own, _ := manifest.PodConfig(l.Settings) // it has been checked
	var timeout time.Duration
	switch {
	case l.Settings.ProvisionTimeout != nil:
		timeout = time.Duration(*l.Settings.ProvisionTimeout) * time.Second
	case usesKueue(l.Settings):
		timeout = queueTimeout
	case l.Settings.DWS.Enabled:
		timeout = scaled(20*time.Minute, 10*time.Second, 40*time.Minute)
	case creating && l.sharesVolume(ctx, &own):
		timeout = scaled(3*time.Minute, 200*time.Millisecond, 4*time.Minute)
	default:
		timeout = scaled(10*time.Second, 200*time.Millisecond, time.Minute)
	}
	if timeout >= 0 && l.Settings.Autoscaler != "" {
		return max(timeout, autoscalerTimeout)
	}
	return timeout
}

// mayWaitLong reports whether pods get long to be scheduled, as they do in a queue.
func (l *launch) mayWaitLong() bool {
	return l.KeepsPlace || l.timeout < 0 || l.timeout >= scaleUpTimeout
}

// hasWaitedTooLong reports whether a pod has been starting for longer than its reason, and the user, allow.
func (l *launch) hasWaitedTooLong(waited, patience time.Duration) bool {
	if seconds := l.Settings.ProvisionTimeout; seconds != nil {
		return *seconds >= 0 && waited > max(patience, l.timeout)
	}
	return waited > patience
}

// mayBeLeftWaiting reports whether pods that start with no client there would give up within a few hours.
func (l *launch) mayBeLeftWaiting() bool {
	return time.Duration(l.agentWait())*time.Second <= 4*time.Hour
}

func usesKueue(settings kubesettings.Context) bool {
	own, _ := manifest.PodConfig(settings) // the offer has checked it
	return settings.Queue != "" || isQueued(&own)
}

// isToldToWait reports whether provision_timeout has a pod wait in the cluster for room. That holds only for one node,
// as two clusters of several could each get half of theirs.
func isToldToWait(settings kubesettings.Context, req provider.Request) bool {
	seconds := settings.ProvisionTimeout
	return req.NumNodes == 1 && seconds != nil && (*seconds < 0 || time.Duration(*seconds)*time.Second > autoscalerTimeout)
}

// sharesVolume reports whether a pod claims a ReadWriteMany volume, which is slow to provision.
func (l *launch) sharesVolume(ctx context.Context, pod *corev1.Pod) bool {
	return slices.ContainsFunc(claimNames(pod), func(name string) bool {
		claim, _ := l.client.Claims().Get(ctx, name) // the scheduler will say if it is missing
		return claim != nil && slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany)
	})
}

func claimNames(pod *corev1.Pod) []string {
	var names []string
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return names
}

// agentWait is how many seconds a pod waits for its agent. The agent comes only
// once every pod runs, so it must outlast the slowest of the others.
func (l *launch) agentWait() int {
	wait := 15 * time.Minute // for the upload
	if len(l.Settings.PostProvisionRuncmd) > 0 {
		wait += diagnose.PatienceForWork
	}
	switch {
	case l.Request.NumNodes == 1:
	case usesKueue(l.Settings): // no pod starts before Kueue has admitted them all
		wait += scaleUpTimeout + diagnose.PatienceForWork
	case l.timeout < 0:
		wait += 7 * queueTimeout
	default:
		wait += max(l.timeout, scaleUpTimeout) + diagnose.PatienceForWork
	}
	return int(wait.Seconds())
}
