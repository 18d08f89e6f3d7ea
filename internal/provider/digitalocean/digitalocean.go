// Package digitalocean rents droplets.
package digitalocean

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const name = "do"

type cloud struct {
	*rest.API
	rest.SSHKeys
	env provider.Env
	// askedToStop holds the droplets that have had their chance to shut down.
	askedToStop sync.Map
	sold        vm.Answers[[]size]
}

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, IsCloud: true, Section: config.CloudSection().Only("labels use_internal_ips ssh_proxy_command"),
	}}
}

// New makes the provider.
func New(env provider.Env) provider.Provider {
	api := rest.NewAPI(env, rest.Vendor{
		Name: name, URL: "https://api.digitalocean.com/v2", Keyring: keyring(env.Vars), ScopeOf: scopeOf,
		Rates: []rest.Rate{{Gap: time.Minute / 250}, {Of: "GET /account/keys", Gap: time.Minute / 10}},
	})
	return vm.New(env, &cloud{API: api, SSHKeys: sshKeys(&api.Client), env: env})
}

func (c *cloud) Facts() vm.Facts {
	prices := rules()
	if c.Configured() {
		prices.CurrentList = c.currentList
	}
	return vm.Facts{
		Name: name, Title: "DO", Setup: keyring(c.env.Vars).Advice, Catalog: prices, User: "root", PollEvery: 10 * time.Second,
		Honours: []task.Setting{task.SettingPorts, task.SettingMachineImage, task.SettingLabels}, ConfigKeys: []string{"labels"},
		LocatorVars:     []string{"XDG_CONFIG_HOME", "DIGITALOCEAN_CONTEXT"},
		ListsEverywhere: true, FixedDisk: true, BilledStopped: true, SendsUserKey: true, HostFirewall: true,
	}
}

func scopeOf(e *rest.Error) provider.FailureScope {
	switch {
	case e.Mentions("droplet limit"):
		return provider.ThisProvider
	case e.Mentions("gpu limit", "size is currently restricted"):
		return provider.ThisTypeAnywhere
	}
	return provider.ThisOffer
}

func (c *cloud) Account(ctx context.Context) (vm.Account, error) {
	reply, err := rest.Get[struct {
		Account struct {
			UUID string
			Team struct{ UUID, Name string }
		}
	}](ctx, &c.Client, "/account", nil)
	if rest.StatusOf(err) == http.StatusForbidden { // a token with few scopes
		return c.AccountOfKey(ctx, "/droplets")
	}
	if team := reply.Account.Team; team.UUID != "" {
		return vm.Account{ID: team.UUID, Notes: []string{"team " + team.Name}}, err
	}
	return vm.Account{ID: reply.Account.UUID}, err
}

// listing is the envelope of each list.
type listing struct {
	Droplets []droplet
	Sizes    []size
	Keys     []rest.SSHKey `json:"ssh_keys"`
	Links    struct{ Pages struct{ Next string } }
}

// list numbers the pages itself, so that the token is never sent to an address from a reply.
func list[T any](
	ctx context.Context, client *rest.Client, path string, query url.Values, id func(T) string, items func(listing) []T,
) ([]T, error) {
	return rest.ShiftingPages(ctx, id, func(page int) ([]T, bool, error) {
		query.Set("page", strconv.Itoa(page))
		query.Set("per_page", "200")
		reply, err := rest.Get[listing](ctx, client, path, query)
		return items(reply), reply.Links.Pages.Next != "", err
	})
}

func sshKeys(client *rest.Client) rest.SSHKeys {
	return rest.SSHKeys{
		AddsFirst: true, Ensured: &vm.Answers[rest.SSHKey]{},
		ListKeys: func(ctx context.Context) ([]rest.SSHKey, error) {
			return list(ctx, client, "/account/keys", url.Values{}, rest.SSHKey.Identity, func(l listing) []rest.SSHKey { return l.Keys })
		},
		AddKey: func(ctx context.Context, key rest.NewSSHKey) error { return client.Create(ctx, "/account/keys", key) },
		RemoveKey: func(ctx context.Context, key rest.SSHKey) error {
			return client.Remove(ctx, rest.Delete(rest.Path("account", "keys", string(key.ID))))
		},
	}
}

