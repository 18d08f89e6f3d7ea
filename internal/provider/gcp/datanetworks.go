package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// dataNetwork is a VPC of a cluster's own that carries only its GPUs' traffic. A machine has an interface in each subnet.
type dataNetwork struct {
	mtu, subnets int
	// roce means that it carries RDMA. Such a network belongs to a zone, lets everything in, and takes no firewall rules.
	roce bool
}

// network is a VPC, as it is both sent and listed.
type network struct {
	Name        string   `json:"name"`
	AutoSubnets bool     `json:"autoCreateSubnetworks"`
	MTU         int      `json:"mtu"`
	Profile     string   `json:"networkProfile,omitempty"`
	Subnets     []string `json:"subnetworks,omitempty"`
}

// dataRange returns the addresses of a cluster's nth data subnet. No two interfaces of a machine may share any.
func dataRange(usual subnetwork, nth int) string {
	first, second := byte(192), byte(168)
	if taken, err := netip.ParsePrefix(usual.Range); err == nil && taken.Overlaps(netip.MustParsePrefix("192.168.0.0/16")) {
		first, second = 10, 250
	}
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{first, second, byte(16 * nth), 0}), 20).String()
}

// plannedNetwork is a dataNetwork as one place needs it.
type plannedNetwork struct {
	network
	subnets []subnetwork
}

// prepareDataNetworks makes the networks that an order needs, if any, and returns a machine's interfaces in them.
func (c *cloud) prepareDataNetworks(ctx context.Context, order vm.Order, usual subnetwork) (interfaces []networkInterface, _ error) {
	global, region := globalOf(order.Ref.Place)[1:], regionPath(projectOf(order.Ref.Place), order.Ref.Region)[1:]
	var planned []plannedNetwork
	for i, kind := range gpuDirectOf(order).networks {
		vpc, nic := plannedNetwork{network: network{Name: fmt.Sprintf("%s-net%d", vm.Label(order.Ref), i+1), MTU: kind.mtu}}, "GVNIC"
		if kind.roce {
			vpc.Profile, nic = global+"/networkProfiles/"+order.Ref.Zone+"-vpc-roce", "MRDMA"
		}
		for j := range kind.subnets {
			subnet := subnetwork{
				Name: fmt.Sprintf("%s-%d", vpc.Name, j), Network: global + "/networks/" + vpc.Name, Range: dataRange(usual, len(interfaces)),
			}
			vpc.subnets = append(vpc.subnets, subnet)
			interfaces = append(interfaces, networkInterface{Subnetwork: region + "/subnetworks/" + subnet.Name, NICType: nic})
		}
		planned = append(planned, vpc)
	}
	if len(planned) == 0 {
		return nil, nil
	}
	build := func() error { return c.makeDataNetworks(ctx, order.Ref, planned) }
	if err := c.makeOnce(order.Ref, "data networks", fmt.Sprintln(region, planned), build); err != nil {
		return nil, fmt.Errorf("making the networks for GPUDirect: %w", err)
	}
	return interfaces, nil
}

// makeDataNetworks first removes those that were made for another region, zone or machine type, as they have the same names.
func (c *cloud) makeDataNetworks(ctx context.Context, ref provider.Ref, planned []plannedNetwork) error {
	isStale := func(have network) bool {
		isElsewhere := slices.ContainsFunc(have.Subnets, func(link string) bool { return regionIn(link) != ref.Region })
		return isElsewhere || !slices.ContainsFunc(planned, func(want plannedNetwork) bool {
			return want.Name == have.Name && want.MTU == have.MTU && last(want.Profile) == last(have.Profile)
		})
	}
	if err := c.removeDataNetworks(ctx, ref, isStale); err != nil {
		return err
	}
	var making errgroup.Group
	for _, vpc := range planned {
		making.Go(func() error { return c.makeDataNetwork(ctx, ref.Place, vpc.network, vpc.subnets) })
	}
	return making.Wait()
}

// regionIn returns the region in the link to a subnet.
func regionIn(link string) string { return last(path.Dir(path.Dir(link))) }

// makeDataNetwork takes one step at a time, as a network that is being changed refuses other changes.
func (c *cloud) makeDataNetwork(ctx context.Context, place provider.Place, vpc network, subnets []subnetwork) error {
	if err := c.changeWhenFree(ctx, globalOf(place), rest.Post("/networks", vpc)); err != nil {
		return err
	}
	for _, subnet := range subnets {
		if err := c.changeWhenFree(ctx, regionPath(projectOf(place), place.Region), rest.Post("/subnetworks", subnet)); err != nil {
			return err
		}
	}
	if vpc.Profile != "" {
		return nil
	}
	rule := firewall{
		Name: vpc.Name, Network: subnets[0].Network, SourceRanges: []string{subnets[0].Range}, Allowed: []allowed{{Protocol: "all"}},
	}
	return c.changeWhenFree(ctx, globalOf(place), rest.Post("/firewalls", rule))
}

// removeDataNetworks looks for a cluster's networks by name, as they can have no labels.
func (c *cloud) removeDataNetworks(ctx context.Context, ref provider.Ref, unwanted func(network) bool) error {
	pattern := vm.Label(ref) + "-net[0-9]"
	listed, err := pages(ctx, c, globalOf(ref.Place)+"/networks", fmt.Sprintf(`name eq "%s"`, pattern), slices.Clone[[]network])
	if mayNotRead(err) {
		return nil
	} else if err != nil {
		return err
	}
	own := regexp.MustCompile("^" + regexp.QuoteMeta(vm.Label(ref)) + "-net[0-9]$")
	errs := make([]error, len(listed))
	var removals sync.WaitGroup
	for i, vpc := range listed {
		if own.MatchString(vpc.Name) && unwanted(vpc) {
			removals.Go(func() { errs[i] = c.removeDataNetwork(ctx, ref.Place, vpc) })
		}
	}
	removals.Wait()
	return errors.Join(errs...)
}

func (c *cloud) removeDataNetwork(ctx context.Context, place provider.Place, vpc network) error {
	err := c.changeWhenFree(ctx, globalOf(place), rest.Delete(rest.Path("firewalls", vpc.Name)))
	for i := 0; err == nil && i < len(vpc.Subnets); i++ {
		link := vpc.Subnets[i]
		err = c.changeWhenFree(ctx, regionPath(projectOf(place), regionIn(link)), rest.Delete(rest.Path("subnetworks", last(link))))
	}
	if err == nil {
		err = c.changeWhenFree(ctx, globalOf(place), rest.Delete(rest.Path("networks", vpc.Name)))
	}
	if err != nil {
		return fmt.Errorf("deleting the network %s: %w", vpc.Name, err)
	}
	return nil
}
