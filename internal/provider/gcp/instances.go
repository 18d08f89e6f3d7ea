package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// instance is a VM, as it is both sent and listed. Without a name, it is the properties of several.
type instance struct {
	Name              string              `json:"name,omitempty"`
	MachineType       string              `json:"machineType"`
	Labels            map[string]string   `json:"labels"`
	Tags              items[string]       `json:"tags"`
	Metadata          items[entry]        `json:"metadata"`
	Disks             []disk              `json:"disks,omitempty"`
	NetworkInterfaces []networkInterface  `json:"networkInterfaces"`
	ServiceAccounts   []serviceAccount    `json:"serviceAccounts,omitzero"`
	GuestAccelerators []guestAccelerator  `json:"guestAccelerators,omitempty"`
	ResourcePolicies  []string            `json:"resourcePolicies,omitempty"`
	Scheduling        scheduling          `json:"scheduling,omitzero"`
	Reservation       reservationAffinity `json:"reservationAffinity,omitzero"`
	MinCPUPlatform    string              `json:"minCpuPlatform,omitempty"`
	MachineImage      string              `json:"sourceMachineImage,omitempty"`

	ID      string    `json:"id,omitempty"`
	Zone    string    `json:"zone,omitempty"`
	Status  string    `json:"status,omitempty"`
	Created time.Time `json:"creationTimestamp,omitzero"`
	Stopped time.Time `json:"lastStopTimestamp,omitzero"`
}

type items[T any] struct {
	Items []T `json:"items"`
}

type entry struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

type networkInterface struct {
	Subnetwork    string         `json:"subnetwork"`
	NICType       string         `json:"nicType,omitempty"`
	AccessConfigs []accessConfig `json:"accessConfigs,omitempty"`
	IP            string         `json:"networkIP,omitempty"`
}

type accessConfig struct {
	Type string `json:"type"`
	IP   string `json:"natIP,omitempty"`
}

type serviceAccount struct {
	Email  string   `json:"email"`
	Scopes []string `json:"scopes"`
}

type guestAccelerator struct {
	Type  string `json:"acceleratorType"`
	Count int    `json:"acceleratorCount"`
}

type scheduling struct {
	OnHostMaintenance string   `json:"onHostMaintenance,omitempty"`
	ProvisioningModel string   `json:"provisioningModel,omitempty"`
	TerminationAction string   `json:"instanceTerminationAction,omitempty"`
	MaxRun            duration `json:"maxRunDuration,omitzero"`
}

// listing is a page. Google leaves out a list that is empty, so only the kind tells one from a wrong reply.
type listing[T any] struct {
	Kind  string `json:"kind"`
	Items T      `json:"items"`
	Next  string `json:"nextPageToken"`
}

func pages[Page, Item any](ctx context.Context, c *cloud, path, filter string, itemsOf func(Page) []Item) ([]Item, error) {
	query := url.Values{"filter": {filter}}
	all, err := rest.Pages(func(int) ([]Item, bool, error) {
		page, err := rest.Get[listing[Page]](ctx, c.compute, path, query)
		if err == nil && page.Kind == "" {
			err = errors.New("the reply is not a list")
		}
		query.Set("pageToken", page.Next)
		return append([]Item{}, itemsOf(page.Items)...), page.Next != "", err // Google leaves an empty list out
	})
	return all, classify(err)
}

func zoneOf(place provider.Place) string {
	return rest.Path("projects", projectOf(place), "zones", place.Zone)
}

