package sshpool_test

import (
	"testing"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/providertest"
	"github.com/aloft-run/aloft/internal/provider/sshpool"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
)

func TestConformanceOnBareHosts(t *testing.T) {
	t.Parallel()
	conform(t, sshhost.Options{Cron: true}, "")
}

func TestConformanceInContainers(t *testing.T) {
	t.Parallel()
	const image = "lab.test/nonroot:1"
	conform(t, sshhost.Options{Cron: true, Docker: []string{image}}, image)
}

// conform runs the suite's tests side by side on the same two hosts.
func conform(t *testing.T, options sshhost.Options, image string) {
	network := sshhost.NewNetwork(t)
	hosts := map[string]*sshhost.Host{}
	for range 2 {
		host := network.AddHost(options)
		hosts[host.Name] = host
	}
	t.Run("UpgradeAndAutodown", func(t *testing.T) { upgradeAndAutodown(t, network, image) })
	providertest.Run(t, func(t *testing.T) providertest.Subject {
		rival := network.NewUser(t)
		if image != "" { // each launch then puts its head where the other wants its worker
			rival.Write("~/.sky/ssh_node_pools.yaml", "lab: {hosts: [host2, host1]}")
		}
		return providertest.Subject{
			Provider:  sshpool.New(network.NewUser(t).ProviderEnv(&config.Config{})),
			Rival:     sshpool.New(rival.ProviderEnv(&config.Config{})),
			Resources: task.Resources{Image: task.Image{Container: image}},
			LoseNode: func(_ *testing.T, ref provider.Ref, node provider.Node) {
				if image != "" {
					hosts[node.ID].Must("docker rm --force $(docker ps --quiet --filter label=run.aloft.cluster=" + ref.CloudName + ")")
				} else {
					hosts[node.ID].Must("rm -r /home/*/.aloft-hosts/*/nodes/" + ref.CloudName)
				}
			},
			Leftovers: func(_ *testing.T, ref provider.Ref) []string { return network.Leftovers(ref.CloudName) },
		}
	})
}