type droplet struct {
	ID           rest.Text
	Name, Status string
	Size         string    `json:"size_slug"`
	Created      rest.Text `json:"created_at"`
	Region       struct{ Slug string }
	Networks     struct {
		V4 []struct {
			Type string
			IP   string `json:"ip_address"`
		}
	}
}

// List asks twice, as droplets with GPUs are listed apart from the rest.
func (c *cloud) List(ctx context.Context, _ provider.Place, _ string) ([]vm.Machine, error) {
	var droplets [2][]droplet
	var listings errgroup.Group
	for i, query := range []url.Values{{}, {"type": {"gpus"}}} {
		listings.Go(func() (err error) {
			droplets[i], err = list(ctx, &c.Client, "/droplets",
				query, func(d droplet) string { return string(d.ID) }, func(l listing) []droplet { return l.Droplets })
			return err
		})
	}
	if err := listings.Wait(); err != nil {
		return nil, err
	}
	states := map[string]vm.State{"active": vm.Running, "off": vm.Stopped}
	var machines []vm.Machine
	for _, d := range slices.Concat(droplets[:]...) {
		var host vm.Host
		for _, address := range d.Networks.V4 {
			if address.Type == "private" {
				host.PrivateIP = address.IP
			} else if host.PublicIP == "" {
				host.PublicIP = address.IP
			}
		}
		machines = append(machines, vm.Machine{
			ID: string(d.ID), Name: d.Name, State: states[d.Status], Detail: d.Status, Hosts: []vm.Host{host},
			Region: d.Region.Slug, InstanceType: d.Size, Created: d.Created.Time(),
		})
	}
	return machines, nil
}

func act(m vm.Machine, action string) rest.Request {
	return rest.Post(rest.Path("droplets", m.ID, "actions"), map[string]string{"type": action})
}

func remove(m vm.Machine) rest.Request { return rest.Delete(rest.Path("droplets", m.ID)) }

// Stop cuts the power if it is asked again, as a guest may ignore a shutdown.
func (c *cloud) Stop(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	if _, again := c.askedToStop.Load(m.ID); again {
		return c.Send(ctx, act(m, "power_off"))
	}
	err := c.Send(ctx, act(m, "shutdown"))
	if err == nil {
		c.askedToStop.Store(m.ID, true)
	}
	return err
}

func (c *cloud) Start(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	c.askedToStop.Delete(m.ID)
	return c.Send(ctx, act(m, "power_on"))
}

func (c *cloud) Delete(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	return c.Remove(ctx, remove(m))
}

func (c *cloud) Recipe(ctx context.Context, _ provider.Ref, m vm.Machine, stop bool) (wire.Recipe, error) {
	if stop {
		return c.RecipeWithKey(ctx, act(m, "shutdown"), "/droplets")
	}
	return c.RecipeWithKey(ctx, remove(m), "/droplets")
}

// NoteCall implements vm.NoteStore. The machine renames the cluster's SSH key.
func (c *cloud) NoteCall(ctx context.Context, from vm.NoteWriter, text string) (wire.HTTPCall, error) {
	key, err := c.KeyOf(ctx, from)
	if err != nil {
		return wire.HTTPCall{}, err
	}
	rename := func(to string) rest.Request {
		return rest.Request{Method: http.MethodPut, Path: rest.Path("account", "keys", string(key.ID)), Body: map[string]string{"name": to}}
	}
	// This changes nothing, and shows now whether the token has the scope.
	if err := c.Send(ctx, rename(key.Name)); err != nil {
		return wire.HTTPCall{}, fmt.Errorf("renaming an SSH key, for which the token needs the scope ssh_key:update: %w", err)
	}
	return c.WithKey(ctx, rename(rest.NoteName(from.Ref, text)))
}

func (c *cloud) Sweep(ctx context.Context, ref provider.Ref) error {
	// A tag outlives its droplets. It costs nothing, so a token that may not delete it is no fault.
	if err := c.Remove(ctx, rest.Delete(rest.Path("tags", tag(vm.ClusterLabel, ref.CloudName)))); err != nil &&
		rest.StatusOf(err) != http.StatusForbidden {
		return err
	}
	return c.SweepKey(ctx, ref)
}
