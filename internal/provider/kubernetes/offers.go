package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/fleet"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/manifest"
	"github.com/aloft-run/aloft/internal/task"
)

var errTeamsCredentials = errors.New(
	"cannot honour `remote_identity: LOCAL_CREDENTIALS`: a team's server gives its kubeconfig to no pod; name a service account instead")

// offerResult is the offer of a context that works, or why it makes none.
type offerResult struct {
	offer   provider.Offer
	refusal error
}

// Offers implements provider.Provider.
func (p *Provider) Offers(ctx context.Context, req provider.Request) (offers []provider.Offer, refusals []provider.Refusal) {
	err := req.CheckSupported(task.SettingInstanceType, task.SettingSpot, task.SettingNetworkTier, task.SettingEphemeralStorage,
		task.SettingPorts, task.SettingContainerImage, task.SettingMachineImage, task.SettingLabels, task.SettingPriorityClass)
	if err != nil {
		return nil, []provider.Refusal{{Place: provider.Place{Provider: name}, Reason: err.Error()}}
	}
	if _, err := p.allowed(); err != nil {
		return nil, []provider.Refusal{{Place: provider.Place{Provider: name}, Reason: err.Error(), Broken: true}}
	}
	places, err := p.chosen(req.Resources.Region)
	if err != nil {
		return nil, []provider.Refusal{{Place: provider.Place{Provider: name}, Reason: err.Error()}}
	}
	ask := func(place provider.Place) (v offerResult, err error) {
		f, err := p.fleet(ctx, place)
		if err == nil {
			v.offer, v.refusal = p.offer(ctx, place, *f, req)
		}
		return v, err
	}
	for _, a := range askAll(ctx, p, places, ask, func(v offerResult) bool { return v.refusal == nil }) {
		switch {
		case a.err != nil:
			refusals = append(refusals, provider.Refusal{Place: a.Place, Reason: a.err.Error(), Broken: true})
		case a.value.refusal != nil:
			refusals = append(refusals, provider.Refusal{Place: a.Place, Reason: a.value.refusal.Error()})
		default:
			offers = append(offers, a.value.offer)
		}
	}
	return offers, refusals
}

func (p *Provider) offer(ctx context.Context, place provider.Place, f fleet.Fleet, req provider.Request) (provider.Offer, error) {
	client, err := p.client(place)
	if err != nil {
		return provider.Offer{}, err
	}
	_, err = manifest.TaskImage(req.Resources.Image, place.Region)
	if err := cmp.Or(err, p.checkTeam(place), manifest.Check(f.Settings, req), checkReach(place, req)); err != nil {
		return provider.Offer{}, err
	}
	if err := checkWorkloadPriority(ctx, client, f.Settings, req.Resources.PriorityClass); err != nil {
		return provider.Offer{}, err
	}
	fit, err := f.Place(req.Resources, req.NumNodes)
	if err == nil && fit.Unseen && p.addPools(ctx, client, &f) {
		fit, err = f.Place(req.Resources, req.NumNodes)
	}
	if err != nil {
		return provider.Offer{}, err
	}

	plan := manifest.Cluster{Settings: f.Settings, Placement: fit.Placement}
	plan.Request, plan.Ref.Place, plan.Offer.Accelerator = req, place, fit.Size.Accelerator
	fit.Placement.ImageLoaded = f.IsLoaded(plan.Image())
	if fleet.IsNVIDIA(fit.Placement.Resource) {
		if fit.Placement.RuntimeClass, err = nvidiaRuntime(ctx, client); err != nil {
			fit.Notes = append(fit.Notes, fmt.Sprintf("Whether GPU pods need the RuntimeClass nvidia is not known: %v.", err))
		}
	}
	if req.Resources.DiskGB > 0 && (req.Controller == nil || !req.Controller.Durable) {
		fit.Notes = append(fit.Notes, "disk_size makes no disk here: pods use their node's. ephemeral_storage reserves some of it.")
	}
	if fit.Hosts > 1 {
		fit.Notes = append(fit.Notes, fmt.Sprintf("This %s slice spans %d hosts: the cluster has a node on each, and jobs run on all.",
			fit.Placement.Topology, fit.Hosts))
	}
	if warning := p.pluginWarning(place); warning != "" && req.Controller == nil {
		fit.Notes = append(fit.Notes, warning)
	}
	fit.Notes = append(fit.Notes, needlessKeys(f.Settings)...)
	placement, _ := json.Marshal(fit.Placement) // plain structs always encode
	return provider.Offer{
		Place: place, InstanceType: fit.Size.InstanceType(), CPUs: fit.Size.CPUs, MemoryGB: fit.Size.MemoryGB, Accelerator: fit.Size.Accelerator,
		Spot: req.Resources.Spot(), HourlyCost: fit.Size.Price(f.Settings.Pricing), Notes: fit.Notes, Hosts: fit.Hosts, Placement: placement,
	}, nil
}

// needlessKeys notes the settings that are for steps which aloft does not take.
func needlessKeys(settings kubesettings.Context) []string {
	var keys []string
	if settings.AptMirrors != nil {
		keys = append(keys, "kubernetes.apt_mirrors (apt keeps the image's own sources)")
	}
	if settings.Networking == "nodeport" {
		keys = append(keys, "kubernetes.networking (aloft reaches pods through the API server)")
	}
	if len(keys) == 0 {
		return nil
	}
	return []string{"No effect: " + strings.Join(keys, "; ") + "."}
}

// checkWorkloadPriority refuses a class for want of which Kueue would hold the pods for ever. Without the right to look, it passes.
func checkWorkloadPriority(ctx context.Context, client *kubeapi.Client, settings kubesettings.Context, class string) error {
	if class == "" || settings.Queue == "" {
		return nil
	}
	exists, err := client.HasWorkloadPriorityClass(ctx, class)
	if err == nil && !exists {
		return fmt.Errorf("cannot honour %s: Kueue has no WorkloadPriorityClass %s; `kubectl get workloadpriorityclasses` lists those there are",
			task.SettingPriorityClass, class)
	}
	return ignoreDenied(err)
}

// checkTeam keeps a team server's credentials from tasks, and tasks out of its own namespace, where
// its Secrets are. Two contexts may lead to one cluster, so the name is refused in all of them.
func (p *Provider) checkTeam(place provider.Place) error {
	if p.env.Team && p.settings.For(place.Region).RemoteIdentity == manifest.LocalCredentials {
		return errTeamsCredentials
	}
	if p.env.Team && place.Scope == kubeapi.OwnNamespace(p.env.Vars) {
		return fmt.Errorf("%s is the API server's own namespace, where no task may run; an admin must set kubernetes.namespace to another",
			place.Scope)
	}
	return nil
}

// nvidiaRuntime is the RuntimeClass that NVIDIA's GPUs need, or is empty. Without
// the right to look there is no telling, and most clusters need none.
func nvidiaRuntime(ctx context.Context, client *kubeapi.Client) (string, error) {
	class, err := client.RuntimeClasses().Get(ctx, "nvidia")
	if class == nil {
		return "", ignoreDenied(err)
	}
	return class.Name, nil
}
