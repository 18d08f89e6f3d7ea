package azure

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	"github.com/aloft-run/aloft/internal/provider"
)

// All but machines go through the SDK's calls on any resource by its id, which spares
// every build the very large network SDK.

// The kinds of resource.
const (
	machineKind   = "Microsoft.Compute/virtualMachines"
	diskKind      = "Microsoft.Compute/disks"
	interfaceKind = "Microsoft.Network/networkInterfaces"
	addressKind   = "Microsoft.Network/publicIPAddresses"
	networkKind   = "Microsoft.Network/virtualNetworks"
	firewallKind  = "Microsoft.Network/networkSecurityGroups"
	identityKind  = "Microsoft.ManagedIdentity/userAssignedIdentities"
	grantKind     = "Microsoft.Authorization/roleAssignments"
)

// versionOf returns the version of the API for a kind, or for an id.
func versionOf(kind string) string {
	switch {
	case strings.Contains(kind, grantKind):
		return "2022-04-01"
	case strings.Contains(kind, diskKind):
		return "2024-03-02"
	case strings.Contains(kind, machineKind):
		return "2024-11-01"
	}
	return "2024-05-01"
}

// id is that of the group, or with a kind and a name that of something in it.
func (s *site) id(kindAndName ...string) string {
	id := "/subscriptions/" + s.subscription + "/resourceGroups/" + s.group
	if len(kindAndName) > 0 {
		id += "/providers/" + strings.Join(kindAndName, "/")
	}
	return id
}

type resource[Properties any] struct {
	ID         string             `json:"id,omitempty"`
	Name       string             `json:"name,omitempty"`
	Location   string             `json:"location,omitempty"`
	Tags       map[string]*string `json:"tags,omitempty"`
	SKU        *armresources.SKU  `json:"sku,omitempty"`
	Properties Properties         `json:"properties,omitzero"`
}

type reference struct {
	ID string `json:"id"`
}

type roleAssignment struct {
	Role      string `json:"roleDefinitionId"`
	Principal string `json:"principalId"`
	Kind      string `json:"principalType"`
}

func convert[To, From any](from From, err error) (to To, _ error) {
	if err != nil {
		return to, err
	}
	data, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(data, &to)
	}
	return to, err
}

// finish waits for a change that has begun.
func finish[Result any](ctx context.Context, poller *runtime.Poller[Result], err error) (result Result, _ error) {
	if err != nil {
		return result, err
	}
	return poller.PollUntilDone(ctx, &runtime.PollUntilDoneOptions{Frequency: 2 * time.Second})
}

func put[P any](ctx context.Context, s *site, id string, wanted resource[P]) (resource[P], error) {
	generic, err := convert[armresources.GenericResource](wanted, nil)
	if err != nil {
		return wanted, err
	}
	poller, err := s.resources.BeginCreateOrUpdateByID(ctx, id[1:], versionOf(id), generic, nil)
	made, err := finish(ctx, poller, err)
	return convert[resource[P]](made.GenericResource, err)
}

func get[P any](ctx context.Context, s *site, id string) (resource[P], error) {
	found, err := s.resources.GetByID(ctx, id[1:], versionOf(id), nil)
	return convert[resource[P]](found.GenericResource, err)
}

func is(err error, codes ...string) bool {
	answer, ok := errors.AsType[*azcore.ResponseError](err)
	return ok && slices.Contains(codes, answer.ErrorCode)
}

func isAbsent(err error) bool {
	return is(err, "ResourceGroupNotFound", "ResourceNotFound", "NotFound")
}

// classify shortens an error to what Azure said, and gives a refusal its scope and its fix.
func classify(doing string, err error) error {
	answer, ok := errors.AsType[*azcore.ResponseError](err)
	if err == nil {
		return nil
	} else if !ok {
		return fmt.Errorf("%s: %w", doing, err)
	}
	var reply struct{ Error struct{ Message string } }
	if body, err := runtime.Payload(answer.RawResponse); err != nil || json.Unmarshal(body, &reply) != nil || reply.Error.Message == "" {
		reply.Error.Message = http.StatusText(answer.StatusCode)
	}
	said := fmt.Sprintf("%s: %.400s (%s)", doing, reply.Error.Message, strings.TrimSpace(fmt.Sprint(answer.StatusCode, " ", answer.ErrorCode)))
	if answer.StatusCode == http.StatusTooManyRequests { // its code may be the same as that of a quota
		return errors.New(said)
	}
	switch answer.ErrorCode {
	case "OperationNotAllowed", "QuotaExceeded", "SkuNotAvailable", "AllocationFailed", "OverconstrainedAllocationRequest":
		return provider.Errorf(provider.ThisTypeInRegion, "%s", said)
	case "LocationNotAvailableForResourceGroup", "RequestDisallowedByPolicy", "RequestDisallowedByAzure", "PublicIPCountLimitReached":
		return provider.Errorf(provider.ThisRegion, "%s", said)
	case "AuthorizationFailed":
		return provider.Errorf(provider.ThisProvider, "%s; aloft needs the role Contributor, on the subscription or on azure.resource_group_vm",
			said)
	case "ReadOnlyDisabledSubscription", "SubscriptionNotFound", "InvalidAuthenticationToken", "InvalidAuthenticationTokenTenant",
		"ExpiredAuthenticationToken":
		return provider.Errorf(provider.ThisProvider, "%s; check `az account show`", said)
	}
	if answer.StatusCode >= http.StatusInternalServerError {
		return errors.New(said)
	}
	return provider.Errorf(provider.ThisOffer, "%s", said)
}
