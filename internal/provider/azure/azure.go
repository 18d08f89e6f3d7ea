// Package azure rents machines from Microsoft Azure.
package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	azcloud "github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	name       = "azure"
	management = "https://management.azure.com"
	user       = "azureuser"
)

type cloud struct {
	env        provider.Env
	credential func() (azcore.TokenCredential, error)
	http       *http.Client
}

// settings is what only Azure has in its section.
type settings struct{ resourceGroup string }

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, IsCloud: true,
		Section: config.CloudSection().With(config.Section{
			"resource_group_vm": config.Text, "storage_account": config.Text, "vpc_name": config.Text,
		}),
		Read: func(s config.SectionValues) config.Settings {
			return settings{resourceGroup: s.Top("resource_group_vm").Word()}
		},
		TaskKeys: "remote_identity vpc_name", MemberKeys: "labels",
	}}
}

// New makes the provider.
func New(env provider.Env) provider.Provider {
	c := &cloud{env: env, http: env.HTTPClient()}
	c.credential = sync.OnceValues(c.signIn)
	return vm.New(env, c)
}

func (c *cloud) Facts() vm.Facts {
	return vm.Facts{
		Name: name, Title: "Azure", Setup: setup, Catalog: rules(), User: user, Idempotent: true, ListsEverywhere: true, ListsLabels: true,
		Honours:     []task.Setting{task.SettingSpot, task.SettingDiskTier, task.SettingPorts, task.SettingMachineImage, task.SettingLabels},
		ConfigKeys:  []string{"labels", "remote_identity", "resource_group_vm", "vpc_name", "storage_account"},
		PollEvery:   6 * time.Second, // Azure allows 12 reads of a machine's state in a minute
		LocatorVars: []string{"AZURE_CONFIG_DIR"},
		Notice:      &wire.PreemptionProbe{Call: c.metadata("scheduledevents?api-version=2020-07-01"), Says: `"Preempt"`},
	}
}

func (c *cloud) endpoint() string { return cmp.Or(c.env.Vars["ALOFT_AZURE_URL"], management) }

func (c *cloud) metadata(path string) wire.HTTPCall {
	server := cmp.Or(c.env.Vars["ALOFT_AZURE_METADATA_URL"], "http://169.254.169.254")
	return wire.HTTPCall{Method: http.MethodGet, URL: server + "/metadata/" + path, Headers: map[string]string{"Metadata": "true"}}
}

// site is one resource group, and the clients that reach it.
type site struct {
	subscription, group string
	// borrowed means that the group is the user's, and not one cluster's own.
	borrowed  bool
	machines  *armcompute.VirtualMachinesClient
	groups    *armresources.ResourceGroupsClient
	resources *armresources.Client
}

// site reads a scope: a subscription, and after a slash the user's own group if the cluster is in one.
func (c *cloud) site(scope, ownGroup string) (*site, error) {
	credential, err := c.credential()
	if err != nil {
		return nil, err
	}
	s := &site{}
	if s.subscription, s.group, s.borrowed = strings.Cut(scope, "/"); !s.borrowed {
		s.group = ownGroup
	}
	options := &arm.ClientOptions{ClientOptions: policy.ClientOptions{
		Transport: c.http, InsecureAllowCredentialWithHTTP: strings.HasPrefix(c.endpoint(), "http:"),
		Retry: policy.RetryOptions{MaxRetries: 4, RetryDelay: 200 * time.Millisecond, MaxRetryDelay: time.Minute},
		Cloud: azcloud.Configuration{
			Services: map[azcloud.ServiceName]azcloud.ServiceConfiguration{azcloud.ResourceManager: {Audience: management, Endpoint: c.endpoint()}},
		},
	}}
	var errs [3]error
	s.machines, errs[0] = armcompute.NewVirtualMachinesClient(s.subscription, credential, options)
	s.groups, errs[1] = armresources.NewResourceGroupsClient(s.subscription, credential, options)
	s.resources, errs[2] = armresources.NewClient(s.subscription, credential, options)
	return s, errors.Join(errs[:]...)
}

func (c *cloud) siteOf(ref provider.Ref) (*site, error) { return c.site(ref.Scope, vm.Label(ref)) }

func (c *cloud) Account(ctx context.Context) (vm.Account, error) {
	subscription := c.subscription()
	if subscription == "" {
		return vm.Account{}, errors.New("no subscription is chosen; run `az account set --subscription NAME`, or set AZURE_SUBSCRIPTION_ID")
	}
	s, err := c.site(subscription, "")
	if err != nil {
		return vm.Account{}, err
	}
	_, err = s.groups.NewListPager(&armresources.ResourceGroupsClientListOptions{Top: new(int32(1))}).NextPage(ctx)
	return vm.Account{Scope: subscription, Notes: []string{"subscription " + subscription}}, classify("reading the subscription", err)
}

// CheckOffer implements vm.OfferChecker.
func (c *cloud) CheckOffer(req provider.Request, offer *provider.Offer) error {
	if group := config.SettingsOf[settings](c.env.Config, name).resourceGroup; group != "" {
		offer.Scope = "/" + group
	}
	if _, err := diskType(offer.InstanceType, req.Resources.DiskTier); err != nil {
		return err
	}
	if gpu := offer.Accelerator.Name; gpu != "" && hpcImage(gpu) == "" && len(req.Resources.Image.Machine) == 0 {
		vm.NoteNoDriver(offer)
	}
	for _, image := range req.Resources.Image.Machine {
		if _, err := parseImage(image); err != nil {
			return err
		}
	}
	for key := range req.Resources.Labels {
		if strings.ContainsAny(key, `<>%&\?/`) {
			return fmt.Errorf(`the label %q is no valid tag, as it has one of < > %% & \ ? /`, key)
		}
	}
	return nil
}

// CanStop implements vm.StopChecker.
func (c *cloud) CanStop(offer provider.Offer) error {
	if offer.Spot {
		return errors.New("these spot machines cannot be stopped")
	}
	return nil
}
