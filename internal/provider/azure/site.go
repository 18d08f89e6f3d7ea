package azure

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	azcloud "github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// byRegion ends the scope of a cluster whose resources, but for its machines, have the region in their names.
// That lets failover go on in one region while another is cleared. The first release's clusters lack it.
const byRegion = "+region"

// site is one resource group, and the clients that reach it.
type site struct {
	subscription, group string
	// borrowed means that the group is the user's, and not one cluster's own.
	borrowed bool
	// suffix ends the name of each resource that has the region in its name.
	suffix    string
	machines  *armcompute.VirtualMachinesClient
	groups    *armresources.ResourceGroupsClient
	resources *armresources.Client
	plain     *arm.Client
}

// site reads a place's scope: a subscription, then after a slash the user's own group if the cluster is in one, then perhaps byRegion.
func (c *cloud) site(place provider.Place, label string) (*site, error) {
	credential, err := c.credential()
	if err != nil {
		return nil, err
	}
	s := &site{}
	scope, isByRegion := strings.CutSuffix(place.Scope, byRegion)
	if isByRegion {
		s.suffix = "_" + place.Region
	}
	if s.subscription, s.group, s.borrowed = strings.Cut(scope, "/"); !s.borrowed {
		s.group = label + s.suffix
	}
	options := &arm.ClientOptions{ClientOptions: policy.ClientOptions{
		Transport: c.http, InsecureAllowCredentialWithHTTP: strings.HasPrefix(c.endpoint(), "http:"), PerCallPolicies: []policy.Policy{patient{}},
		Retry: policy.RetryOptions{MaxRetries: 4, RetryDelay: 200 * time.Millisecond, MaxRetryDelay: time.Minute, StatusCodes: []int{
			http.StatusRequestTimeout, http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable,
			http.StatusGatewayTimeout,
		}},
		Cloud: azcloud.Configuration{
			Services: map[azcloud.ServiceName]azcloud.ServiceConfiguration{azcloud.ResourceManager: {Audience: management, Endpoint: c.endpoint()}},
		},
	}}
	var errs [4]error
	s.machines, errs[0] = armcompute.NewVirtualMachinesClient(s.subscription, credential, options)
	s.groups, errs[1] = armresources.NewResourceGroupsClient(s.subscription, credential, options)
	s.resources, errs[2] = armresources.NewClient(s.subscription, credential, options)
	s.plain, errs[3] = arm.NewClient("aloft", "v1.0.0", credential, options)
	return s, errors.Join(errs[:]...)
}

func (c *cloud) siteOf(ref provider.Ref) (*site, error) { return c.site(ref.Place, vm.Label(ref)) }

// own is the id of a resource that aloft makes for a cluster or for one of its machines, by the name of that.
func (s *site) own(kind, name string) string { return s.id(kind, name+s.suffix) }

// inSubscription is the path of something that is in no group.
func (s *site) inSubscription(path string) string {
	return "/subscriptions/" + s.subscription + "/providers/" + path
}
