package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"sync"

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

// prepareDataNetworks makes the networks, and returns a machine's interfaces in them.
func (c *cloud) prepareDataNetworks(
	ctx context.Context, order vm.Order, usual subnetwork, wanted []dataNetwork,
) ([]networkInterface, error) {
	region := regionPath(projectOf(order.Ref.Place), order.Ref.Region)
	var interfaces []networkInterface
	errs := make([]error, len(wanted))
	var making sync.WaitGroup
	for i, kind := range wanted {
		vpc, nic := network{Name: fmt.Sprintf("%s-net%d", vm.Label(order.Ref), i+1), MTU: kind.mtu}, "GVNIC"
		if kind.roce {
			vpc.Profile, nic = globalOf(order.Ref.Place)[1:]+"/networkProfiles/"+order.Ref.Zone+"-vpc-roce", "MRDMA"
		}
		subnets := make([]subnetwork, kind.subnets)
		for j := range subnets {
			subnets[j] = subnetwork{
				Name: fmt.Sprintf("%s-%d", vpc.Name, j), Network: globalOf(order.Ref.Place)[1:] + "/networks/" + vpc.Name,
				Range: dataRange(usual, len(interfaces)),
			}
			interfaces = append(interfaces, networkInterface{Subnetwork: region[1:] + "/subnetworks/" + subnets[j].Name, NICType: nic})
		}
		making.Go(func() { errs[i] = c.makeDataNetwork(ctx, order.Ref.Place, vpc, subnets) })
	}
	making.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return nil, fmt.Errorf("making the networks for GPUDirect: %w", errs[i])
	}
	return interfaces, nil
}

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

// sweepDataNetworks looks for a cluster's networks by name, as they can have no labels.
func (c *cloud) sweepDataNetworks(ctx context.Context, ref provider.Ref) error {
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
		if own.MatchString(vpc.Name) {
			removals.Go(func() { errs[i] = c.removeDataNetwork(ctx, ref.Place, vpc) })
		}
	}
	removals.Wait()
	return errors.Join(errs...)
}

func (c *cloud) removeDataNetwork(ctx context.Context, place provider.Place, vpc network) error {
	err := c.changeWhenFree(ctx, globalOf(place), rest.Delete(rest.Path("firewalls", vpc.Name)))
	for i := 0; err == nil && i < len(vpc.Subnets); i++ {
		err = c.changeWhenFree(ctx, regionPath(projectOf(place), place.Region), rest.Delete(rest.Path("subnetworks", last(vpc.Subnets[i]))))
	}
	if err == nil {
		err = c.changeWhenFree(ctx, globalOf(place), rest.Delete(rest.Path("networks", vpc.Name)))
	}
	if err != nil {
		return fmt.Errorf("deleting the network %s: %w", vpc.Name, err)
	}
	return nil
}
