package gcp

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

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

// prepareNetwork finds the subnet and opens the way in. The rules of another project's VPC are that project's to set.
func (c *cloud) prepareNetwork(ctx context.Context, order vm.Order) (subnetwork, error) {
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
	subnets, err := pages(ctx, c, regionPath(project, order.Ref.Region)+"/subnetworks", "", slices.Clone[[]subnetwork])
	if err != nil {
		return subnetwork{}, err
	}
	subnets = slices.DeleteFunc(subnets, func(s subnetwork) bool {
		return vpc != "" && last(s.Network) != vpc || len(wanted) > 0 && !slices.Contains(wanted, s.Name) ||
			s.Purpose != "" && s.Purpose != "PRIVATE"
	})
	if len(subnets) == 0 {
		return subnetwork{}, provider.Errorf(provider.ThisRegion,
			"it has no subnet of %s; check gcp.vpc_name and gcp.subnet_names, or run `gcloud compute networks create default`",
			strings.Join(append(wanted, vpc), " "))
	}
	subnet := slices.MinFunc(subnets, func(a, b subnetwork) int { return slices.Index(wanted, a.Name) - slices.Index(wanted, b.Name) })
	if isShared {
		return subnet, nil
	}
	return subnet, c.openFirewall(ctx, order, subnet.Network)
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
			case rest.StatusOf(err) == http.StatusNotFound:
				return c.change(ctx, globalOf(order.Ref.Place), rest.Request{Method: http.MethodPost, Path: "/firewalls", Body: rule})
			case err != nil || len(existing.Allowed) == 1 && slices.Equal(existing.Allowed[0].Ports, rule.Allowed[0].Ports):
				return classify(err)
			}
			return c.change(ctx, globalOf(order.Ref.Place), rest.Request{Method: http.MethodPatch, Path: path, Body: rule})
		})
	}
	return changes.Wait()
}

// preparePlacement makes the policy that keeps a cluster's machines close together.
func (c *cloud) preparePlacement(ctx context.Context, order vm.Order) ([]string, error) {
	var policy struct {
		Name      string `json:"name"`
		Placement struct {
			Collocation string `json:"collocation"`
		} `json:"groupPlacementPolicy"`
	}
	policy.Name, policy.Placement.Collocation = vm.Label(order.Ref), "COLLOCATED"
	region := regionPath(projectOf(order.Ref.Place), order.Ref.Region)
	err := c.change(ctx, region, rest.Request{Method: http.MethodPost, Path: "/resourcePolicies", Body: policy})
	return []string{region[1:] + "/resourcePolicies/" + policy.Name}, err
}

func (c *cloud) Sweep(ctx context.Context, ref provider.Ref) error {
	label := vm.Label(ref)
	objects := [][2]string{
		{globalOf(ref.Place), rest.Path("firewalls", label+fromOutside)},
		{globalOf(ref.Place), rest.Path("firewalls", label+fromPeers)},
		{regionPath(projectOf(ref.Place), ref.Region), rest.Path("resourcePolicies", label)},
	}
	errs := make([]error, len(objects))
	var removals errgroup.Group
	for i, object := range objects {
		removals.Go(func() error {
			err := c.compute.Send(ctx, rest.Request{Method: http.MethodGet, Path: object[0] + object[1]})
			if err == nil {
				errs[i] = c.change(ctx, object[0], rest.Request{Method: http.MethodDelete, Path: object[1]})
			} else if rest.StatusOf(err) != http.StatusNotFound && !mayNotRead(err) {
				errs[i] = classify(err)
			}
			return nil
		})
	}
	removals.Go(func() error { return c.sweepDataNetworks(ctx, ref) })
	return errors.Join(removals.Wait(), errors.Join(errs...))
}
