package sshpool_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/sshpool"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
	"github.com/aloft-run/aloft/internal/wire"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// newerAgents stands for another build of aloft.
type newerAgents struct{ provider.Agents }

func (newerAgents) Digest(context.Context) (string, error) { return "newer", nil }

// The command line cannot ask for less than a minute of idleness, so this test speaks to the agents itself.
func upgradeAndAutodown(t *testing.T, network *sshhost.Network, image string) {
	t.Parallel()
	ctx, env := t.Context(), network.NewUser(t).ProviderEnv(&config.Config{})
	newer := env
	newer.Agents = newerAgents{env.Agents}
	ref := provider.Ref{Place: provider.Place{Provider: "ssh", Region: "ssh-lab"}, Name: "idle", CloudName: "idle-1", OwnerID: "1"}
	req := provider.Request{NumNodes: 2, Resources: task.Resources{Image: task.Image{Container: image}}}
	pool := sshpool.New(env)
	t.Cleanup(func() { must(0, pool.Terminate(context.Background(), ref, nil))(t) })
	nodes := must(pool.Ensure(ctx, provider.Spec{Ref: ref, Request: req}, nil))(t)

	client := wire.NewKey()
	boot := wire.Boot{Cluster: ref.Name, Keys: wire.NodeKeys{Host: wire.NewKey(), Peer: wire.NewKey()}, Client: client.Public()}
	var clusterConfig wire.ClusterConfig
	for _, node := range nodes {
		boot.Index = node.Index
		must(pool.StartAgent(ctx, ref, node, boot))(t)
		booted := must(sshpool.New(newer).StartAgent(ctx, ref, node, boot))(t)
		clusterConfig.Nodes = append(clusterConfig.Nodes, wire.Member{IP: node.IP, Port: booted.Port, CPUs: 1})
	}
	head := must(wire.Connect(ctx, must(pool.Dial(ctx, ref, nodes[0]))(t), client, boot.Keys.Host.Public()))(t)
	must(wire.Configure.Call(ctx, head, clusterConfig))(t)
	if health := must(wire.Hello.Call(ctx, head, wire.HelloRequest{}))(t); health.Digest != "newer" {
		t.Errorf("after an upgrade the agent is %s", health.Digest)
	}
	armed := time.Now()
	must(wire.SetPolicy.Call(ctx, head, wire.Policy{Autodown: &wire.Autodown{Idle: time.Second, WaitFor: wire.WaitForJobs}}))(t)
	head.Drop()

	testenv.Eventually(t, time.Minute, func() error {
		if left := network.Leftovers(ref.CloudName); len(left) != len(nodes) { // each leaves word of its end
			return fmt.Errorf("the hosts have %q", left)
		}
		return nil
	})
	inventory := must(pool.Inspect(ctx, ref))(t)
	if ended := inventory.Ended; len(inventory.Nodes) > 0 || ended == nil || ended.Time.Before(armed) ||
		!strings.HasPrefix(ended.Reason, "autodown after") {
		t.Fatalf("after autodown the inventory is %+v, ended %+v", inventory, ended)
	}
	must(0, pool.Terminate(ctx, ref, nil))(t)
	if left := network.Leftovers(ref.CloudName); len(left) > 0 {
		t.Errorf("Terminate left %q", left)
	}
}
