package aws

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"

	"github.com/aloft-run/aloft/internal/provider/vm"
)

const (
	// profileTimeout bounds the making of a profile and the wait for EC2 to know of it.
	profileTimeout = time.Minute

	trustPolicy = `{"Version": "2012-10-17", "Statement": [
  {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}]}`
)

// nameIn returns the name at the end of an ARN.
func nameIn(arn string) string { return arn[strings.LastIndexByte(arn, '/')+1:] }

func (c *cloud) iam(ctx context.Context) (*iam.Client, error) {
	config, err := c.load(ctx)
	if err != nil {
		return nil, err
	}
	return iam.NewFromConfig(config), nil
}

// ensureRole makes a role and an instance profile of one name. The role may set the tag of NoteCall.
// It puts the role in the profile last, so a profile that has it is complete.
func (c *cloud) ensureRole(ctx context.Context, name string) error {
	client, err := c.iam(ctx)
	if err != nil {
		return err
	}
	found, err := client.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &name})
	if err == nil && len(found.InstanceProfile.Roles) > 0 {
		return nil
	}
	// Another launch may be taking the same steps. A profile that has its one role already gives LimitExceeded.
	passed := func(err error) bool { return err == nil || is(err, "EntityAlreadyExists", "LimitExceeded") }
	if _, err = client.CreateRole(ctx, &iam.CreateRoleInput{RoleName: &name, AssumeRolePolicyDocument: new(trustPolicy)}); passed(err) {
		_, err = client.PutRolePolicy(ctx, &iam.PutRolePolicyInput{RoleName: &name, PolicyName: new(noteRole), PolicyDocument: new(notePolicy)})
	}
	if err == nil {
		if _, err = client.CreateInstanceProfile(ctx, &iam.CreateInstanceProfileInput{InstanceProfileName: &name}); passed(err) {
			_, err = client.AddRoleToInstanceProfile(ctx, &iam.AddRoleToInstanceProfileInput{InstanceProfileName: &name, RoleName: &name})
		}
	}
	if passed(err) {
		return nil
	}
	return classify("making the role "+name, err)
}

// deleteRole removes whatever exists of what ensureRole makes.
func (c *cloud) deleteRole(ctx context.Context, name string) error {
	client, err := c.iam(ctx)
	if err != nil {
		return err
	}
	policies, err := client.ListRolePolicies(ctx, &iam.ListRolePoliciesInput{RoleName: &name})
	if is(err, "NoSuchEntity") {
		return nil
	} else if err != nil {
		return classify("reading the role "+name, err)
	}
	var errs []error
	note := func(_ any, err error) {
		if !is(err, "NoSuchEntity") {
			errs = append(errs, classify("deleting the role "+name, err))
		}
	}
	for _, policy := range policies.PolicyNames {
		note(client.DeleteRolePolicy(ctx, &iam.DeleteRolePolicyInput{RoleName: &name, PolicyName: &policy}))
	}
	note(client.RemoveRoleFromInstanceProfile(ctx, &iam.RemoveRoleFromInstanceProfileInput{InstanceProfileName: &name, RoleName: &name}))
	note(client.DeleteInstanceProfile(ctx, &iam.DeleteInstanceProfileInput{InstanceProfileName: &name}))
	if err := errors.Join(errs...); err != nil { // the role stays, so that the next attempt gets this far
		return err
	}
	note(client.DeleteRole(ctx, &iam.DeleteRoleInput{RoleName: &name}))
	return errors.Join(errs...)
}

// giveProfile gives an instance a profile, in place of any that it has. EC2 may not know of a new one for a time.
func giveProfile(ctx context.Context, client *ec2.Client, m vm.Machine, name string, patience time.Duration) error {
	profile := &types.IamInstanceProfileSpecification{Name: &name}
	give := func() error {
		_, err := client.AssociateIamInstanceProfile(ctx, &ec2.AssociateIamInstanceProfileInput{InstanceId: &m.ID, IamInstanceProfile: profile})
		return err
	}
	if m.Principal != "" {
		found, err := client.DescribeIamInstanceProfileAssociations(ctx, &ec2.DescribeIamInstanceProfileAssociationsInput{
			Filters: []types.Filter{filter("instance-id", m.ID), filter("state", "associated")},
		})
		if err != nil {
			return classify("reading the instance's profile", err)
		}
		for _, association := range found.IamInstanceProfileAssociations {
			give = func() error {
				_, err := client.ReplaceIamInstanceProfileAssociation(ctx, &ec2.ReplaceIamInstanceProfileAssociationInput{
					AssociationId: association.AssociationId, IamInstanceProfile: profile,
				})
				return err
			}
		}
	}
	isNew := func(err error) bool { return is(err, "InvalidParameterValue") }
	return classify("giving "+m.Name+" its instance profile", vm.Retry(ctx, patience, isNew, give))
}
