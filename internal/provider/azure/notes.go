package azure

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// noteTag is on the cluster's security group, which is free and outlasts the machines.
	noteTag = "aloft-outcome"
	// tagContributor is the built-in role Tag Contributor, which cannot change the group's rules.
	tagContributor = "4a9ae827-6dc8-4573-8ac7-8239d42aa03f"
	tagsVersion    = "2021-04-01"
)

// NoteCall implements vm.NoteStore.
func (c *cloud) NoteCall(ctx context.Context, from vm.NoteWriter, text string) (wire.HTTPCall, error) {
	s, err := c.siteOf(from.Ref)
	if err != nil {
		return wire.HTTPCall{}, err
	}
	securityGroup := s.own(firewallKind, vm.Label(from.Ref))
	if err := s.grant(ctx, "letting the machine tag its security group", from.Machine.Principal, tagContributor, securityGroup); err != nil {
		return wire.HTTPCall{}, err
	}
	call := c.nodeCall(http.MethodPatch, securityGroup+"/providers/Microsoft.Resources/tags/default", tagsVersion)
	body, err := json.Marshal(armresources.TagsPatchResource{
		Operation: new(armresources.TagsPatchOperationMerge), Properties: &armresources.Tags{Tags: map[string]*string{noteTag: &text}},
	})
	call.Body = string(body)
	return call, err
}

// Notes implements vm.NoteStore.
func (c *cloud) Notes(ctx context.Context, ref provider.Ref) ([]string, error) {
	s, err := c.siteOf(ref)
	if err != nil {
		return nil, err
	}
	securityGroup, err := get[struct{}](ctx, s, s.own(firewallKind, vm.Label(ref)))
	if isAbsent(err) {
		return nil, nil
	}
	return []string{value(securityGroup.Tags[noteTag])}, classify("reading the security group", err)
}
