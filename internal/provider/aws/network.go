package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

// appearsWithin is how long a new id can be unknown to the next call.
const appearsWithin = 30 * time.Second

// prepareNetwork returns the ids of the subnet and the security group.
func (c *cloud) prepareNetwork(ctx context.Context, client *ec2.Client, order vm.Order) (subnet, group string, _ error) {
	usable, err := c.networks.Get(order.Ref.Region, func() (network, error) { return findNetwork(ctx, client, order) })
	if err != nil {
		return "", "", err
	}
	picked, err := usable.pick(order)
	if err != nil {
		return "", "", err
	}
	vpc, shape := aws.ToString(picked.VpcId), fmt.Sprintln(order.Ref.Scope, order.Request.Resources.Ports, usesEFA(order.Request))
	group, err = c.groups.Make(order.Ref, vpc, shape, func() (string, error) { return c.securityGroup(ctx, client, order, vpc) })
	return aws.ToString(picked.SubnetId), group, err
}

// findVPC returns "" where the subnets' names are to decide.
func findVPC(ctx context.Context, client *ec2.Client, order vm.Order) (string, error) {
	names, by := order.Settings.VPCNames, filter("is-default", "true")
	if len(names) > 0 {
		by = filter("tag:Name", names...)
	} else if len(order.Settings.SubnetNames) > 0 {
		return "", nil
	}
	found, err := client.DescribeVpcs(ctx, &ec2.DescribeVpcsInput{Filters: []types.Filter{by}})
	switch {
	case err != nil:
		return "", classify("looking for the VPC", err)
	case len(found.Vpcs) > 0:
		first := slices.MinFunc(found.Vpcs, func(a, b types.Vpc) int { return rank(names, a.Tags) - rank(names, b.Tags) })
		return aws.ToString(first.VpcId), nil
	case len(names) > 0:
		return "", provider.Errorf(provider.ThisRegion, "it has no VPC named %s", strings.Join(names, " or "))
	}
	return "", provider.Errorf(provider.ThisRegion, "it has no default VPC; name one in aws.vpc_names, or run `aws ec2 create-default-vpc`")
}

func rank(names []string, tags []types.Tag) int { return slices.Index(names, tagOf(tags, "Name")) }

// network is the subnets of a region that the config allows, best first, and their routes.
type network struct {
	subnets []types.Subnet
	tables  []types.RouteTable
}

func findNetwork(ctx context.Context, client *ec2.Client, order vm.Order) (n network, _ error) {
	vpc, err := findVPC(ctx, client, order)
	if err != nil {
		return n, err
	}
	var inVPC []types.Filter
	if vpc != "" {
		inVPC = append(inVPC, filter("vpc-id", vpc))
	}
	var lookups errgroup.Group
	lookups.Go(func() error {
		names, by := order.Settings.SubnetNames, slices.Clone(inVPC)
		if len(names) > 0 {
			by = append(by, filter("tag:Name", names...))
		}
		found, err := client.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{Filters: by})
		if err == nil {
			n.subnets = found.Subnets
			slices.SortStableFunc(n.subnets, func(a, b types.Subnet) int { return rank(names, a.Tags) - rank(names, b.Tags) })
		}
		return classify("looking for a subnet", err)
	})
	lookups.Go(func() error {
		found, err := client.DescribeRouteTables(ctx, &ec2.DescribeRouteTablesInput{Filters: inVPC})
		if err == nil {
			n.tables = found.RouteTables
		}
		return classify("reading the VPC's routes", err)
	})
	err = lookups.Wait()
	return n, err
}

// pick returns a subnet in the zone that leads to the internet, or with use_internal_ips rather one that does not.
func (n network) pick(order vm.Order) (types.Subnet, error) {
	subnets := slices.DeleteFunc(slices.Clone(n.subnets), func(s types.Subnet) bool {
		return aws.ToString(s.AvailabilityZone) != order.Ref.Zone
	})
	if len(subnets) == 0 {
		return types.Subnet{}, provider.Errorf(provider.ThisZone, "the zone has no subnet that may be used")
	}
	private := order.Settings.UseInternalIPs
	if i := slices.IndexFunc(subnets, func(s types.Subnet) bool { return isPublic(s, n.tables) != private }); i >= 0 {
		return subnets[i], nil
	} else if private {
		return subnets[0], nil
	}
	return types.Subnet{}, provider.Errorf(provider.ThisZone,
		"no subnet of the zone has a route to an internet gateway; add one, or set aws.use_internal_ips")
}

func isPublic(subnet types.Subnet, tables []types.RouteTable) bool {
	var routes []types.Route
	for _, table := range tables {
		for _, association := range table.Associations {
			if aws.ToString(association.SubnetId) == aws.ToString(subnet.SubnetId) {
				return slices.ContainsFunc(table.Routes, toInternet)
			} else if aws.ToBool(association.Main) && aws.ToString(table.VpcId) == aws.ToString(subnet.VpcId) {
				routes = table.Routes
			}
		}
	}
	return slices.ContainsFunc(routes, toInternet)
}

