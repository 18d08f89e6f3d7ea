package aws

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/aloft-run/aloft/internal/provider/vm"
)

// need is one statement of the policy in docs/clouds/aws.md.
type need struct {
	sid, use string
	actions  []string
	// resources are the ends of IAM's ARNs. With none, it needs the actions on everything.
	resources []string
}

func actions(service, names string) (all []string) {
	for name := range strings.FieldsSeq(names) {
		all = append(all, service+":"+name)
	}
	return all
}

func needs() []need {
	return []need{
		{sid: "Launch", use: "every launch", actions: actions("ec2", `AuthorizeSecurityGroupIngress CreateSecurityGroup CreateTags
			DeleteSecurityGroup DescribeAddresses DescribeAvailabilityZones DescribeImages DescribeInstances DescribePlacementGroups DescribeRegions
			DescribeRouteTables DescribeSecurityGroups DescribeSubnets DescribeVpcs ModifyInstanceAttribute RunInstances StartInstances
			StopInstances TerminateInstances`)},
		{sid: "Quick", use: "a quick failover and a quick `down`", actions: append(
			actions("ec2", "DescribeInstanceTypeOfferings ModifyNetworkInterfaceAttribute"), "servicequotas:GetServiceQuota")},
		{sid: "Images", use: "private images in ECR", actions: actions("ecr", "BatchGetImage GetAuthorizationToken GetDownloadUrlForLayer")},
		{sid: "Reservations", use: "reservations", actions: actions("ec2", "DescribeCapacityReservations")},
		{sid: "EFA", use: "network_tier: best", actions: actions("ec2", `AllocateAddress AssociateAddress AuthorizeSecurityGroupEgress
			CreatePlacementGroup DeletePlacementGroup DescribeInstanceTypes DisassociateAddress ReleaseAddress`)},
		{
			sid: "Spot", use: "the account's first spot launch", actions: actions("iam", "CreateServiceLinkedRole"),
			resources: []string{"role/aws-service-role/spot.amazonaws.com/*"},
		},
		{sid: "AttachRoles", use: "giving nodes a role", actions: actions("ec2",
			"AssociateIamInstanceProfile DescribeIamInstanceProfileAssociations ReplaceIamInstanceProfileAssociation")},
		{
			sid: "MakeRoles", use: "making roles for buckets and for managed spot jobs",
			actions: actions("iam", `AddRoleToInstanceProfile CreateInstanceProfile CreateRole DeleteInstanceProfile DeleteRole DeleteRolePolicy
				GetInstanceProfile ListRolePolicies PassRole PutRolePolicy RemoveRoleFromInstanceProfile`),
			resources: []string{"role/aloft-*", "instance-profile/aloft-*"},
		},
	}
}

// MissingPermissions implements vm.PermissionChecker.
func (c *cloud) MissingPermissions(ctx context.Context) (missing []vm.Need, _ error) {
	client, err := c.iam(ctx)
	if err != nil {
		return nil, err
	}
	principal, err := c.principal(ctx, client)
	if err != nil || principal.Resource == "root" {
		return nil, err
	}
	for _, n := range needs() {
		denied, err := deniedActions(ctx, client, principal, n)
		if err != nil {
			return nil, classify("simulating the policy", err)
		} else if len(denied) > 0 {
			missing = append(missing, vm.Need{For: n.use, Permissions: denied})
		}
	}
	return missing, nil
}

// principal returns the user or role whose policies apply. The ARN of a session lacks its role's path, which SSO's roles have.
func (c *cloud) principal(ctx context.Context, client *iam.Client) (arn.ARN, error) {
	identity, err := c.identity(ctx)
	if err != nil {
		return arn.ARN{}, err
	}
	caller, err := arn.Parse(aws.ToString(identity.Arn))
	session, isRole := strings.CutPrefix(caller.Resource, "assumed-role/")
	if !isRole {
		return caller, err
	}
	name, _, _ := strings.Cut(session, "/")
	found, err := client.GetRole(ctx, &iam.GetRoleInput{RoleName: &name})
	if err != nil {
		return arn.ARN{}, classify("reading your role", err)
	}
	return arn.Parse(aws.ToString(found.Role.Arn))
}

// deniedActions returns those that are allowed on none of a need's resources. One that depends on a condition is not known to be denied.
func deniedActions(ctx context.Context, client *iam.Client, principal arn.ARN, n need) ([]string, error) {
	question := &iam.SimulatePrincipalPolicyInput{PolicySourceArn: new(principal.String()), ActionNames: n.actions}
	for _, resource := range n.resources {
		example := principal
		example.Resource = strings.ReplaceAll(resource, "*", "example")
		question.ResourceArns = append(question.ResourceArns, example.String())
	}
	denied := slices.Clone(n.actions)
	for pages := iam.NewSimulatePrincipalPolicyPaginator(client, question); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, result := range page.EvaluationResults {
			if mayBeAllowed(result) {
				denied = slices.DeleteFunc(denied, func(action string) bool { return action == aws.ToString(result.EvalActionName) })
			}
		}
	}
	return denied, nil
}

// mayBeAllowed also passes what an organisation denies, which as a rule it does only in some regions.
func mayBeAllowed(result types.EvaluationResult) bool {
	const allowed = types.PolicyEvaluationDecisionTypeAllowed
	return result.EvalDecision == allowed || len(result.MissingContextValues) > 0 ||
		result.OrganizationsDecisionDetail != nil && !result.OrganizationsDecisionDetail.AllowedByOrganizations ||
		slices.ContainsFunc(result.ResourceSpecificResults, func(r types.ResourceSpecificResult) bool {
			return r.EvalResourceDecision == allowed
		})
}
