package azure

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// All but machines go through the SDK's calls on any resource by its id, which spares
// every build the very large network SDK.

// The kinds of resource.
const (
	machineKind   = "Microsoft.Compute/virtualMachines"
	diskKind      = "Microsoft.Compute/disks"
	setKind       = "Microsoft.Compute/availabilitySets"
	storageKind   = "Microsoft.Storage/storageAccounts"
	interfaceKind = "Microsoft.Network/networkInterfaces"
	addressKind   = "Microsoft.Network/publicIPAddresses"
	networkKind   = "Microsoft.Network/virtualNetworks"
	firewallKind  = "Microsoft.Network/networkSecurityGroups"
	identityKind  = "Microsoft.ManagedIdentity/userAssignedIdentities"
	grantKind     = "Microsoft.Authorization/roleAssignments"
)

const forbidden = "AuthorizationFailed"

// versionOf returns the version of the API for a kind, or for an id.
func versionOf(kind string) string {
	switch {
	case strings.Contains(kind, grantKind):
		return "2022-04-01"
	case strings.Contains(kind, diskKind):
		return "2024-03-02"
	case strings.Contains(kind, identityKind):
		return "2023-01-31"
	case strings.Contains(kind, machineKind), strings.Contains(kind, setKind):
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
	return poller.PollUntilDone(ctx, &runtime.PollUntilDoneOptions{Frequency: time.Second})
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

// remove deletes a resource, and waits for that. One that is not found is no error.
func (s *site) remove(ctx context.Context, id string) error {
	poller, err := s.resources.BeginDeleteByID(ctx, id[1:], versionOf(id), nil)
	if _, err = finish(ctx, poller, err); !isAbsent(err) {
		return err
	}
	return nil
}

// list reads a collection into small types of aloft's own, as the SDK's take long to decode a region's thousands of sizes.
// It takes only the query from a reply's link, so that the token is never sent to another address.
func list[T any](ctx context.Context, s *site, path string, query url.Values) ([]T, error) {
	encoded := strings.ReplaceAll(query.Encode(), "+", "%20")
	return rest.Pages(func(int) ([]T, bool, error) {
		req, err := runtime.NewRequest(ctx, http.MethodGet, s.plain.Endpoint()+path+"?"+encoded)
		if err != nil {
			return nil, false, err
		}
		resp, err := s.plain.Pipeline().Do(req)
		if err != nil {
			return nil, false, err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return nil, false, runtime.NewResponseError(resp)
		}
		var page struct {
			Value    []T
			NextLink string
		}
		err = runtime.UnmarshalAsJSON(resp, &page)
		_, encoded, _ = strings.Cut(strings.ReplaceAll(page.NextLink, " ", "%20"), "?")
		return page.Value, page.NextLink != "", err
	})
}

// find returns the subscription's resources of a kind that have a name.
func (s *site) find(ctx context.Context, kind, name string) (found []*armresources.GenericResourceExpanded, _ error) {
	filter := fmt.Sprintf("resourceType eq %s and name eq %s", quoted(kind), quoted(name))
	for pages := s.resources.NewListPager(&armresources.ClientListOptions{Filter: &filter}); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		found = append(found, page.Value...)
	}
	return found, nil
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
		return provider.Errorf(provider.ThisRegion, "it still throttles after %s: %s", vm.Patience, said)
	}
	switch answer.ErrorCode {
	case "OperationNotAllowed", "QuotaExceeded", "SkuNotAvailable", "AllocationFailed", "OverconstrainedAllocationRequest":
		return provider.Errorf(provider.ThisTypeInRegion, "%s", said)
	case "LocationNotAvailableForResourceGroup", "RequestDisallowedByPolicy", "RequestDisallowedByAzure", "PublicIPCountLimitReached",
		"ResourceGroupBeingDeleted":
		return provider.Errorf(provider.ThisRegion, "%s", said)
	case forbidden:
		return provider.Errorf(provider.ThisProvider, "%s; `aloft check azure` lists the missing permissions", said)
	case "ReadOnlyDisabledSubscription", "SubscriptionNotFound", "InvalidAuthenticationToken", "InvalidAuthenticationTokenTenant",
		"ExpiredAuthenticationToken":
		return provider.Errorf(provider.ThisProvider, "%s; check `az account show`", said)
	}
	if answer.StatusCode >= http.StatusInternalServerError {
		return errors.New(said)
	}
	return provider.Errorf(provider.ThisOffer, "%s", said)
}
