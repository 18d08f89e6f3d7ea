package nebius

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	subnets        collection[inNetwork] = "/vpc/v1/subnets"
	securityGroups collection[inNetwork] = "/vpc/v1/security-groups"
	securityRules  collection[ruleSpec]  = "/vpc/v1/security-rules"

	// A rule has no ranges, and only a few ports.
	portsInRule = 8
	maxPorts    = 256
)

type inNetwork struct {
	NetworkID string `json:"networkId"`
}

type networkInterface struct {
	Name           string      `json:"name"`
	SubnetID       string      `json:"subnetId"`
	Private        none        `json:"ipAddress"`
	Public         *publicIP   `json:"publicIpAddress,omitempty"`
	SecurityGroups []reference `json:"securityGroups"`
}

type publicIP struct {
	Static bool `json:"static,omitempty"`
}

type ruleSpec struct {
	Access   string   `json:"access"`
	Protocol string   `json:"protocol"`
	Ingress  *ingress `json:"ingress,omitempty"`
	Egress   *egress  `json:"egress,omitempty"`
}

type ingress struct {
	FromGroup string   `json:"sourceSecurityGroupId,omitempty"`
	From      []string `json:"sourceCidrs,omitempty"`
	Ports     []int    `json:"destinationPorts,omitempty"`
}

type egress struct {
	To []string `json:"destinationCidrs"`
}

func checkPorts(ranges []task.PortRange) error {
	if count := len(vm.EachPort(ranges)); count > maxPorts {
		return fmt.Errorf("cannot honour ports: a security group has no ranges, so aloft opens %d, and the task asks for %d", maxPorts, count)
	}
	return nil
}

func (c *cloud) prepareNetwork(ctx context.Context, order vm.Order) (nic networkInterface, _ error) {
	if err := checkPorts(order.Request.Resources.Ports); err != nil { // a relaunch can add ports, and is not offered anew
		return nic, &provider.Error{Scope: provider.TheRequest, Err: err}
	}
	subnet, err := c.subnetOf(ctx, order.Ref.Place)
	if err != nil {
		return nic, fmt.Errorf("finding a subnet: %w", err)
	}
	var group string
	if name := c.settings.securityGroup.For(order.Ref.Name); name != "" {
		group, err = c.checkGroup(ctx, order, name)
	} else {
		group, err = c.ensureGroup(ctx, order, subnet.Spec)
	}
	nic = networkInterface{Name: "eth0", SubnetID: subnet.id(), SecurityGroups: []reference{{group}}}
	if !order.Settings.UseInternalIPs {
		nic.Public = &publicIP{Static: c.settings.staticIP}
	}
	return nic, err
}

func (c *cloud) subnetOf(ctx context.Context, place provider.Place) (resource[inNetwork], error) {
	if id := c.settings.regions[place.Region].subnet; id != "" {
		return rest.Get[resource[inNetwork]](ctx, c.api(), subnets.pathOf(id), nil)
	}
	all, err := subnets.list(ctx, c.api(), place.Scope)
	if len(all) == 0 {
		return resource[inNetwork]{}, cmp.Or(err, errors.New("the project has none; make one, or set subnet_id in nebius.region_configs"))
	}
	return slices.MinFunc(all, byAge), nil
}

// ensureGroup lets in SSH, the task's ports and the cluster's own machines. What no rule allows is denied, in both directions.
func (c *cloud) ensureGroup(ctx context.Context, order vm.Order, network inNetwork) (string, error) {
	group, err := securityGroups.ensure(ctx, c.api(), sharedBy(order.Ref), network)
	if err != nil {
		return "", fmt.Errorf("making a security group: %w", err)
	}
	have, err := securityRules.list(ctx, c.api(), group)
	if err != nil {
		return "", fmt.Errorf("listing the security group's rules: %w", err)
	}
	anywhere := []string{"0.0.0.0/0"}
	wanted := map[string]ruleSpec{
		"outbound": {Access: "ALLOW", Protocol: "ANY", Egress: &egress{anywhere}},
		"cluster":  {Access: "ALLOW", Protocol: "ANY", Ingress: &ingress{FromGroup: group}},
	}
	for _, rule := range have {
		delete(wanted, rule.Metadata.Name)
	}
	for ports := range slices.Chunk(closed(have, append(vm.EachPort(order.Request.Resources.Ports), 22)), portsInRule) {
		wanted[fmt.Sprint("ports-from-", ports[0])] = ruleSpec{Access: "ALLOW", Protocol: "TCP", Ingress: &ingress{From: anywhere, Ports: ports}}
	}
	for name, rule := range wanted {
		if _, err := securityRules.create(ctx, c.api(), metadata{ParentID: group, Name: name}, rule); err != nil {
			return "", fmt.Errorf("adding the rule %s to the security group: %w", name, err)
		}
	}
	return group, nil
}

// closed returns, in order, the TCP ports that no rule opens to any address.
func closed(rules []resource[ruleSpec], ports []int) []int {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ports))), func(port int) bool {
		return slices.ContainsFunc(rules, func(r resource[ruleSpec]) bool {
			in := r.Spec.Ingress
			return in != nil && in.FromGroup == "" && r.Spec.Access == "ALLOW" && (r.Spec.Protocol == "TCP" || r.Spec.Protocol == "ANY") &&
				(len(in.Ports) == 0 || slices.Contains(in.Ports, port))
		})
	})
}

// checkGroup finds a group of the user's own, which aloft never changes.
func (c *cloud) checkGroup(ctx context.Context, order vm.Order, name string) (string, error) {
	group, err := securityGroups.named(ctx, c.api(), order.Ref.Scope, name)
	if err != nil {
		return "", fmt.Errorf("finding the security group %s: %w", name, err)
	} else if group.id() == "" {
		return "", fmt.Errorf("the project has no security group %s, which nebius.security_group_name names", name)
	}
	rules, err := securityRules.list(ctx, c.api(), group.id())
	if shut := closed(rules, vm.EachPort(order.Request.Resources.Ports)); err == nil && len(shut) > 0 {
		err = fmt.Errorf("cannot honour ports: aloft does not change the security group %s, which does not open %d; add a rule", name, shut[0])
	}
	return group.id(), err
}

func (c *cloud) sweepNetwork(ctx context.Context, ref provider.Ref) error {
	return securityGroups.removeShared(ctx, c.api(), ref, func(group string) error {
		rules, err := securityRules.list(ctx, c.api(), group)
		for _, rule := range rules {
			err = errors.Join(err, securityRules.remove(ctx, c.api(), rule.id()))
		}
		return err
	})
}
