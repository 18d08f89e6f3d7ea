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

type firewall struct {
	Rules []resource[rule] `json:"securityRules"`
}

type rule struct {
	Priority    int      `json:"priority"`
	Direction   string   `json:"direction"`
	Access      string   `json:"access"`
	Protocol    string   `json:"protocol"`
	Source      string   `json:"sourceAddressPrefix"`
	SourcePorts string   `json:"sourcePortRange"`
	Destination string   `json:"destinationAddressPrefix"`
	Ports       []string `json:"destinationPortRanges"`
}

type network struct {
	Space struct {
		Prefixes []string `json:"addressPrefixes"`
	} `json:"addressSpace"`
	Subnets []resource[subnet] `json:"subnets"`
}

type subnet struct {
	Prefix string `json:"addressPrefix"`
}

type networkInterface struct {
	Firewall       reference                   `json:"networkSecurityGroup"`
	Configurations []resource[ipConfiguration] `json:"ipConfigurations"`
}

type ipConfiguration struct {
	Subnet    reference          `json:"subnet"`
	Public    *resource[address] `json:"publicIPAddress,omitempty"`
	PrivateIP string             `json:"privateIPAddress,omitempty"`
}

type address struct {
	Allocation   string `json:"publicIPAllocationMethod,omitempty"`
	DeleteOption string `json:"deleteOption,omitempty"`
	IP           string `json:"ipAddress,omitempty"`
}

func tagsOf(order vm.Order) map[string]*string {
	tags := map[string]*string{}
	for key, value := range order.Labels {
		tags[key] = &value
	}
	return tags
}

func placed[P any](order vm.Order, properties P) resource[P] {
	return resource[P]{Location: order.Ref.Region, Tags: tagsOf(order), Properties: properties}
}

// prepareNetwork makes the group and the firewall, and returns the id of the subnet.
func (s *site) prepareNetwork(ctx context.Context, order vm.Order) (string, error) {
	if !s.borrowed {
		group := armresources.ResourceGroup{Location: &order.Ref.Region, Tags: tagsOf(order)}
		if _, err := s.groups.CreateOrUpdate(ctx, s.group, group, nil); err != nil {
			return "", classify("creating the resource group", err)
		}
	}
	label, ports := vm.Label(order.Ref), []string{"22"}
	for _, open := range order.Request.Resources.Ports {
		if open.First <= 22 && 22 <= open.Last { // ranges may not overlap
			ports = ports[1:]
		}
		ports = append(ports, open.String())
	}
	inbound := rule{
		Priority: 1000, Direction: "Inbound", Access: "Allow", Protocol: "Tcp", Source: "*", SourcePorts: "*", Destination: "*", Ports: ports,
	}
	wanted := placed(order, firewall{[]resource[rule]{{Name: "aloft", Properties: inbound}}})
	if _, err := put(ctx, s, s.id(firewallKind, label), wanted); err != nil {
		return "", classify("creating the security group", err)
	}
	if names := order.Settings.VPCNames; len(names) > 0 {
		return s.findSubnet(ctx, names[0], order.Ref.Region)
	}
	own := network{Subnets: []resource[subnet]{{Name: "nodes", Properties: subnet{"10.146.0.0/16"}}}}
	own.Space.Prefixes = []string{"10.146.0.0/16"}
	_, err := put(ctx, s, s.id(networkKind, label), placed(order, own))
	return s.id(networkKind, label) + "/subnets/nodes", classify("creating the network", err)
}

func quoted(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func (s *site) findSubnet(ctx context.Context, named, region string) (string, error) {
	filter := fmt.Sprintf("resourceType eq %s and name eq %s", quoted(networkKind), quoted(named))
	for pages := s.resources.NewListPager(&armresources.ClientListOptions{Filter: &filter}); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return "", classify("looking for the network", err)
		}
		for _, listed := range page.Value {
			if strings.EqualFold(value(listed.Location), region) {
				found, err := get[network](ctx, s, value(listed.ID))
				// Azure's own services reserve the subnets with such names.
				i := slices.IndexFunc(found.Properties.Subnets, func(one resource[subnet]) bool {
					return one.Name != "GatewaySubnet" && !strings.HasPrefix(one.Name, "Azure")
				})
				if err != nil {
					return "", classify("reading the network", err)
				} else if i >= 0 {
					return found.Properties.Subnets[i].ID, nil
				}
			}
		}
	}
	return "", provider.Errorf(provider.ThisRegion, "it has no virtual network named %s that has a subnet", named)
}

// makeInterface gives the machine of that name its network interface and its address, and returns the former's id.
func (s *site) makeInterface(ctx context.Context, order vm.Order, name, subnetID string) (string, error) {
	configuration := ipConfiguration{Subnet: reference{subnetID}}
	if !order.Settings.UseInternalIPs {
		public := placed(order, address{Allocation: "Static"})
		public.SKU = &armresources.SKU{Name: new("Standard")}
		if _, err := put(ctx, s, s.id(addressKind, name), public); err != nil {
			return "", classify("creating an address", err)
		}
		configuration.Public = &resource[address]{ID: s.id(addressKind, name), Properties: address{DeleteOption: "Delete"}}
	}
	_, err := put(ctx, s, s.id(interfaceKind, name), placed(order, networkInterface{
		Firewall:       reference{s.id(firewallKind, vm.Label(order.Ref))},
		Configurations: []resource[ipConfiguration]{{Name: "primary", Properties: configuration}},
	}))
	return s.id(interfaceKind, name), classify("creating a network interface", err)
}

// addressesOf returns none for an interface that is gone.
func (s *site) addressesOf(ctx context.Context, name string) (host vm.Host, err error) {
	card, err := get[networkInterface](ctx, s, s.id(interfaceKind, name))
	for _, configuration := range card.Properties.Configurations {
		host.PrivateIP = configuration.Properties.PrivateIP
		if configuration.Properties.Public != nil {
			var public resource[address]
			public, err = get[address](ctx, s, configuration.Properties.Public.ID)
			host.PublicIP = public.Properties.IP
		}
	}
	if isAbsent(err) {
		return host, nil
	}
	return host, err
}

// reservedFor is how long Azure holds the interface of a machine whose create failed.
const reservedFor = 4 * time.Minute

func (c *cloud) Sweep(ctx context.Context, ref provider.Ref) error {
	s, err := c.siteOf(ref)
	if err != nil {
		return err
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
	ids := []string{s.id(networkKind, vm.Label(ref)), s.id(firewallKind, vm.Label(ref))}
	filter := fmt.Sprintf("tagName eq %s and tagValue eq %s", quoted(vm.ClusterLabel), quoted(ref.CloudName))
	pages := s.resources.NewListByResourceGroupPager(s.group, &armresources.ClientListByResourceGroupOptions{Filter: &filter})
	for pages.More() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, listed := range page.Value {
			if of, _, ok := vm.ParseName(value(listed.Name)); ok && of == ref.CloudName {
				ids = slices.Insert(ids, 0, s.id(interfaceKind, *listed.Name), s.id(addressKind, *listed.Name), s.id(diskKind, *listed.Name))
			}
		}
	}
	for _, id := range ids {
		err := vm.Retry(ctx, reservedFor, func(err error) bool { return is(err, "NicReservedForAnotherVm") }, func() error {
			poller, err := s.resources.BeginDeleteByID(ctx, id[1:], versionOf(id), nil)
			_, err = finish(ctx, poller, err)
			return err
		})
		if err != nil && !isAbsent(err) {
			return err
		}
	}
	return nil
}

func value[T any](pointer *T) (v T) {
	if pointer != nil {
		v = *pointer
	}
	return v
}
