package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

const (
	// roleTag marks the security group of a cluster that may have a role, so that removing any other needs no call to IAM.
	roleTag = "aloft-role"
	// roleDelay is how long a new role or policy may take to reach an instance and S3.
	roleDelay = 90 * time.Second
)

// clusterRole has the region in its name, as roles belong to the whole account. It fits IAM's 64 characters.
func clusterRole(ref provider.Ref) string { return fmt.Sprintf("%.64s", vm.Label(ref)+"-"+ref.Region) }

type policy struct {
	Version   string
	Statement []statement
}

type statement struct {
	Effect           string
	Action, Resource []string
	Condition        map[string]map[string][]string `json:",omitempty"`
}

// bucketName has no character that would be a wildcard or a variable in a policy.
var bucketName = regexp.MustCompile(`^[\w.-]{3,100}$`)

// bucketPolicy allows what rclone does in a bucket. It allows keys of KMS only as S3 uses them for that bucket.
func bucketPolicy(grant provider.BucketGrant) (name, document string) {
	bucket := "arn:*:s3:::" + grant.Name
	both := []string{bucket, bucket + "/*"}
	name, ofS3, ofKMS := "read-"+grant.Name, []string{"s3:ListBucket", "s3:GetBucketLocation", "s3:GetObject"}, []string{"kms:Decrypt"}
	if grant.Write {
		name, ofKMS = "write-"+grant.Name, append(ofKMS, "kms:GenerateDataKey")
		ofS3 = append(ofS3, "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload")
	}
	text, _ := json.Marshal(policy{"2012-10-17", []statement{ // plain structs always encode
		{Effect: "Allow", Action: ofS3, Resource: both},
		{Effect: "Allow", Action: ofKMS, Resource: []string{"*"}, Condition: map[string]map[string][]string{
			"StringLike": {"kms:ViaService": {"s3.*.amazonaws.com"}, "kms:EncryptionContext:aws:s3:arn": both},
		}},
	}})
	return name, string(text)
}

// GrantBuckets implements vm.BucketGranter, with a role of the cluster's own that Sweep deletes.
func (c *cloud) GrantBuckets(
	ctx context.Context, ref provider.Ref, machines []vm.Machine, grants []provider.BucketGrant,
) (time.Duration, error) {
	role := clusterRole(ref)
	if slices.ContainsFunc(machines, func(m vm.Machine) bool { return !slices.Contains([]string{"", role, noteRole}, nameIn(m.Principal)) }) {
		return 0, provider.ErrNoGrants
	}
	client, err := c.ec2(ctx, ref.Region)
	if err != nil {
		return 0, err
	}
	if err := c.prepareClusterRole(ctx, client, ref); err != nil {
		return 0, err
	}
	roles, err := c.iam(ctx)
	if err != nil {
		return 0, err
	}
	for _, grant := range grants {
		if !bucketName.MatchString(grant.Name) {
			return 0, fmt.Errorf("%q cannot name a bucket", grant.Name)
		}
		name, document := bucketPolicy(grant)
		_, err := roles.PutRolePolicy(ctx, &iam.PutRolePolicyInput{RoleName: &role, PolicyName: &name, PolicyDocument: &document})
		if err != nil {
			return 0, classify("letting the role "+role+" use "+grant.Name, err)
		}
	}
	for _, m := range machines {
		if nameIn(m.Principal) == role {
			continue
		} else if err := giveProfile(ctx, client, m, role, profileTimeout); err != nil {
			return 0, err
		}
	}
	return roleDelay, nil
}

// prepareClusterRole makes no role that the user could not delete, as `down` would then fail.
func (c *cloud) prepareClusterRole(ctx context.Context, client *ec2.Client, ref provider.Ref) error {
	groups, err := groupsOf(ctx, client, ref)
	if err != nil {
		return err
	} else if len(groups) == 0 {
		return errors.New("aloft makes no role for a cluster with aws.security_group_name")
	}
	role := clusterRole(ref)
	if tagOf(groups[0].Tags, roleTag) == "" {
		if err := c.mayDeleteRole(ctx, role); err != nil {
			return err
		}
		_, err := client.CreateTags(ctx, &ec2.CreateTagsInput{
			Resources: []string{aws.ToString(groups[0].GroupId)}, Tags: []types.Tag{{Key: new(roleTag), Value: &role}},
		})
		if err != nil {
			return classify("noting the cluster's role", err)
		}
	}
	return c.ensureRole(ctx, role)
}

// mayDeleteRole asks to delete a role that does not exist, or that its instance profile holds. Either answer shows the right to.
func (c *cloud) mayDeleteRole(ctx context.Context, name string) error {
	client, err := c.iam(ctx)
	if err != nil {
		return err
	}
	if _, err = client.DeleteRole(ctx, &iam.DeleteRoleInput{RoleName: &name}); is(err, "NoSuchEntity", "DeleteConflict") {
		return nil
	}
	return classify("checking that a role could be deleted", err)
}
