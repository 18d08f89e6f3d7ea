package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// NodeNeed implements provider.MachineLister.
func (p *Provider) NodeNeed(offer provider.Offer, req provider.Request) *provider.NodeNeed {
	settings := p.settings.For(offer.Region)
	own, _ := manifest.PodConfig(settings) // the offer has checked it
	var placement fleet.Placement
	_ = json.Unmarshal(offer.Placement, &placement) // the offer has written it
	switch {
	case usesKueue(settings), own.Spec.SchedulerName != "": // another queue decides
		return nil
	case settings.Autoscaler != "", settings.DWS.Enabled, placement.MayBeAutopilot:
		return nil
	case isToldToWait(settings, req):
		return nil
	case req.Resources.PriorityClass != "", own.Spec.PriorityClassName != "": // its pods may evict others
		return nil
	case offer.Hosts > 1, fleet.IsClaimed(placement.Resource): // pods' requests do not tell what is free
		return nil
	}
	f := fleet.Fleet{Tolerations: own.Spec.Tolerations, Selector: own.Spec.NodeSelector}
	terms := placement.Terms
	if a := own.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		terms = fleet.Both(terms, a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms)
	}
	return &provider.NodeNeed{
		Size: provider.Size{GPUs: offer.Accelerator.Count, CPUs: offer.CPUs, MemoryGB: offer.MemoryGB}, Spread: own.Spec.HostNetwork,
		MayGrow: true, // the cluster may have an autoscaler that the config does not name
		Suits: func(m provider.Machine) bool {
			node, ok := m.Details.(*fleet.Node)
			return ok && f.Admits(node, terms, placement.Resource, offer.Spot)
		},
	}
}

// ListMachines implements provider.MachineLister.
func (p *Provider) ListMachines(ctx context.Context, place provider.Place) ([]provider.Machine, error) {
	client, err := p.client(place)
	if err != nil {
		return nil, err
	}
	f := &fleet.Fleet{CustomResource: corev1.ResourceName(p.env.Vars[fleet.CustomResourceVar])}
	byCluster := map[string]fleet.Usage{}
	addPod := func(pod *corev1.Pod) {
		if pod.Spec.Priority != nil && *pod.Spec.Priority < 0 { // a placeholder, which gives way to any of aloft's pods
			return
		}
		name := pod.Annotations[manifest.SkyPilotCluster]
		if byCluster[name] == nil {
			byCluster[name] = fleet.Usage{}
		}
		byCluster[name].Add(pod)
	}
	err = callAll(
		func() error { return client.Nodes().Each(ctx, kubeapi.Filter{}, f.Add) },
		func() error { return eachLivePod(ctx, client, addPod) },
	)
	if kubeapi.IsDenied(err) {
		return nil, fmt.Errorf("%w: %w", provider.ErrMayNotList, err)
	}
	return f.Machines(byCluster), err
}
