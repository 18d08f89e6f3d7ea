// Package slurm runs each cluster as one batch job of Slurm's, whose nodes each run the agent.
// It needs only the user's own login, and a folder that the login host shares with the nodes.
package slurm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/provider/slurm/login"
)

const name = "slurm"

// Provider is all of the user's Slurm clusters.
type Provider struct {
	env       provider.Env
	installer *remote.Installer
	accounts  *accounts
}

// Describe returns the provider's descriptor. The providers that it makes share their connections, and what Slurm has told them.
func Describe() provider.Descriptor {
	const taskKeys = "sbatch_options cpu_partition time_limit_notice provision_timeout"
	shared := &accounts{}
	return provider.Descriptor{
		New: func(env provider.Env) provider.Provider {
			return &Provider{env: env, installer: remote.NewInstaller(env.Agents), accounts: shared}
		},
		Provider: config.Provider{
			Name: name, InfraForm: "slurm/CLUSTER/PARTITION", AllowsZeroMemory: true, ContainersOnly: true,
			Section: schema(), Read: readSettings, TaskKeys: taskKeys, MemberKeys: taskKeys, Workspace: schema().Only("allowed_clusters"),
		},
	}
}

// Traits implements provider.Provider.
func (p *Provider) Traits() provider.Traits {
	return provider.Traits{
		Name: name, Title: "Slurm", ConfigKeys: slices.Collect(maps.Keys(schema())), LocatorVars: []string{"SLURM_CONF", "SLURM_CONF_SERVER"},
	}
}

// AgentDigest implements provider.Provider.
func (p *Provider) AgentDigest(ctx context.Context) (string, error) { return p.env.Agents.Digest(ctx) }

// Configured implements provider.Provider.
func (p *Provider) Configured() bool {
	clusters, err := p.clusters()
	return err != nil || slices.ContainsFunc(clusters, p.allowed)
}

func (p *Provider) clusters() ([]string, error) {
	hosts, err := login.Hosts(p.env.Vars)
	if err == nil && len(hosts) == 0 && login.IsLoginHost(p.env.Vars) {
		return []string{login.Local}, nil
	}
	return hosts, err
}

func (p *Provider) allowed(cluster string) bool {
	names := p.settings().AllowedClusters
	return names == nil || slices.Contains(names, cluster)
}

// chosen returns the cluster of that name or, for "", all that may be used.
func (p *Provider) chosen(cluster string) ([]string, error) {
	all, err := p.clusters()
	if cluster == login.Local && !slices.Contains(all, cluster) && p.env.Vars.LookPath("sbatch") != "" {
		all = append(all, cluster)
	}
	chosen := slices.DeleteFunc(slices.Clone(all), func(c string) bool { return !p.allowed(c) || cluster != "" && c != cluster })
	switch {
	case err != nil || len(chosen) > 0:
		return chosen, err
	case len(all) == 0:
		return nil, errors.New("there are no clusters; give each a `Host` block in ~/.slurm/config, with the HostName and User of its login host")
	case cluster == "":
		return nil, fmt.Errorf("slurm.allowed_clusters allows none of the clusters: %s", strings.Join(all, ", "))
	case slices.Contains(all, cluster):
		return nil, fmt.Errorf("the cluster %s is not in slurm.allowed_clusters", cluster)
	}
	return nil, fmt.Errorf("~/.slurm/config has no cluster named %q; the clusters are: %s", cluster, strings.Join(all, ", "))
}

// NodeSettings implements provider.NodeSettingsReporter.
func (p *Provider) NodeSettings(place provider.Place) map[string]string {
	if options := p.settings().For(place.Region).For(place.Zone).Options; len(options) > 0 {
		return map[string]string{name + ".sbatch_options": fmt.Sprint(options)}
	}
	return nil
}
