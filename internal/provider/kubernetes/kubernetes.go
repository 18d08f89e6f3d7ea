// Package kubernetes runs nodes as pods. A context is a region, and a namespace
// the scope in it. One ConfigMap, the anchor, owns all the objects of a cluster.
package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/parallel"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubeapi"
	"github.com/aloft-run/aloft/internal/provider/kubernetes/kubesettings"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/task"
)

const name = "kubernetes"

// Provider is the Kubernetes clusters of one caller.
type Provider struct {
	env      provider.Env
	settings kubesettings.Section
	contexts func() (*kubeapi.Contexts, error)

	installer     *remote.Installer
	earlyInstalls earlyInstalls

	mu      sync.Mutex
	clients map[provider.Place]*kubeapi.Client
	surveys map[provider.Place]*survey
}

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, Alias: "k8s", RegionHasSlashes: true, ContainersOnly: true, OwnsAccelerator: task.IsGKETPU,
		VolumeTypes:  []string{task.VolumeClaim, task.VolumeHostPath},
		VolumeAdvice: "a volume of this type is on Kubernetes; write k8s, or k8s/CONTEXT",

		Section: kubesettings.Schema(), TaskKeys: kubesettings.TaskKeys, Read: kubesettings.Read,
		MemberKeys: kubesettings.MemberKeys, CheckMember: kubesettings.CheckMember, Workspace: kubesettings.WorkspaceSchema(),
	}}
}

// New implements provider.Factory.
func New(env provider.Env) provider.Provider {
	return &Provider{
		env: env, settings: config.SettingsOf[kubesettings.Section](env.Config, name),
		clients: map[provider.Place]*kubeapi.Client{}, surveys: map[provider.Place]*survey{},
		installer: remote.NewInstaller(env.Agents), earlyInstalls: newEarlyInstalls(),
		contexts: sync.OnceValues(func() (*kubeapi.Contexts, error) { return kubeapi.LoadContexts(env.Vars) }),
	}
}

// Traits implements provider.Provider.
func (*Provider) Traits() provider.Traits {
	return provider.Traits{
		Name: name, Title: "Kubernetes",
		ConfigKeys: []string{
			"allowed_contexts", "allowed_nodes", "apt_mirrors", "auto_mounts", "autoscaler", "cache_volume", "cluster_domain",
			"context_configs", "custom_metadata", "default_gpu_image", "default_image", "dws", "enable_docker", "fuse_image",
			"fuse_namespace", "high_availability", "ingress_class", "kueue", "namespace", "networking", "pod_config", "ports",
			"post_provision_runcmd", "pricing", "provision_timeout", "quota", "remote_identity", "set_pod_resource_limits",
		},
		LocatorVars: []string{ // those of the clouds' credential plugins
			"AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AZURE_CONFIG_DIR",
			"CLOUDSDK_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS",
		},
	}
}

// CredentialVars implements provider.CredentialLocator.
func (p *Provider) CredentialVars() environ.Vars { return kubeapi.KubeconfigVars(p.env.Vars) }

// Configured implements provider.Provider.
func (p *Provider) Configured() bool { return kubeapi.Configured(p.env.Vars) }

// allowed lists the contexts that the user may use, in their order of preference. Some may not exist.
func (p *Provider) allowed() ([]provider.Place, error) {
	contexts, err := p.contexts()
	if err != nil {
		return nil, err
	}
	settings := p.settings
	names := settings.AllowedContexts
	switch {
	case settings.AllContexts:
		if names = contexts.All(); len(names) == 0 {
			return nil, errors.New("the kubeconfig has no contexts; fetch your cluster's credentials")
		}
	case names == nil && contexts.Current() == "":
		return nil, errors.New(
			"the kubeconfig has no current context; choose one with `kubectl config use-context`, or set kubernetes.allowed_contexts")
	case names == nil:
		names = []string{contexts.Current()}
	case len(names) == 0:
		return nil, errors.New("kubernetes.allowed_contexts is empty")
	}
	var places []provider.Place
	for _, context := range names {
		if place := p.place(contexts, context); !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	return places, nil
}

func (p *Provider) place(contexts *kubeapi.Contexts, context string) provider.Place {
	namespace := cmp.Or(p.settings.For(context).Namespace, contexts.Namespace(context))
	return provider.Place{Provider: name, Region: context, Scope: namespace, Identity: contexts.Identity(context)}
}

// checkIdentity fails if a context has come to mean another cluster, where absence proves nothing.
func (p *Provider) checkIdentity(ref provider.Ref) error {
	contexts, err := p.contexts()
	if err == nil && ref.Identity != "" && contexts.Identity(ref.Region) != ref.Identity {
		return fmt.Errorf("the context %s now leads to another Kubernetes cluster than the one %s was launched on; "+
			"point KUBECONFIG at that one, or if it no longer exists run `aloft down --purge %[2]s`", ref.Region, ref.Name)
	}
	return err
}

// checkPlace is checkIdentity, but accepts any server that has the cluster: certificates do get replaced.
func (p *Provider) checkPlace(ctx context.Context, client *kubeapi.Client, ref provider.Ref) error {
	changed := p.checkIdentity(ref)
	if changed == nil {
		return nil
	}
	if anchor, err := client.ConfigMaps().Get(ctx, ref.CloudName); !isAnchor(anchor, ref) {
		return cmp.Or(err, changed)
	}
	return nil
}

// client returns the client for a place. Any context that exists will do, as a cluster outlives allowed_contexts.
func (p *Provider) client(place provider.Place) (*kubeapi.Client, error) {
	contexts, err := p.contexts()
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.clients[place] == nil {
		p.clients[place], err = contexts.Connect(place.Region, place.Scope)
	}
	return p.clients[place], err
}

// callAll makes calls at once, and returns the error of the first, in order, that failed.
func callAll(calls ...func() error) error {
	return cmp.Or(parallel.Map(calls, func(call func() error) error { return call() })...)
}
