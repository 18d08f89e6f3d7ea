package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

type subnetwork struct {
	Name    string `json:"name"`
	Link    string `json:"selfLink,omitempty"`
	Network string `json:"network"`
	Purpose string `json:"purpose,omitempty"`
	Range   string `json:"ipCidrRange"`
}

type firewall struct {
	Name         string    `json:"name"`
	Network      string    `json:"network"`
	TargetTags   []string  `json:"targetTags,omitempty"`
	SourceTags   []string  `json:"sourceTags,omitempty"`
	SourceRanges []string  `json:"sourceRanges,omitempty"`
	Allowed      []allowed `json:"allowed"`
}

type allowed struct {
	Protocol string   `json:"IPProtocol"`
	Ports    []string `json:"ports,omitempty"`
}

// The ends of the names of a cluster's two firewall rules.
const (
	fromOutside = "-outside"
	fromPeers   = "-peers"
)

func globalOf(place provider.Place) string { return rest.Path("projects", projectOf(place), "global") }
func regionPath(project, region string) string {
	return rest.Path("projects", project, "regions", region)
}

// findSubnet also reports whether the subnet is in another project's VPC, whose rules are that project's to set.
func (c *cloud) findSubnet(ctx context.Context, order vm.Order) (_ subnetwork, isShared bool, _ error) {
	project, vpc, wanted := projectOf(order.Ref.Place), "default", order.Settings.SubnetNames
	if names := order.Settings.VPCNames; len(names) > 0 {
		vpc = names[0]
	} else if len(wanted) > 0 {
		vpc = ""
	}
	host, shared, isShared := strings.Cut(vpc, "/")
	if isShared {
		project, vpc = host, shared
	}
	path := regionPath(project, order.Ref.Region) + "/subnetworks"
	subnets, err := c.subnets.Get(path, func() ([]subnetwork, error) { return pages(ctx, c, path, "", slices.Clone[[]subnetwork]) })
	if err != nil {
		return subnetwork{}, false, err
	}
	subnets = slices.DeleteFunc(slices.Clone(subnets), func(s subnetwork) bool {
		return vpc != "" && last(s.Network) != vpc || len(wanted) > 0 && !slices.Contains(wanted, s.Name) ||
			s.Purpose != "" && s.Purpose != "PRIVATE"
	})
	if len(subnets) == 0 {
		return subnetwork{}, false, provider.Errorf(provider.ThisRegion,
			"it has no subnet of %s; check gcp.vpc_name and gcp.subnet_names, or run `gcloud compute networks create default`",
			strings.Join(append(wanted, vpc), " "))
	}
	subnet := slices.MinFunc(subnets, func(a, b subnetwork) int { return slices.Index(wanted, a.Name) - slices.Index(wanted, b.Name) })
	return subnet, isShared, nil
}

// prepareNetwork opens the way in, and returns a machine's interfaces. The first is in the subnet that it returns.
func (c *cloud) prepareNetwork(ctx context.Context, order vm.Order) (subnetwork, []networkInterface, error) {
	subnet, isShared, err := c.findSubnet(ctx, order)
	if err != nil {
		return subnet, nil, err
	}
	first := networkInterface{Subnetwork: subnet.Link}
	if c.hasPublicIP(order) {
		first.AccessConfigs = []accessConfig{{Type: "ONE_TO_ONE_NAT"}}
	}
	if c.settings().gvnic || order.FastNetwork {
		first.NICType = "GVNIC"
	}
	var steps errgroup.Group
	var more []networkInterface
	if !isShared {
		open := func() error { return c.openFirewall(ctx, order, subnet.Network) }
		steps.Go(func() error {
			return c.makeOnce(order.Ref, "firewall", fmt.Sprintln(subnet.Network, order.Request.Resources.Ports), open)
		})
	}
	steps.Go(func() (err error) { more, err = c.prepareDataNetworks(ctx, order, subnet); return err })
	err = steps.Wait()
	return subnet, append([]networkInterface{first}, more...), err
}

func (c *cloud) openFirewall(ctx context.Context, order vm.Order, network string) error {
	label, ports := vm.Label(order.Ref), []string{"22"}
	for _, open := range order.Request.Resources.Ports {
		ports = append(ports, open.String())
	}
	var changes errgroup.Group
	for _, rule := range []firewall{
		{Name: label + fromOutside, SourceRanges: []string{"0.0.0.0/0"}, Allowed: []allowed{{"tcp", ports}}},
		{Name: label + fromPeers, SourceTags: []string{label}, Allowed: []allowed{{Protocol: "all"}}},
	} {
		rule.Network, rule.TargetTags = network, []string{label}
		changes.Go(func() error {
			path := rest.Path("firewalls", rule.Name)
			existing, err := rest.Get[firewall](ctx, c.compute, globalOf(order.Ref.Place)+path, nil)
			switch {
			case err == nil && last(existing.Network) != last(network): // another region's subnet was in another VPC, and a rule cannot move
				if err := c.changeWhenFree(ctx, globalOf(order.Ref.Place), rest.Delete(path)); err != nil {
					return err
				}
				fallthrough
			case rest.StatusOf(err) == http.StatusNotFound:
				return c.change(ctx, globalOf(order.Ref.Place), rest.Request{Method: http.MethodPost, Path: "/firewalls", Body: rule})
			case err != nil || len(existing.Allowed) == 1 && slices.Equal(existing.Allowed[0].Ports, rule.Allowed[0].Ports):
				return classify(err)
			}
			return c.changeWhenFree(ctx, globalOf(order.Ref.Place), rest.Request{Method: http.MethodPatch, Path: path, Body: rule})
		})
	}
	return changes.Wait()
}

// preparePlacement makes the policy that keeps a cluster's machines close together, if it needs one.
// A reservation has decided already where its machines are.
func (c *cloud) preparePlacement(ctx context.Context, order vm.Order) ([]string, error) {
	if c.settings().placementPolicy == "" && !order.FastNetwork || order.Offer.Reservation != "" || isFlex(order.Ref.Place) {
		return nil, nil
	}
	var policy struct {
		Name      string `json:"name"`
		Placement struct {
			Collocation string `json:"collocation"`
		} `json:"groupPlacementPolicy"`
	}
	policy.Name, policy.Placement.Collocation = vm.Label(order.Ref), "COLLOCATED"
	region := regionPath(projectOf(order.Ref.Place), order.Ref.Region)
	build := func() error { return c.change(ctx, region, rest.Post("/resourcePolicies", policy)) }
	err := c.makeOnce(order.Ref, "policy of "+region, "", build)
	return []string{region[1:] + "/resourcePolicies/" + policy.Name}, err
}

func (c *cloud) Sweep(ctx context.Context, ref provider.Ref) error {
	defer c.made.Forget()
	if err := c.sweepFlex(ctx, ref); err != nil { // its machines would hold the rest
		return err
	}
	label, global := vm.Label(ref), globalOf(ref.Place)
	var errs [4]error
	var removals sync.WaitGroup
	removals.Go(func() { errs[0] = c.removeIfThere(ctx, global, rest.Path("firewalls", label+fromOutside)) })
	removals.Go(func() { errs[1] = c.removeIfThere(ctx, global, rest.Path("firewalls", label+fromPeers)) })
	removals.Go(func() {
		errs[2] = c.removeIfThere(ctx, regionPath(projectOf(ref.Place), ref.Region), rest.Path("resourcePolicies", label))
	})
	removals.Go(func() { errs[3] = c.removeDataNetworks(ctx, ref, func(network) bool { return true }) })
	removals.Wait()
	return errors.Join(errs[:]...)
}
