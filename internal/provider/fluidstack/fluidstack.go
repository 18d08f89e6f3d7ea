// Package fluidstack rents machines through Fluidstack's on-demand platform API.
package fluidstack

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	name   = "fluidstack"
	advice = "put a key from Fluidstack's dashboard in ~/.fluidstack/api_key"
	image  = "ubuntu_22_04_lts_nvidia"
)

type cloud struct {
	*rest.API
	rest.SSHKeys
	stock vm.Answers[[]configuration]
}

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, IsCloud: true, Section: config.CloudSection().Only("ssh_proxy_command"),
	}}
}

// New makes the provider.
func New(env provider.Env) provider.Provider {
	api := rest.NewAPI(env, rest.Vendor{
		Name: name, URL: "https://platform.fluidstack.io", Header: "api-key",
		Keyring: credentials.APIKeySources{
			SecretVar: "FLUIDSTACK_API_KEY", Files: []credentials.APIKeyFile{{Path: "~/.fluidstack/api_key", Parse: credentials.BareAPIKey}},
			Advice: advice,
		},
	})
	return vm.New(env, &cloud{API: api, SSHKeys: sshKeys(&api.Client)})
}

func (c *cloud) Facts() vm.Facts {
	prices := rules()
	prices.CurrentPrice = c.currentPrice
	return vm.Facts{
		Name: name, Title: "Fluidstack", Setup: advice, Catalog: prices, User: "ubuntu",
		Honours: []task.Setting{task.SettingPorts}, ListsEverywhere: true, FixedDisk: true, SendsUserKey: true, HostFirewall: true,
	}
}

func (c *cloud) Account(ctx context.Context) (vm.Account, error) {
	return c.AccountOfKey(ctx, "/ssh_keys")
}

func sshKeys(client *rest.Client) rest.SSHKeys {
	return rest.SSHKeys{
		Ensured: &vm.Answers[rest.SSHKey]{},
		ListKeys: func(ctx context.Context) ([]rest.SSHKey, error) {
			return rest.Get[[]rest.SSHKey](ctx, client, "/ssh_keys", nil)
		},
		AddKey: func(ctx context.Context, key rest.NewSSHKey) error { return client.Create(ctx, "/ssh_keys", key) },
		RemoveKey: func(ctx context.Context, key rest.SSHKey) error {
			return client.Remove(ctx, rest.Delete(rest.Path("ssh_keys", key.Name)))
		},
	}
}

type instance struct {
	ID, Name, Status, Username string
	Configuration              struct{ Region string }
	Created                    rest.Text `json:"created_at"`
	IP                         string    `json:"ip_address"`
	Port                       rest.Text `json:"ssh_port"`
}

// instances reads pages until one adds nothing, as the API does not say how many there are.
func (c *cloud) instances(ctx context.Context) ([]instance, error) {
	var seen map[string]bool
	query := url.Values{"include_failed_instances": {"true"}} // or one that has failed would count as gone, and never be deleted
	return rest.ShiftingPages(ctx, func(i instance) string { return i.ID }, func(page int) ([]instance, bool, error) {
		if page == 1 {
			seen = map[string]bool{}
		}
		query.Set("page", strconv.Itoa(page))
		listed, err := rest.Get[[]instance](ctx, &c.Client, "/instances", query)
		fresh := slices.DeleteFunc(listed, func(i instance) bool { return seen[i.ID] })
		for _, i := range fresh {
			seen[i.ID] = true
		}
		return fresh, len(fresh) > 0, err
	})
}

func (c *cloud) List(ctx context.Context, _ provider.Place, _ string) ([]vm.Machine, error) {
	instances, err := c.instances(ctx)
	states := map[string]vm.State{
		"running": vm.Running, "stopping": vm.Stopping, "stopped": vm.Stopped, "failed": vm.Failed, "terminated": vm.Gone,
	}
	var machines []vm.Machine
	for _, i := range instances {
		machines = append(machines, vm.Machine{
			ID: i.ID, Name: i.Name, State: states[i.Status], Detail: i.Status, Region: i.Configuration.Region, Created: i.Created.Time(),
			Hosts: []vm.Host{{PublicIP: i.IP, Port: i.Port.Int(), User: i.Username}},
		})
	}
	return machines, err
}

type newInstance struct {
	gpus
	Name   string `json:"name"`
	Region string `json:"region"`
	Key    string `json:"ssh_key"`
	Image  string `json:"operating_system_label"`
}

func (c *cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	wanted := parseType(order.Offer.InstanceType)
	if len(order.Existing) < order.Request.NumNodes {
		if err := c.CheckStock(ctx, order.Offer, 1); provider.ScopeOf(err) == provider.ThisOffer {
			return nil, err
		}
	}
	key, err := c.EnsureKey(ctx, order)
	return func(ctx context.Context, name string) error {
		return c.Create(ctx, "/instances", newInstance{wanted, name, order.Ref.Region, key.Name, image})
	}, err
}

func power(m vm.Machine, action string) rest.Request {
	return rest.Request{Method: http.MethodPut, Path: rest.Path("instances", m.ID, action)}
}

func remove(m vm.Machine) rest.Request { return rest.Delete(rest.Path("instances", m.ID)) }

func (c *cloud) Stop(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	return c.Send(ctx, power(m, "stop"))
}

func (c *cloud) Start(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	return c.Send(ctx, power(m, "start"))
}

func (c *cloud) Delete(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	return c.Remove(ctx, remove(m))
}

func (c *cloud) Recipe(ctx context.Context, _ provider.Ref, m vm.Machine, stop bool) (wire.Recipe, error) {
	if stop {
		return c.RecipeWithKey(ctx, power(m, "stop"), "/ssh_keys")
	}
	return c.RecipeWithKey(ctx, remove(m), "/ssh_keys")
}

func (c *cloud) Sweep(ctx context.Context, ref provider.Ref) error { return c.SweepKey(ctx, ref) }
