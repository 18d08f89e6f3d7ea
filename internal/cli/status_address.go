package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/cli/ui"
)

func (a *app) printAddresses(ctx context.Context, call api.Call, o *statusOptions) error {
	if len(o.request.Patterns) != 1 {
		return usagef("--ip, --endpoint and --endpoints need exactly one cluster")
	}
	clusters, err := a.api.Status(ctx, call, o.request, nil)
	switch {
	case err != nil:
		return err
	case len(clusters) != 1:
		return fmt.Errorf("%q matches %s; it must match exactly one", o.request.Patterns[0], ui.Count(len(clusters), "cluster"))
	case !clusters[0].IsUp():
		return fmt.Errorf("%s is not up: %s", clusters[0].Name, cmp.Or(clusters[0].Reason, "it is stopped"))
	case o.ip:
		a.out.Printf("%s\n", headIP(&clusters[0]))
		return nil
	}
	endpoints, err := a.api.Endpoints(ctx, call, api.OnCluster{Cluster: clusters[0].Name}, nil)
	if err != nil {
		return err
	}
	ports := slices.Sorted(maps.Keys(endpoints))
	if o.endpoints {
		for _, port := range ports {
			a.out.Printf("%d: %s\n", port, endpoints[port])
		}
		return nil
	}
	address, open := endpoints[o.endpoint]
	if !open {
		return fmt.Errorf("port %d is not open on %s; its open ports are %v", o.endpoint, clusters[0].Name, clusters[0].Resources.Ports)
	}
	a.out.Printf("%s\n", address)
	return nil
}
