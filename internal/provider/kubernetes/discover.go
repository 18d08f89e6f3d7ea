package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/base/parallel"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// Discover implements provider.Discoverer. It looks in the namespace of each allowed context.
func (p *Provider) Discover(ctx context.Context, ownerID string) ([]provider.Found, error) {
	places, err := p.allowed()
	if err != nil {
		return nil, err
	}
	var found []provider.Found
	// Every context is waited for, as a cluster that is missed here may be leaked.
	for _, a := range parallel.Map(places, func(place provider.Place) contextReply[[]provider.Found] {
		clusters, err := p.discover(ctx, place, ownerID)
		return contextReply[[]provider.Found]{place, clusters, err}
	}) {
		if a.err != nil {
			err = errors.Join(err, fmt.Errorf("context %s: %w", a.Region, a.err))
		}
		for _, cluster := range a.value {
			// Two contexts may lead to one namespace.
			if !slices.ContainsFunc(found, func(other provider.Found) bool { return isSame(cluster, other) }) {
				found = append(found, cluster)
			}
		}
	}
	return found, err
}

func isSame(a, b provider.Found) bool {
	return a.Ref.CloudName == b.Ref.CloudName && a.Ref.Scope == b.Ref.Scope && a.Created.Equal(b.Created) && slices.Equal(a.Record, b.Record)
}

func (p *Provider) discover(ctx context.Context, place provider.Place, ownerID string) ([]provider.Found, error) {
	client, err := p.client(place)
	if err != nil {
		return nil, err
	}
	filter := kubeapi.Filter{Labels: manifest.LabelCluster + ",!" + manifest.LabelOutcome}
	if ownerID != "" {
		filter.Labels += "," + manifest.LabelOwner + "=" + manifest.LabelValue(ownerID)
	}
	var anchors []*corev1.ConfigMap
	nodes := map[string][]provider.Node{}
	err = callAll(
		func() (err error) { anchors, err = client.ConfigMaps().List(ctx, filter); return err },
		func() error {
			return client.Pods().Each(ctx, filter, func(pod *corev1.Pod) {
				cluster := pod.Labels[manifest.LabelCluster]
				nodes[cluster] = append(nodes[cluster], nodeOf(pod, diagnose.Pod(pod, manifest.Container, nil)))
			})
		},
	)
	if err != nil {
		return nil, err
	}
	var found []provider.Found
	for _, anchor := range anchors {
		ref := provider.Ref{
			Place: place, CloudName: anchor.Name, Name: anchor.Annotations[manifest.SkyPilotCluster],
			OwnerID: anchor.Annotations[manifest.AnnotationOwnerID], OwnerName: anchor.Annotations[manifest.AnnotationOwnerName],
		}
		if isAnchor(anchor, ref) && (ownerID == "" || ownerID == ref.OwnerID) {
			slices.SortFunc(nodes[anchor.Name], func(a, b provider.Node) int { return a.Index - b.Index })
			found = append(found, provider.Found{
				Ref: ref, Record: anchor.BinaryData[manifest.RecordKey], Created: anchor.CreationTimestamp.Time, Nodes: nodes[anchor.Name],
			})
		}
	}
	return found, nil
}
