package vm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
)

// searchTimeout bounds the search of one region, and the visit to one cluster.
const searchTimeout = time.Minute

// Discover implements provider.Discoverer. A machine's name gives its cluster and owner, which is enough to
// remove it. The rest of the record comes from its node, if that runs and lets this user's key in.
func (p *Provider) Discover(ctx context.Context, ownerID string) ([]provider.Found, error) {
	account, err := p.whoAmI(ctx)
	if err != nil {
		return nil, err
	}
	place := provider.Place{Provider: p.facts().Name, Scope: account.Scope, Identity: account.ID}
	machines, err := p.listEverywhere(ctx, place)
	sortMachines(machines)

	suffix := strings.TrimRight(fmt.Sprintf("-%.8s", strings.ReplaceAll(labelValue(ownerID), "_", "-")), "-")
	clusters := map[provider.Ref][]Machine{}
	for _, m := range machines {
		cloudName, _, ok := ParseName(m.Name)
		if name, owned := strings.CutSuffix(cloudName, suffix); ok && owned && m.State < Deleting {
			place.Region, place.Zone, place.Scope = m.Region, m.Zone, account.Scope+m.Within
			ref := provider.Ref{Place: place, Name: name, CloudName: cloudName, OwnerID: ownerID}
			clusters[ref] = append(clusters[ref], m)
		}
	}
	found := make([]provider.Found, 0, len(clusters))
	var visits sync.WaitGroup
	for ref, own := range clusters {
		found = append(found, provider.Found{Ref: ref, Created: cmp.Or(own[0].Created, time.Now()), Nodes: p.nodes(inUse(own))})
		cluster := &found[len(found)-1]
		cluster.Record, _ = json.Marshal(struct { // plain structs always encode
			Offer provider.Offer `json:"offer"`
		}{provider.Offer{InstanceType: own[0].InstanceType, Spot: own[0].Spot}})
		visits.Go(func() { p.readFromNodes(ctx, cluster) })
	}
	visits.Wait()
	return found, err
}

func (p *Provider) listEverywhere(ctx context.Context, place provider.Place) ([]Machine, error) {
	if p.facts().ListsEverywhere {
		return p.cloud.List(ctx, place, namePrefix)
	}
	regions, err := p.regions(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	lists, errs := make([][]Machine, len(regions)), make([]error, len(regions))
	var searches sync.WaitGroup
	for i, region := range regions {
		in := place
		in.Region = region
		searches.Go(func() {
			if lists[i], errs[i] = p.cloud.List(ctx, in, namePrefix); errs[i] != nil {
				errs[i] = fmt.Errorf("%s: %w", region, errs[i])
			}
			for j := range lists[i] {
				lists[i][j].Region = region
			}
		})
	}
	searches.Wait()
	return slices.Concat(lists...), errors.Join(errs...)
}

func (p *Provider) regions(ctx context.Context) ([]string, error) {
	if lister, ok := p.cloud.(RegionLister); ok {
		return lister.Regions(ctx)
	}
	return p.prices.Regions(ctx, p.facts().Catalog)
}

// readFromNodes completes a cluster with what its nodes keep, as far as they can be entered.
func (p *Provider) readFromNodes(ctx context.Context, cluster *provider.Found) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	for i := range cluster.Nodes {
		n := &cluster.Nodes[i]
		if n.Problem != "" {
			continue
		}
		conn, err := p.login(ctx, cluster.Ref, *n)
		if err != nil {
			return
		}
		n.Login.Key = conn.hostKey
		kept, hosted, err := p.tagsOf(ctx, cluster.Ref, *n)
		conn.release()
		if err != nil || kept.Ref.CloudName != cluster.Ref.CloudName {
			return
		}
		n.Devices = sshnode.Node(n.ID, hosted).Devices
		cluster.Ref, cluster.Record = kept.Ref, kept.Record
	}
}