func (c *cloud) List(ctx context.Context, place provider.Place, prefix string) ([]vm.Machine, error) {
	var instances []instance
	var tpus []vm.Machine
	var err error
	switch filter := fmt.Sprintf(`name eq "%s.*"`, prefix); {
	case isTPU(place):
		return c.listTPUs(ctx, place)
	case place.Zone != "":
		instances, err = pages(ctx, c, zoneOf(place)+"/instances", filter, slices.Clone[[]instance])
	default:
		instances, err = pages(ctx, c, rest.Path("projects", projectOf(place), "aggregated", "instances"), filter,
			func(zones map[string]struct{ Instances []instance }) (all []instance) {
				for _, zone := range zones {
					all = append(all, zone.Instances...)
				}
				return all
			})
		var tpuErr error
		if tpus, tpuErr = c.listTPUs(ctx, place); !rest.Failure(tpuErr).Mentions("has not been used in project", "it is disabled") {
			err = errors.Join(err, tpuErr)
		}
	}
	machines := tpus
	for i := range instances {
		machines = append(machines, instances[i].describe())
	}
	return machines, err
}

func regionOf(zone string) string { return zone[:max(0, strings.LastIndexByte(zone, '-'))] }

func (i *instance) describe() vm.Machine {
	m := vm.Machine{
		ID: i.ID, Name: i.Name, Detail: strings.ToLower(i.Status), Created: i.Created, Hosts: []vm.Host{{}}, Launch: i.Labels[vm.LaunchLabel],
		Zone: last(i.Zone), Region: regionOf(last(i.Zone)), InstanceType: last(i.MachineType), Spot: i.Scheduling.ProvisioningModel == "SPOT",
		State: map[string]vm.State{
			"RUNNING": vm.Running, "PENDING_STOP": vm.Stopping, "STOPPING": vm.Stopping, "SUSPENDING": vm.Stopping,
			"STOPPED": vm.Stopped, "SUSPENDED": vm.Stopped, "TERMINATED": vm.Stopped,
		}[i.Status],
	}
	if m.State == vm.Stopped {
		m.Since = i.Stopped
	}
	if i.Scheduling.ProvisioningModel == "FLEX_START" {
		m.Within = withinFlex
	}
	for _, account := range i.ServiceAccounts {
		m.Principal = account.Email
	}
	if len(i.NetworkInterfaces) > 0 {
		m.Hosts[0].PrivateIP = i.NetworkInterfaces[0].IP
		for _, access := range i.NetworkInterfaces[0].AccessConfigs {
			m.Hosts[0].PublicIP = access.IP
		}
	}
	return m
}

// action is the request that has a machine stop, start or resume, or for "" deletes it.
func (c *cloud) action(ref provider.Ref, m vm.Machine, verb string) (*rest.Client, rest.Request) {
	client, path, separator := c.compute, zoneOf(ref.Place)+rest.Path("instances", m.Name), "/"
	if isTPU(ref.Place) {
		client, path, separator = c.tpu, locationOf(ref.Place)+rest.Path("nodes", m.Name), ":"
	}
	if verb == "" && m.Within == withinQueue { // force takes its node with it
		return client, rest.Request{
			Method: http.MethodDelete, Path: locationOf(ref.Place) + rest.Path("queuedResources", m.Name), Query: url.Values{"force": {"true"}},
		}
	} else if verb == "" {
		return client, rest.Request{Method: http.MethodDelete, Path: path}
	}
	req := rest.Request{Method: http.MethodPost, Path: path + separator + verb}
	if verb == "stop" && !isTPU(ref.Place) { // a machine that has local disks refuses without it
		req.Query = url.Values{"discardLocalSsd": {"true"}}
	}
	return client, req
}

func (c *cloud) Delete(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	client, req := c.action(ref, m, "")
	return classify(client.Remove(ctx, req))
}

// Stop implements vm.Stopper.
func (c *cloud) Stop(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	client, req := c.action(ref, m, "stop")
	return classify(client.Send(ctx, req))
}

// Start implements vm.Stopper. It waits, as that is the only way to learn that the zone is full.
func (c *cloud) Start(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	_, req := c.action(ref, m, cmp.Or(map[string]string{"suspended": "resume"}[m.Detail], "start"))
	if isTPU(ref.Place) {
		return c.changeTPU(ctx, req)
	}
	req.Path = strings.TrimPrefix(req.Path, zoneOf(ref.Place))
	return c.change(ctx, zoneOf(ref.Place), req)
}
