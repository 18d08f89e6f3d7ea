package azure

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"
	"golang.org/x/sync/errgroup"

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
	Accelerated    bool                        `json:"enableAcceleratedNetworking,omitempty"`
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

func (s *site) makeGroup(ctx context.Context, order vm.Order) error {
	if s.borrowed {
		return nil
	}
	_, err := s.groups.CreateOrUpdate(ctx, s.group, armresources.ResourceGroup{Location: &order.Ref.Region, Tags: tagsOf(order)}, nil)
	return classify("creating the resource group", err)
}

// prepareNetwork makes the firewall and the network, and returns the id of the subnet.
func (s *site) prepareNetwork(ctx context.Context, order vm.Order) (string, error) {
	var alongside errgroup.Group
	alongside.Go(func() error { return s.makeFirewall(ctx, order) })
	subnetID, err := s.makeSubnet(ctx, order)
	return subnetID, cmp.Or(alongside.Wait(), err)
}

func (s *site) makeFirewall(ctx context.Context, order vm.Order) error {
	ports := []string{"22"}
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
	_, err := put(ctx, s, s.own(firewallKind, vm.Label(order.Ref)), wanted)
	return classify("creating the security group", err)
}

func (s *site) makeSubnet(ctx context.Context, order vm.Order) (string, error) {
	if names := order.Settings.VPCNames; len(names) > 0 {
		return s.findSubnet(ctx, names[0], order.Ref.Region)
	}
	own := network{Subnets: []resource[subnet]{{Name: "nodes", Properties: subnet{"10.146.0.0/16"}}}}
	own.Space.Prefixes = []string{"10.146.0.0/16"}
	id := s.own(networkKind, vm.Label(order.Ref))
	_, err := put(ctx, s, id, placed(order, own))
	return id + "/subnets/nodes", classify("creating the network", err)
}

func quoted(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func (s *site) findSubnet(ctx context.Context, named, region string) (string, error) {
	networks, err := s.find(ctx, networkKind, named)
	if err != nil {
		return "", classify("looking for the network", err)
	}
	for _, listed := range networks {
		if !strings.EqualFold(value(listed.Location), region) {
			continue
		}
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
	return "", provider.Errorf(provider.ThisRegion, "it has no virtual network named %s that has a subnet", named)
}

// makeAddress makes the public address of the machine of that name, if it is to have one.
func (s *site) makeAddress(ctx context.Context, order vm.Order, name string) error {
	if order.Settings.UseInternalIPs {
		return nil
	}
	public := placed(order, address{Allocation: "Static"})
	public.SKU = &armresources.SKU{Name: new("Standard")}
	_, err := put(ctx, s, s.own(addressKind, name), public)
	return classify("creating an address", err)
}

// makeInterface makes the network interface of the machine of that name, once that has its address.
func (s *site) makeInterface(ctx context.Context, order vm.Order, name, subnetID string, accelerated bool) error {
	configuration := ipConfiguration{Subnet: reference{subnetID}}
	if !order.Settings.UseInternalIPs {
		configuration.Public = &resource[address]{ID: s.own(addressKind, name), Properties: address{DeleteOption: "Delete"}}
	}
	_, err := put(ctx, s, s.own(interfaceKind, name), placed(order, networkInterface{
		Accelerated: accelerated, Firewall: reference{s.own(firewallKind, vm.Label(order.Ref))},
		Configurations: []resource[ipConfiguration]{{Name: "primary", Properties: configuration}},
	}))
	return classify("creating a network interface", err)
}

// addressesOf returns none for an interface that is gone.
func (s *site) addressesOf(ctx context.Context, name string) (host vm.Host, err error) {
	card, err := get[networkInterface](ctx, s, s.own(interfaceKind, name))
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

func value[T any](pointer *T) (v T) {
	if pointer != nil {
		v = *pointer
	}
	return v
}
