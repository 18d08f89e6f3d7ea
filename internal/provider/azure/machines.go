package azure

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

func (c *cloud) List(ctx context.Context, place provider.Place, prefix string) ([]vm.Machine, error) {
	s, err := c.site(place, strings.TrimSuffix(prefix, "-"))
	if err != nil {
		return nil, err
	}
	listed, err := s.listMachines(ctx, place.Region == "")
	if is(err, "ResourceGroupNotFound") {
		return nil, nil
	} else if err != nil {
		return nil, classify("reading the resource group", err)
	}
	machines := make([]vm.Machine, len(listed))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(8)
	for i, one := range listed {
		if strings.HasPrefix(value(one.Name), prefix) {
			reads.Go(func() (err error) {
				machines[i], err = s.describe(ctx, one)
				return classify("reading "+*one.Name, err)
			})
		}
	}
	err = reads.Wait()
	// In the user's group, the cluster may be running in another region. A machine that is leaving there still holds its name.
	return slices.DeleteFunc(machines, func(m vm.Machine) bool {
		return s.suffix != "" && !strings.EqualFold(m.Region, place.Region) && m.State != vm.Deleting
	}), err
}

func (s *site) listMachines(ctx context.Context, inEveryGroup bool) (all []*armcompute.VirtualMachine, _ error) {
	for pages := s.machines.NewListAllPager(nil); inEveryGroup && pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, page.Value...)
	}
	for pages := s.machines.NewListPager(s.group, nil); !inEveryGroup && pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, page.Value...)
	}
	return all, nil
}

func (s site) describe(ctx context.Context, listed *armcompute.VirtualMachine) (vm.Machine, error) {
	properties := value(listed.Properties)
	m := vm.Machine{
		ID: value(properties.VMID), Name: *listed.Name, Region: value(listed.Location), Created: value(properties.TimeCreated),
		InstanceType: string(value(value(properties.HardwareProfile).VMSize)),
		Spot:         value(properties.Priority) == armcompute.VirtualMachinePriorityTypesSpot,
		Principal:    value(value(listed.Identity).PrincipalID), Launch: value(listed.Tags[vm.LaunchLabel]),
	}
	for _, assigned := range value(listed.Identity).UserAssignedIdentities {
		m.Principal = cmp.Or(m.Principal, value(value(assigned).PrincipalID))
	}
	id, err := arm.ParseResourceID(value(listed.ID))
	if err != nil {
		return m, err
	}
	s.group, s.suffix = id.ResourceGroupName, ""
	for _, card := range value(properties.NetworkProfile).NetworkInterfaces {
		if suffix := "_" + strings.ToLower(m.Region); strings.HasSuffix(strings.ToLower(value(card.ID)), m.Name+suffix) {
			s.suffix, m.Within = suffix, byRegion
		}
	}
	if !strings.HasPrefix(m.Name, strings.TrimSuffix(strings.ToLower(s.group), s.suffix)+"-") {
		m.Within = "/" + s.group + m.Within
	}
	view, err := s.machines.InstanceView(ctx, s.group, m.Name, nil)
	if isAbsent(err) {
		m.State = vm.Gone
		return m, nil
	} else if err != nil {
		return m, err
	}
	var power string
	for _, status := range view.Statuses {
		if state, ok := strings.CutPrefix(value(status.Code), "PowerState/"); ok {
			power = state
		}
	}
	m.State, m.Detail = stateOf(strings.ToLower(value(properties.ProvisioningState)), power)
	m.Billed, m.Hosts = power == "stopped", make([]vm.Host, 1)
	m.Hosts[0], err = s.addressesOf(ctx, m.Name)
	return m, err
}

func stateOf(provisioning, power string) (vm.State, string) {
	switch {
	case provisioning == "deleting":
		return vm.Deleting, "it is being deleted"
	case provisioning == "creating":
		return vm.Pending, provisioning
	case power == "running": // an update, even one that failed, leaves it running
		return vm.Running, power
	case power == "stopping" || power == "deallocating":
		return vm.Stopping, power
	case power == "stopped" || power == "deallocated":
		return vm.Stopped, power
	case provisioning == "failed":
		return vm.Failed, provisioning
	}
	return vm.Pending, cmp.Or(power, provisioning)
}

func (c *cloud) Delete(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	s, err := c.siteOf(ref)
	if err == nil {
		if _, err = s.machines.BeginDelete(ctx, s.group, m.Name, nil); isAbsent(err) {
			return nil
		}
	}
	return classify("deleting", err)
}

// Stop implements vm.Stopper.
func (c *cloud) Stop(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	s, err := c.siteOf(ref)
	if err == nil {
		_, err = s.machines.BeginDeallocate(ctx, s.group, m.Name, nil)
	}
	return classify("deallocating", err)
}

// Start implements vm.Stopper. It waits, as that is the only way to learn that the region is full.
func (c *cloud) Start(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	s, err := c.siteOf(ref)
	if err != nil {
		return err
	}
	poller, err := s.machines.BeginStart(ctx, s.group, m.Name, nil)
	_, err = finish(ctx, poller, err)
	return classify("starting", err)
}
