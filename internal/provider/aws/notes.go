package aws

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// noteTag is on the cluster's security group, which is free and outlasts the instances.
	noteTag = "aloft-outcome"
	// noteRole names the role that may set that tag, its policy and its instance profile. The account has one of each.
	noteRole = "aloft-outcome"

	notePolicy = `{"Version": "2012-10-17", "Statement": [{
  "Effect": "Allow", "Action": "ec2:CreateTags", "Resource": "arn:*:ec2:*:*:security-group/*",
  "Condition": {
    "Null": {"aws:ResourceTag/` + vm.ClusterLabel + `": "false"},
    "ForAllValues:StringEquals": {"aws:TagKeys": ["` + noteTag + `"]}}}]}`
)

// NoteCall implements vm.NoteStore. Whatever keeps the head from having the role, the instances must still be able to end.
func (c *cloud) NoteCall(ctx context.Context, from vm.NoteWriter, text string) (wire.HTTPCall, error) {
	client, err := c.ec2(ctx, from.Ref.Region)
	if err != nil {
		return wire.HTTPCall{}, err
	}
	groups, err := groupsOf(ctx, client, from.Ref)
	if len(groups) == 0 {
		return wire.HTTPCall{}, errors.Join(vm.ErrNoNotes, err)
	}
	if err := c.giveNoteRole(ctx, client, from.Ref, from.Machine); err != nil {
		return wire.HTTPCall{}, errors.Join(vm.ErrNoNotes, err)
	}
	where := ec2.EndpointParameters{Region: &from.Ref.Region}
	if base := client.Options().BaseEndpoint; aws.ToString(base) != "" {
		where.Endpoint = base
	}
	endpoint, err := ec2.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, where)
	if err != nil {
		return wire.HTTPCall{}, fmt.Errorf("finding the address of EC2: %w", err)
	}
	form := url.Values{
		"Action": {"CreateTags"}, "Version": {ec2.ServiceAPIVersion}, "ResourceId.1": {aws.ToString(groups[0].GroupId)}, "Tag.1.Key": {noteTag},
	}
	return wire.HTTPCall{
		Method: http.MethodPost, URL: endpoint.URI.String(), Body: form.Encode() + "&Tag.1.Value=" + text,
		Headers: map[string]string{"Content-Type": "application/x-www-form-urlencoded"},
		SignV4:  &wire.SignV4{Metadata: c.metadataURL(), Region: from.Ref.Region, Service: "ec2"},
	}, nil
}

// giveNoteRole leaves an instance that has the user's own profile alone, as it can have only one.
func (c *cloud) giveNoteRole(ctx context.Context, client *ec2.Client, ref provider.Ref, m vm.Machine) error {
	if name := nameIn(m.Principal); name == noteRole || name == clusterRole(ref) {
		return nil
	} else if m.Principal != "" {
		return errors.New("the head has another instance profile")
	}
	ctx, cancel := context.WithTimeout(ctx, profileTimeout)
	defer cancel()
	// A user who may not make the profile may still use one that an administrator's launch has made.
	var patience time.Duration
	made := c.ensureRole(ctx, noteRole)
	if made == nil {
		patience = profileTimeout
	}
	if err := giveProfile(ctx, client, m, noteRole, patience); err != nil {
		return errors.Join(made, err)
	}
	return nil
}

// Notes implements vm.NoteStore.
func (c *cloud) Notes(ctx context.Context, ref provider.Ref) (notes []string, _ error) {
	client, err := c.ec2(ctx, ref.Region)
	if err != nil {
		return nil, err
	}
	groups, err := groupsOf(ctx, client, ref)
	for _, group := range groups {
		notes = append(notes, tagOf(group.Tags, noteTag))
	}
	return notes, err
}
