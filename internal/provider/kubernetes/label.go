package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/diagnose"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
)

// oneContext returns the named context, or else the current one. It need not be allowed, as this is an administrator's task.
func (p *Provider) oneContext(region string) (provider.Place, *kubeapi.Client, error) {
	contexts, err := p.contexts()
	if err != nil {
		return provider.Place{}, nil, err
	}
	place := p.place(contexts, cmp.Or(region, contexts.Current()))
	client, err := p.client(place)
	return place, client, err
}

// LabelGPUs implements provider.GPULabeller. A pod on each node asks the driver, and aloft itself writes the label.
func (p *Provider) LabelGPUs(ctx context.Context, region string, events event.Sink) error {
	place, client, err := p.oneContext(region)
	if err != nil {
		return err
	}
	nodes, err := p.survey(ctx, place)
	if err != nil {
		return err
	} else if nodes.Unknown != nil {
		return nodes.Unknown
	}
	unnamed := slices.DeleteFunc(slices.Clone(nodes.Nodes), func(n *fleet.Node) bool { return len(n.Devices) == 0 || n.Devices[0].Name != "" })
	if len(unnamed) == 0 {
		events.Notef("No node of %s has GPUs without a label.", place.Region)
		return nil
	}
	runtimeClass, _ := nvidiaRuntime(ctx, client) // a probe that needed it will say that it sees no GPU
	errs := make([]error, len(unnamed))
	var work errgroup.Group
	work.SetLimit(maxParallelCalls)
	for i, node := range unnamed {
		work.Go(func() error {
			plan := manifest.Cluster{
				Settings: nodes.Settings, Placement: fleet.Placement{Resource: node.Devices[0].Resource, RuntimeClass: runtimeClass},
			}
			if value, err := labelNode(ctx, client, &plan, node); err != nil {
				errs[i] = fmt.Errorf("%s: %w", node.Name, err)
			} else {
				events.Notef("%s: %s=%s", node.Name, fleet.LabelSkyPilot, value)
			}
			return nil
		})
	}
	return errors.Join(append(errs, work.Wait())...)
}

func labelNode(ctx context.Context, client *kubeapi.Client, plan *manifest.Cluster, node *fleet.Node) (string, error) {
	if !node.Ready {
		return "", errors.New("it is not ready")
	}
	products, err := runProbe(ctx, client, plan, node.Name, false)
	if err != nil && ctx.Err() == nil { // some runtimes show a GPU only to a pod that has one
		products, err = runProbe(ctx, client, plan, node.Name, true)
	}
	if err != nil {
		return "", fmt.Errorf("its GPUs could not be identified: %w; label it with `kubectl label node %s %s=NAME`",
			err, node.Name, fleet.LabelSkyPilot)
	}
	var names []string
	for product := range strings.Lines(strings.TrimSpace(products)) {
		names = append(names, manifest.LabelValue(strings.ToLower(accelerator.Name(product))))
	}
	if names = slices.Compact(names); len(names) != 1 {
		return "", fmt.Errorf("its driver reports the GPUs %q, and a label can name only one type", names)
	}
	var patch metadataPatch
	patch.Metadata.Labels = map[string]*string{fleet.LabelSkyPilot: &names[0]}
	return names[0], client.Nodes().Patch(ctx, node.Name, patch)
}

// runProbe returns the product names of a node's GPUs, one on each line.
func runProbe(ctx context.Context, client *kubeapi.Client, plan *manifest.Cluster, node string, takeOne bool) (products string, err error) {
	ctx, cancel := context.WithTimeout(ctx, manifest.ProbeDeadline)
	defer cancel()
	pod, err := plan.Probe(node, takeOne)
	if err != nil {
		return "", err
	}
	if pod, err = client.Pods().Create(ctx, pod); err != nil {
		return "", err
	}
	defer func() {
		err = errors.Join(err, client.Pods().Delete(context.WithoutCancel(ctx), pod.Name,
			metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	}()
	ended, err := client.Pods().Await(ctx, pod.Name, func(pod *corev1.Pod) bool {
		return diagnose.Pod(pod, manifest.Container, nil).Stage == diagnose.Dead
	})
	if err != nil {
		return "", err
	}
	for _, status := range ended.Status.ContainerStatuses {
		if exit := status.State.Terminated; status.Name == manifest.Container && exit != nil && exit.ExitCode == 0 {
			return exit.Message, nil
		}
	}
	return "", errors.New(diagnose.Pod(ended, manifest.Container, nil).Reason)
}

// StopLabelling implements provider.GPULabeller.
func (p *Provider) StopLabelling(ctx context.Context, region string) error {
	_, client, err := p.oneContext(region)
	if err != nil {
		return err
	}
	return client.Pods().DeleteAll(ctx, kubeapi.Filter{Labels: manifest.LabelProbe}, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
}
