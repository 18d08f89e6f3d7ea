// Package cudo rents machines from Cudo Compute.
package cudo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	name         = "cudo"
	defaultImage = "ubuntu-2204-nvidia-535-docker-v20240214"
)

type cloud struct {
	*rest.API
	stock *vm.Answers[[]hosts]
}

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, IsCloud: true, Section: config.CloudSection().Only("labels use_internal_ips ssh_proxy_command"),
	}}
}

// New makes the provider.
func New(env provider.Env) provider.Provider {
	api := rest.NewAPI(env, rest.Vendor{Name: name, URL: "https://rest.compute.cudo.org/v1", Keyring: keyring()})
	return vm.New(env, cloud{api, &vm.Answers[[]hosts]{}})
}

func (c cloud) Facts() vm.Facts {
	prices := rules()
	prices.CurrentPrice = c.currentPrice
	return vm.Facts{
		Name: name, Title: "Cudo", Setup: keyring().Advice, Catalog: prices, User: "root",
		Honours: []task.Setting{task.SettingPorts, task.SettingMachineImage, task.SettingLabels}, ConfigKeys: []string{"labels"},
		Idempotent: true, ListsEverywhere: true, ListsLabels: true, BilledStopped: true, SendsUserKey: true, HostFirewall: true,
	}
}

func (c cloud) Account(ctx context.Context) (vm.Account, error) {
	key, err := c.Key()
	if err != nil {
		return vm.Account{}, err
	} else if key.Scope == "" {
		return vm.Account{}, errors.New("no project is chosen; " + keyring().Advice)
	}
	_, err = c.List(ctx, provider.Place{Scope: key.Scope}, "")
	if rest.StatusOf(err) == http.StatusNotFound {
		err = fmt.Errorf("there is no project %s, or Cudo no longer serves this API: %w", key.Scope, err)
	}
	// Calls name the cluster's own project, and fail under a key that has no right to it. So no ID is needed.
	return vm.Account{Scope: key.Scope, Notes: []string{"project " + key.Scope}}, err
}

// path leads into the project that a cluster was made in.
func (c cloud) path(place provider.Place, segments ...string) string {
	project := place.Scope
	if project == "" {
		key, _ := c.Key() // The request will say what is wrong with it.
		project = key.Scope
	}
	return rest.Path("projects", project) + rest.Path(segments...)
}

type machine struct {
	ID, State, ShortState, DatacenterID  string
	ExternalIPAddress, InternalIPAddress string
	CreateTime                           rest.Text
	Metadata                             map[string]string
}

func (m machine) state() vm.State {
	switch cmp.Or(m.State, m.ShortState) {
	case "ACTIVE", "runn":
		return vm.Running
	case "STOPPING":
		return vm.Stopping
	case "STOPPED", "SUSPENDED", "stop", "susp", "poff":
		return vm.Stopped
	case "FAILED", "fail":
		return vm.Failed
	case "DELETING":
		return vm.Deleting
	case "DELETED":
		return vm.Gone
	}
	return vm.Pending
}

func (c cloud) List(ctx context.Context, place provider.Place, _ string) ([]vm.Machine, error) {
	// This API has one page, and may leave an empty list out of its reply.
	reply, err := rest.Get[struct{ VMs []machine }](ctx, &c.Client, c.path(place, "vms"), nil)
	var machines []vm.Machine
	for _, m := range reply.VMs {
		machines = append(machines, vm.Machine{
			// Cudo's id is the name, which a replacement has too.
			ID: m.ID + "@" + string(m.CreateTime), Name: m.ID, Launch: m.Metadata[vm.LaunchLabel],
			State: m.state(), Detail: cmp.Or(m.State, m.ShortState), Region: m.DatacenterID, Created: m.CreateTime.Time(),
			Hosts: []vm.Host{{PublicIP: m.ExternalIPAddress, PrivateIP: m.InternalIPAddress}},
		})
	}
	return machines, err
}

type newMachine struct {
	shape
	ID         string            `json:"vmId"`
	DataCenter string            `json:"dataCenterId"`
	Image      string            `json:"bootDiskImageId"`
	BootDisk   map[string]int    `json:"bootDisk"`
	KeySource  string            `json:"sshKeySource"`
	Keys       []string          `json:"customSshKeys"`
	Metadata   map[string]string `json:"metadata"`
}

func (c cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	wanted, _ := parseType(order.Offer.InstanceType) // The rules drop any other name.
	if missing := order.Request.NumNodes - len(order.Existing); missing > 0 {
		if err := c.CheckStock(ctx, order.Offer, missing); provider.ScopeOf(err) == provider.ThisOffer {
			return nil, err
		}
	}
	return func(ctx context.Context, name string) error {
		// An id is used once in a project, so this is safe to repeat.
		err := c.Send(ctx, rest.Post(c.path(order.Ref.Place, "vm"), newMachine{
			shape: wanted, ID: name, DataCenter: order.Ref.Region, Image: cmp.Or(order.Image, defaultImage),
			BootDisk:  map[string]int{"sizeGib": order.DiskGB},
			KeySource: "SSH_KEY_SOURCE_NONE", Keys: []string{order.PublicKey}, Metadata: order.Labels,
		}))
		if rest.Failure(err).Mentions("already exists") {
			return nil
		}
		return err
	}, nil
}

func (c cloud) act(ref provider.Ref, m vm.Machine, action string) rest.Request {
	return rest.Post(c.path(ref.Place, "vms", m.Name, action), struct{}{})
}

func (c cloud) Stop(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	return c.Send(ctx, c.act(ref, m, "stop"))
}

func (c cloud) Start(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	return c.Send(ctx, c.act(ref, m, "start"))
}

func (c cloud) Delete(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	return c.Remove(ctx, c.act(ref, m, "terminate"))
}

func (c cloud) Recipe(ctx context.Context, ref provider.Ref, m vm.Machine, stop bool) (wire.Recipe, error) {
	if stop {
		return c.RecipeWithKey(ctx, c.act(ref, m, "stop"), c.path(ref.Place, "vms"))
	}
	return c.RecipeWithKey(ctx, c.act(ref, m, "terminate"), c.path(ref.Place, "vms"))
}

// Sweep has nothing to do, as the key and the disk are part of each machine.
func (cloud) Sweep(context.Context, provider.Ref) error { return nil }
