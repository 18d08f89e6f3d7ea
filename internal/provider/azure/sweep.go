package azure

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// reservedFor is how long Azure holds the interface of a machine whose create failed.
const reservedFor = 4 * time.Minute

func (c *cloud) Sweep(ctx context.Context, ref provider.Ref) error {
	c.networks.Forget()
	s, err := c.siteOf(ref)
	if err != nil {
		return err
	}
	if err := s.revokeRoles(ctx, ref); err != nil {
		return classify("removing the roles of the cluster's identity", err)
	}
	if s.borrowed {
		err = s.deleteTagged(ctx, ref)
	} else {
		err = s.deleteGroup(ctx, ref)
	}
	if isAbsent(err) {
		return nil
	}
	return classify("deleting the network", err)
}

func (s *site) deleteGroup(ctx context.Context, ref provider.Ref) error {
	group, err := s.groups.Get(ctx, s.group, nil)
	if err != nil || value(group.Tags[vm.ClusterLabel]) != ref.CloudName {
		return err
	}
	poller, err := s.groups.BeginDelete(ctx, s.group, nil)
	_, err = finish(ctx, poller, err)
	return err
}

func (s *site) deleteTagged(ctx context.Context, ref provider.Ref) error {
	// The list by tag can lag, so what is known by name is not left to it.
	machines := []string{vm.MachineName(ref, 0)}
	filter := fmt.Sprintf("tagName eq %s and tagValue eq %s", quoted(vm.ClusterLabel), quoted(ref.CloudName))
	pages := s.resources.NewListByResourceGroupPager(s.group, &armresources.ClientListByResourceGroupOptions{Filter: &filter})
	for pages.More() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, listed := range page.Value {
			name, isHere := strings.CutSuffix(value(listed.Name), s.suffix)
			if of, _, ok := vm.ParseName(name); ok && isHere && of == ref.CloudName && !slices.Contains(machines, name) {
				machines = append(machines, name)
			}
		}
	}
	var ids []string
	for _, name := range machines {
		ids = append(ids, s.own(interfaceKind, name), s.own(addressKind, name), s.own(diskKind, name))
	}
	isReserved := func(err error) bool { return is(err, "NicReservedForAnotherVm") }
	for _, id := range append(ids, s.own(networkKind, vm.Label(ref)), s.own(firewallKind, vm.Label(ref))) {
		if err := vm.Retry(ctx, reservedFor, isReserved, func() error { return s.remove(ctx, id) }); err != nil {
			return err
		}
	}
	// Few clusters have these, which are free. Credentials that may not delete them are unlikely to have made them.
	for _, kind := range []string{setKind, identityKind} {
		if err := s.remove(ctx, s.own(kind, vm.Label(ref))); err != nil && !is(err, forbidden) {
			return err
		}
	}
	return nil
}
