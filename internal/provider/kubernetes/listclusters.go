package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
	"github.com/aloft-run/aloft/internal/task"
)

var (
	userHash       = regexp.MustCompile(`-[0-9a-f]{8}$`)
	controllerName = regexp.MustCompile(`^sky-(jobs|serve)-controller`)
)

// ListAllClusters implements provider.ClusterLister.
func (p *Provider) ListAllClusters(ctx context.Context) ([]provider.RegionClusters, error) {
	places, err := p.allowed()
	if err != nil {
		return nil, err
	}
	var all []provider.RegionClusters
	ask := func(place provider.Place) (provider.RegionClusters, error) { return p.clustersIn(ctx, place) }
	for _, a := range askAll(ctx, p, places, ask, func(provider.RegionClusters) bool { return true }) {
		a.value.Place = a.Place
		if a.err != nil {
			a.value.Problem = a.err.Error()
		}
		all = append(all, a.value)
	}
	return all, nil
}

func (p *Provider) clustersIn(ctx context.Context, place provider.Place) (listed provider.RegionClusters, err error) {
	client, err := p.client(place)
	if err != nil {
		return listed, err
	}
	type key struct{ namespace, cluster string }
	groups := map[key][]*corev1.Pod{}
	collect := func(pod *corev1.Pod) {
		if cluster := cloudNameOf(pod); cluster != "" {
			groups[key{pod.Namespace, cluster}] = append(groups[key{pod.Namespace, cluster}], pod)
		}
	}
	filter := kubeapi.Filter{Labels: manifest.SkyPilotParent, Fields: "status.phase!=Succeeded"}
	if err = client.Pods().In("").Each(ctx, filter, collect); kubeapi.IsDenied(err) {
		listed.Notes = append(listed.Notes, fmt.Sprintf("Only namespace %s is listed: %v.", place.Scope, err))
		err = client.Pods().Each(ctx, filter, collect)
	}
	for _, pods := range groups {
		listed.Clusters = append(listed.Clusters, clusterOf(pods))
	}
	slices.SortFunc(listed.Clusters, func(a, b provider.ListedCluster) int {
		return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(a.Scope, b.Scope), cmp.Compare(a.Name, b.Name))
	})
	return listed, err
}

// cloudNameOf also reads the labels of older versions of SkyPilot.
func cloudNameOf(pod *corev1.Pod) string {
	return cmp.Or(pod.Labels[manifest.SkyPilotCluster], pod.Labels["skypilot-cluster"], pod.Labels["ray-cluster-name"])
}

func clusterOf(pods []*corev1.Pod) provider.ListedCluster {
	first := pods[0]
	requests := fleet.Requests(&first.Spec)
	size := fleet.SizeIn(requests)
	declared, _ := strconv.Atoi(first.Annotations[manifest.AnnotationNodes]) // SkyPilot does not say
	cluster := provider.ListedCluster{
		Scope: first.Namespace, Launcher: "skypilot", Started: first.CreationTimestamp.Time,
		Name:     cmp.Or(first.Annotations[manifest.SkyPilotCluster], userHash.ReplaceAllString(cloudNameOf(first), "")),
		User:     cmp.Or(first.Annotations[manifest.AnnotationOwnerName], first.Labels[manifest.SkyPilotUser]),
		NumNodes: max(declared, len(pods)), CPUs: size.CPUs, MemoryGB: size.MemoryGB, Accelerator: acceleratorOf(first),
	}
	if first.Labels[manifest.LabelCluster] != "" {
		cluster.Launcher = "aloft"
	} else {
		cluster.Accelerator = requestedAccelerator(&first.Spec, requests)
	}
	if kind := controllerName.FindStringSubmatch(cluster.Name); kind != nil {
		cluster.Controller = kind[1]
	}
	if missing := declared - len(pods); missing > 0 {
		cluster.Problem = fmt.Sprintf("%d pod(s) are gone", missing)
	}
	for _, pod := range pods {
		if pod.CreationTimestamp.Time.Before(cluster.Started) {
			cluster.Started = pod.CreationTimestamp.Time
		}
		if problem := nodeOf(pod, diagnose.Pod(pod, manifest.Container, nil)).Problem; problem != "" && cluster.Problem == "" {
			cluster.Problem = strings.TrimPrefix(pod.Name, cloudNameOf(pod)+"-") + ": " + problem
		}
	}
	return cluster
}

// requestedAccelerator reads a pod's accelerator from what it requires of its node.
func requestedAccelerator(spec *corev1.PodSpec, requests corev1.ResourceList) task.Accelerator {
	var found task.Accelerator
	for _, name := range []corev1.ResourceName{fleet.ResourceNVIDIA, fleet.ResourceAMD, fleet.ResourceTPU} {
		if amount := requests[name]; amount.Value() > 0 {
			found = task.Accelerator{Name: "GPU", Count: float64(amount.Value())}
		}
	}
	var required []corev1.NodeSelectorRequirement
	for key, value := range spec.NodeSelector {
		required = append(required, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}})
	}
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			required = append(required, term.MatchExpressions...)
		}
	}
	for _, r := range required {
		if found.Count > 0 && r.Operator == corev1.NodeSelectorOpIn && slices.Contains(fleet.LabelKeys(), r.Key) {
			found.Name = fleet.NameOf(r.Key, r.Values[0])
		}
	}
	return found
}
