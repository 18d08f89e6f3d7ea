// Package sshpool runs nodes on the user's own machines, listed in
// ssh_node_pools.yaml. What is on a host, the host itself says.
package sshpool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/base/parallel"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	name = "ssh"
	// regionPrefix makes a pool's name into its region.
	regionPrefix = "ssh-"
)

// Provider is all of the user's pools.
type Provider struct {
	env       provider.Env
	installer *remote.Installer
	// silent holds the addresses that have failed to answer, which are not waited for a second time.
	silent sync.Map
	// records serialises this process's changes to the records of placement.
	records sync.Mutex
}

// New implements provider.Factory.
func New(env provider.Env) provider.Provider {
	return &Provider{env: env, installer: remote.NewInstaller(env.Agents)}
}

// Traits implements provider.Provider.
func (p *Provider) Traits() provider.Traits {
	keys := []string{"allowed_node_pools", "provision_timeout"}
	for poolName := range p.settings().PoolTimeouts {
		keys = append(keys, "context_configs."+poolName+".provision_timeout")
	}
	return provider.Traits{Name: name, Title: "SSH", ConfigKeys: keys, SharedConfigKeys: []string{"docker"}}
}

// AgentDigest implements provider.Provider.
func (p *Provider) AgentDigest(ctx context.Context) (string, error) { return p.env.Agents.Digest(ctx) }

// Configured implements provider.Provider.
func (p *Provider) Configured() bool {
	if !slices.ContainsFunc(p.files(), func(path string) bool {
		_, err := os.Stat(path)
		return !errors.Is(err, fs.ErrNotExist)
	}) {
		return false
	}
	pools, err := p.pools()
	return err != nil || slices.ContainsFunc(pools, p.allowed)
}

func (p *Provider) allowed(pl pool) bool {
	names := p.settings().AllowedNodePools
	return names == nil || slices.Contains(names, pl.name)
}

// chosen returns the pool of that name or, for "", all that may be used.
func (p *Provider) chosen(poolName string) ([]pool, error) {
	pools, err := p.pools()
	if err != nil {
		return nil, err
	}
	if len(pools) == 0 {
		return nil, errors.New(
			"there are no node pools; list your machines in ~/.sky/ssh_node_pools.yaml, as in `my-pool: {hosts: [gpu1, gpu2]}`")
	}
	return p.choose(pools, poolName)
}

func (p *Provider) choose(pools []pool, poolName string) ([]pool, error) {
	var names []string
	var chosen []pool
	for _, pl := range pools {
		names = append(names, pl.name)
		if p.allowed(pl) && (poolName == "" || poolName == pl.name) {
			chosen = append(chosen, pl)
		}
	}
	switch {
	case len(chosen) > 0:
		return chosen, nil
	case poolName == "":
		return nil, fmt.Errorf("ssh.allowed_node_pools allows none of the node pools: %s", strings.Join(names, ", "))
	case slices.Contains(names, poolName):
		return nil, fmt.Errorf("the node pool %s is not in ssh.allowed_node_pools", poolName)
	}
	return nil, fmt.Errorf("there is no node pool named %q; the pools are: %s", poolName, strings.Join(names, ", "))
}

// Check implements provider.Provider.
func (p *Provider) Check(ctx context.Context) []provider.RegionCheck {
	pools, err := p.chosen("")
	if err != nil {
		return []provider.RegionCheck{{Problem: err.Error()}}
	}
	return parallel.Map(pools, func(pl pool) provider.RegionCheck {
		check, _ := p.check(ctx, pl)
		return check
	})
}

// check describes each host of a pool, and counts those that cannot be used.
func (p *Provider) check(ctx context.Context, pl pool) (check provider.RegionCheck, unusable int) {
	check.Region = pl.region()
	for _, s := range p.survey(ctx, pl.region(), pl.hosts, wire.SurveyRequest{Hardware: true, Docker: true}, nil) {
		if s.err != nil {
			unusable++
			check.Notes = append(check.Notes, s.err.Error())
			continue
		}
		facts := []string{s.Machine.String()}
		if claimed := s.claimedGPUs(); claimed > 0 {
			facts[0] += fmt.Sprintf(" (%d claimed)", claimed)
		}
		if s.DockerProblem != "" {
			facts = append(facts, "no containers, as "+s.DockerProblem)
		}
		if !s.Reboots {
			facts = append(facts, noReboot)
		}
		if s.host.LoginOverruled() {
			facts = append(facts, "its entry in the ssh config is used, and not the pool's user and identity_file")
		}
		check.Notes = append(check.Notes, s.target.Address+": "+strings.Join(facts, "; "))
	}
	if unusable == len(pl.hosts) {
		check.Problem = "none of its hosts can be used"
	}
	check.Notes = append(check.Notes, pl.remarks...)
	return check, unusable
}

const noReboot = "after a reboot its nodes wait for the next aloft command, unless you install cron or run `loginctl enable-linger` there"
