package sshpool_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/sshpool"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv/sshhost"
	"github.com/aloft-run/aloft/internal/wire"
)

// cuttingDocker passes on only the start of the next file that is copied into a container.
const cuttingDocker = `#!/bin/sh
docker=$(PATH=/usr/local/bin:/usr/bin command -v docker)
if [ "$1" = cp ] && mkdir /tmp/cut 2>/dev/null; then head -c 1000000 | "$docker" "$@"; exit 1; fi
exec "$docker" "$@"
`

func TestChangingAContainerThatExists(t *testing.T) {
	t.Parallel()
	const image = "lab.test/busybox:1"
	network := sshhost.NewNetwork(t)
	host := network.AddHost(sshhost.Options{Docker: []string{image}})
	ctx, env := t.Context(), network.NewUser(t).ProviderEnv(&config.Config{})
	ref := provider.Ref{Place: provider.Place{Provider: "ssh", Region: "ssh-lab"}, Name: "box", CloudName: "box-1", OwnerID: "1"}
	spec := provider.Spec{Ref: ref, Request: provider.Request{NumNodes: 1, Resources: task.Resources{Image: task.Image{Container: image}}}}
	pool := sshpool.New(env)
	t.Cleanup(func() { must(0, pool.Terminate(context.Background(), ref, nil))(t) })
	head := must(pool.Ensure(ctx, spec, nil))(t)[0]
	boot := wire.Boot{Cluster: ref.Name, Keys: wire.NodeKeys{Host: wire.NewKey(), Peer: wire.NewKey()}, Client: wire.NewKey().Public()}
	must(pool.StartAgent(ctx, ref, head, boot))(t)

	t.Run("an upgrade that is cut short is made again", func(t *testing.T) {
		must(0, os.WriteFile(host.Path("bin/docker"), []byte(cuttingDocker), 0o755))(t)
		env.Agents = newerAgents{env.Agents}
		if _, err := sshpool.New(env).StartAgent(ctx, ref, head, boot); err == nil {
			t.Fatal("the copy was not cut")
		}
		must(sshpool.New(env).StartAgent(ctx, ref, head, boot))(t)
	})

	t.Run("a bucket cannot be mounted without the privileges", func(t *testing.T) {
		spec.Request.FUSE = true
		if _, err := pool.Ensure(ctx, spec, nil); err == nil || !strings.Contains(err.Error(), "cannot mount a bucket") {
			t.Errorf("got %v", err)
		}
	})
}
