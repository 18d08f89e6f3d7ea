package kubernetes

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
)

// ListGPUs implements provider.GPULister.
func (p *Provider) ListGPUs(ctx context.Context, region string) ([]provider.RegionGPUs, error) {
	places, err := p.chosen(region)
	if err != nil {
		return nil, err
	}
	var all []provider.RegionGPUs
	ask := func(place provider.Place) (provider.RegionGPUs, error) { return p.gpusIn(ctx, place) }
	for _, a := range askAll(ctx, p, places, ask, func(provider.RegionGPUs) bool { return true }) {
		a.value.Place = a.Place
		if a.err != nil {
			a.value.Problem = a.err.Error()
		}
		all = append(all, a.value)
	}
	return all, nil
}

func (p *Provider) gpusIn(ctx context.Context, place provider.Place) (gpus provider.RegionGPUs, err error) {
	client, err := p.client(place)
	if err != nil {
		return gpus, err
	}
	var nodes *fleet.Fleet
	var used fleet.Usage
	var usageErr error
	err = callAll(
		func() (err error) { nodes, err = p.survey(ctx, place); return err },
		func() error { used, usageErr = usage(ctx, client); return nil },
	)
	switch {
	case err != nil:
		return gpus, err
	case nodes.Unknown != nil:
		return gpus, nodes.Unknown
	case usageErr != nil:
		used, gpus.Notes = nil, append(gpus.Notes, fmt.Sprintf("What is free is unknown: %v.", usageErr))
	}
	if err := readClaims(ctx, client, nodes); err != nil {
		gpus.Notes = append(gpus.Notes, fmt.Sprintf("What is free through DRA is unknown: %v.", err))
	}
	if nodes.Settings.Autoscaler != "" {
		gpus.Notes = append(gpus.Notes, "Only the nodes that exist now are listed; the autoscaler may add others.")
	}
	if _, unlabelled := nodes.Names(); unlabelled > 0 {
		gpus.Notes = append(gpus.Notes, fmt.Sprintf("The GPUs of %d node(s) have no label, and are left out; `aloft gpus label` adds one.",
			unlabelled))
	}
	gpus.Nodes = nodes.GPUs(used)
	return gpus, nil
}

// usage returns what all pods, in all namespaces, have requested.
func usage(ctx context.Context, client *kubeapi.Client) (fleet.Usage, error) {
	used := fleet.Usage{}
	return used, eachLivePod(ctx, client, used.Add)
}

func eachLivePod(ctx context.Context, client *kubeapi.Client, visit func(*corev1.Pod)) error {
	return client.Pods().In("").Each(ctx, kubeapi.Filter{Fields: "status.phase!=Succeeded,status.phase!=Failed"}, visit)
}
