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

	meters vm.Answers[[]meter]
	quotas vm.Answers[[]quota]
	sizes  vm.Answers[[]size]
	// knownSizes keeps each good answer of sizes.
	knownSizes sync.Map
	// networks has the id of each cluster's subnet.
	networks vm.Answers[string]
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
	prices := rules()
	prices.CurrentPrice = c.currentPrice
	return vm.Facts{
		Name: name, Title: "Azure", Setup: setup, Catalog: prices, User: user, Idempotent: true, ListsEverywhere: true, ListsLabels: true,
		Honours: []task.Setting{
			task.SettingSpot, task.SettingDiskTier, task.SettingNetworkTier, task.SettingPorts, task.SettingMachineImage, task.SettingLabels,
		},
		SharesByRegion: c.borrowedGroup() == "", // in one group, two regions cannot each have a machine of one name
		ConfigKeys:     []string{"labels", "remote_identity", "resource_group_vm", "vpc_name", "storage_account"},
		PollEvery:      6 * time.Second, // Azure allows 12 reads of a machine's state in a minute
		LocatorVars:    []string{"AZURE_CONFIG_DIR"},
		Notice:         &wire.PreemptionProbe{Call: c.metadata("scheduledevents?api-version=2020-07-01"), Says: `"Preempt"`},
	}
}

func (c *cloud) endpoint() string { return cmp.Or(c.env.Vars["ALOFT_AZURE_URL"], management) }

func (c *cloud) metadata(path string) wire.HTTPCall {
	server := cmp.Or(c.env.Vars["ALOFT_AZURE_METADATA_URL"], "http://169.254.169.254")
	return wire.HTTPCall{Method: http.MethodGet, URL: server + "/metadata/" + path, Headers: map[string]string{"Metadata": "true"}}
}

// borrowedGroup is what azure.resource_group_vm adds to a scope.
func (c *cloud) borrowedGroup() string {
	if group := config.SettingsOf[settings](c.env.Config, name).resourceGroup; group != "" {
		return "/" + group
	}
	return ""
}

func (c *cloud) Account(ctx context.Context) (vm.Account, error) {
	subscription := c.subscription()
	if subscription == "" {
		return vm.Account{}, errors.New("no subscription is chosen; run `az account set --subscription NAME`, or set AZURE_SUBSCRIPTION_ID")
	}
	s, err := c.site(provider.Place{Scope: subscription}, "")
	if err != nil {
		return vm.Account{}, err
	}
	_, err = s.groups.NewListPager(&armresources.ResourceGroupsClientListOptions{Top: new(int32(1))}).NextPage(ctx)
	return vm.Account{Scope: subscription, Notes: []string{"subscription " + subscription}}, classify("reading the subscription", err)
}

// CheckOffer implements vm.OfferChecker.
func (c *cloud) CheckOffer(req provider.Request, offer *provider.Offer) error {
	offer.Scope = c.borrowedGroup() + byRegion
	if err := checkNetworkTier(req, offer); err != nil {
		return err
	}
	if _, err := diskType(offer.InstanceType, req.Resources.DiskTier); err != nil {
		return err
	}
	if gpu := offer.Accelerator.Name; gpu != "" && hpcImage(gpu) == "" {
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