func toInternet(route types.Route) bool {
	return strings.HasPrefix(aws.ToString(route.GatewayId), "igw-")
}

func findGroups(ctx context.Context, client *ec2.Client, by ...types.Filter) ([]types.SecurityGroup, error) {
	found, err := client.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{Filters: by})
	if err != nil {
		return nil, classify("looking for the security group", err)
	}
	return found.SecurityGroups, nil
}

// groupsOf returns the groups that aloft has made for a cluster.
func groupsOf(ctx context.Context, client *ec2.Client, ref provider.Ref) ([]types.SecurityGroup, error) {
	return findGroups(ctx, client, filter("group-name", vm.Label(ref)), ofCluster(ref))
}

// securityGroup returns the user's group, which is never changed, or else the cluster's own with its ports open.
func (c *cloud) securityGroup(ctx context.Context, client *ec2.Client, order vm.Order, vpc string) (string, error) {
	ports := order.Request.Resources.Ports
	if named := c.settings().securityGroup.For(order.Ref.Name); named != "" {
		if len(ports) > 0 {
			return "", provider.Errorf(provider.ThisProvider,
				"cannot honour %s in the group %s, which other machines share; open them there, and remove them from the task",
				task.SettingPorts, named)
		}
		groups, err := findGroups(ctx, client, filter("vpc-id", vpc), filter("group-name", named))
		if err != nil {
			return "", err
		} else if len(groups) == 0 {
			return "", provider.Errorf(provider.ThisRegion, "the VPC %s has no security group named %s", vpc, named)
		}
		return aws.ToString(groups[0].GroupId), nil
	}

	group, err := ownGroup(ctx, client, order, vpc)
	if err != nil {
		return "", err
	}
	fromItself := types.IpPermission{IpProtocol: new("-1"), UserIdGroupPairs: []types.UserIdGroupPair{{GroupId: &group}}}
	rules := []types.IpPermission{fromItself}
	if !usesSSM(order.Ref.Place) {
		ports = append([]task.PortRange{{First: 22, Last: 22}}, ports...)
	}
	for _, open := range ports {
		rules = append(rules, types.IpPermission{
			IpProtocol: new("tcp"), FromPort: new(int32(open.First)), ToPort: new(int32(open.Last)),
			IpRanges: []types.IpRange{{CidrIp: new("0.0.0.0/0")}},
		})
	}
	if err := allowIn(ctx, client, group, rules); err != nil {
		return "", classify("opening ports", err)
	}
	if usesEFA(order.Request) { // EFA's packets have no address, so the usual rule misses them
		_, err = client.AuthorizeSecurityGroupEgress(ctx, &ec2.AuthorizeSecurityGroupEgressInput{
			GroupId: &group, IpPermissions: []types.IpPermission{fromItself},
		})
	}
	if is(err, "InvalidPermission.Duplicate") {
		return group, nil
	}
	return group, classify("letting EFA out", err)
}

// allowIn adds rules to a group. One that the group has already fails them all, so it then adds them one at a time.
func allowIn(ctx context.Context, client *ec2.Client, group string, rules []types.IpPermission) error {
	err := vm.Retry(ctx, appearsWithin, isNewGroup, func() error {
		_, err := client.AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &group, IpPermissions: rules})
		return err
	})
	// AWS also refuses a request that has one rule twice, as when a task lists port 22.
	if !is(err, "InvalidPermission.Duplicate") && (len(rules) == 1 || !is(err, "InvalidParameterValue")) {
		return err
	}
	for i := 0; len(rules) > 1 && i < len(rules); i++ {
		if err := allowIn(ctx, client, group, rules[i:i+1]); err != nil {
			return err
		}
	}
	return nil
}

func isNewGroup(err error) bool {
	return is(err, "InvalidGroup.NotFound", "InvalidPlacementGroup.Unknown")
}

func ownGroup(ctx context.Context, client *ec2.Client, order vm.Order, vpc string) (string, error) {
	label := vm.Label(order.Ref)
	made, err := client.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{
		GroupName: &label, VpcId: &vpc, Description: new("The nodes of one aloft cluster"),
		TagSpecifications: []types.TagSpecification{{ResourceType: types.ResourceTypeSecurityGroup, Tags: tags(order, label)}},
	})
	if err == nil {
		return aws.ToString(made.GroupId), nil
	} else if !is(err, "InvalidGroup.Duplicate") {
		return "", classify("creating a security group", err)
	}
	groups, err := findGroups(ctx, client, filter("vpc-id", vpc), filter("group-name", label))
	if err != nil {
		return "", err
	} else if len(groups) == 0 {
		return "", provider.Errorf(provider.ThisOffer, "the security group %s exists, but is not listed yet", label)
	}
	return aws.ToString(groups[0].GroupId), nil
}
