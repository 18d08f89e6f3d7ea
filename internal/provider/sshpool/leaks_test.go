package sshpool_test

import (
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/openssh"
	"github.com/aloft-run/aloft/internal/provider/remote"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
	"github.com/aloft-run/aloft/internal/provider/sshpool"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
	"github.com/aloft-run/aloft/internal/wire"
)

func TestAPartlyDiscoveredClusterIsNotForgotten(t *testing.T) {
	t.Parallel()
	network := sshhost.NewNetwork(t)
	network.AddHost(sshhost.Options{})
	away := network.AddHost(sshhost.Options{})
	client := func() provider.Provider { return sshpool.New(network.NewUser(t).ProviderEnv(&config.Config{})) }
	ctx, first, second := t.Context(), client(), client()
	ref := provider.Ref{Place: provider.Place{Provider: "ssh", Region: "ssh-lab"}, Name: "a", CloudName: "a-1", OwnerID: "1"}
	must(first.Ensure(ctx, provider.Spec{Ref: ref, Request: provider.Request{NumNodes: 2}}, nil))(t)

	away.PowerOff()
	blames := func(doing string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), away.Name) {
			t.Fatalf("%s: got %v, want an error that names %s", doing, err, away.Name)
		}
	}
	_, err := second.Inspect(ctx, ref)
	blames("Inspect", err)
	found, err := second.(provider.Discoverer).Discover(ctx, ref.OwnerID)
	blames("Discover", err)
	if len(found) != 1 {
		t.Fatalf("Discover found %+v", found)
	}
	blames("Terminate", second.Terminate(ctx, ref, nil))
	blames("a second Terminate", second.Terminate(ctx, ref, nil))

	away.PowerOn()
	must(0, second.Terminate(ctx, ref, nil))(t)
	if left := network.Leftovers(""); len(left) > 0 {
		t.Errorf("Terminate left %q", left)
	}
}

func TestAnOrderThatArrivesAfterItsRemovalIsRefused(t *testing.T) {
	t.Parallel()
	network := sshhost.NewNetwork(t)
	target := openssh.Target{Address: network.AddHost(sshhost.Options{}).Name}
	env := network.NewUser(t).ProviderEnv(&config.Config{})
	host := must(sshnode.New(t.Context(), target, env, remote.NewInstaller(env.Agents)))(t)

	must(0, host.Release(t.Context(), wire.ReleaseRequest{Name: "late", Instance: "INSTANCE"}))(t)
	_, err := host.Claim(t.Context(), wire.NodeOrder{Name: "late", Instance: "INSTANCE"})
	if left := network.Leftovers(""); err == nil || !strings.Contains(err.Error(), "called off") || len(left) > 0 {
		t.Errorf("the order ended with %v, and left %q", err, left)
	}
}
