// Package lambda rents machines from Lambda Cloud.
package lambda

import (
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	name          = "lambda"
	quotaExceeded = "global/quota-exceeded"
	launchPath    = "/instance-operations/launch"
)

type cloud struct {
	*rest.API
	rest.SSHKeys
	offered vm.Answers[map[string]offering]
}

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, IsCloud: true, Section: config.CloudSection().Only("use_internal_ips ssh_proxy_command"),
	}}
}

// New makes the provider.
func New(env provider.Env) provider.Provider {
	api := rest.NewAPI(env, rest.Vendor{
		Name: name, URL: "https://cloud.lambda.ai/api/v1", Keyring: keyring(), ScopeOf: scopeOf,
		Rates: []rest.Rate{{Gap: time.Second}, {Of: "POST " + launchPath, Gap: 12 * time.Second}},
	})
	return vm.New(env, &cloud{API: api, SSHKeys: sshKeys(&api.Client)})
}

func (c *cloud) Facts() vm.Facts {
	prices := rules()
	prices.CurrentPrice = c.currentPrice
	return vm.Facts{
		Name: name, Title: "Lambda", Setup: keyring().Advice, Catalog: prices, User: "ubuntu", PollEvery: 10 * time.Second,
		Honours: []task.Setting{task.SettingPorts}, ListsEverywhere: true, FixedDisk: true, SendsUserKey: true,
		HostFirewall: true, // the account's own rules apply to every instance, and one region has none
	}
}

func scopeOf(e *rest.Error) provider.FailureScope {
	if e.Code == quotaExceeded || e.Code == "global/account-inactive" || e.Code == "global/invalid-address" {
		return provider.ThisProvider
	}
	return provider.ThisOffer
}

func (c *cloud) Account(ctx context.Context) (vm.Account, error) {
	return c.AccountOfKey(ctx, "/ssh-keys")
}

// listing is the envelope of each list. With no page size asked for, one page is the rule.
type listing[T any] struct {
	Data []T    `json:"data"`
	Next string `json:"page_token"`
}

func list[T any](ctx context.Context, client *rest.Client, path string, id func(T) string) ([]T, error) {
	var query url.Values
	return rest.ShiftingPages(ctx, id, func(number int) ([]T, bool, error) {
		if number == 1 {
			query = nil
		}
		page, err := rest.Get[listing[T]](ctx, client, path, query)
		query = url.Values{"page_token": {page.Next}}
		return page.Data, page.Next != "", err
	})
}

func sshKeys(client *rest.Client) rest.SSHKeys {
	return rest.SSHKeys{
		Ensured: &vm.Answers[rest.SSHKey]{},
		ListKeys: func(ctx context.Context) ([]rest.SSHKey, error) {
			return list(ctx, client, "/ssh-keys", rest.SSHKey.Identity)
		},
		AddKey: func(ctx context.Context, key rest.NewSSHKey) error { return client.Create(ctx, "/ssh-keys", key) },
		RemoveKey: func(ctx context.Context, key rest.SSHKey) error {
			return client.Remove(ctx, rest.Delete(rest.Path("ssh-keys", string(key.ID))))
		},
	}
}

type instance struct {
	ID, Name, Status, IP string
	PrivateIP            string `json:"private_ip"`
	Region               region
	Type                 struct{ Name string } `json:"instance_type"`
}

func (c *cloud) List(ctx context.Context, _ provider.Place, _ string) ([]vm.Machine, error) {
	instances, err := list(ctx, &c.Client, "/instances", func(i instance) string { return i.ID })
	states := map[string]vm.State{"active": vm.Running, "terminating": vm.Deleting, "terminated": vm.Gone, "preempted": vm.Gone}
	var machines []vm.Machine
	for _, i := range instances {
		machines = append(machines, vm.Machine{
			ID: i.ID, Name: i.Name, State: states[i.Status], Detail: i.Status, Region: i.Region.Name, InstanceType: i.Type.Name,
			Hosts: []vm.Host{{PublicIP: i.IP, PrivateIP: i.PrivateIP}},
		})
	}
	return machines, err
}

type launch struct {
	Name     string      `json:"name"`
	Region   string      `json:"region_name"`
	Type     string      `json:"instance_type_name"`
	Keys     []string    `json:"ssh_key_names"`
	Rulesets []reference `json:"firewall_rulesets,omitempty"`
	UserData string      `json:"user_data"`
}

func (c *cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	// A relaunch can add ports, and is not offered anew.
	if err := c.CheckOffer(order.Request, &order.Offer); err != nil {
		return nil, &provider.Error{Scope: provider.TheRequest, Err: err}
	}
	key, err := c.EnsureKey(ctx, order)
	if err != nil {
		return nil, err
	}
	rulesets, err := c.ensureRuleset(ctx, order)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, name string) error {
		wanted := launch{name, order.Ref.Region, order.Offer.InstanceType, []string{key.Name}, rulesets, order.CloudInit()}
		return c.Create(ctx, launchPath, wanted)
	}, nil
}

func terminate(m vm.Machine) rest.Request {
	return rest.Post("/instance-operations/terminate", map[string][]string{"instance_ids": {m.ID}})
}

func (c *cloud) Delete(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	return c.Remove(ctx, terminate(m))
}

func (c *cloud) Recipe(ctx context.Context, _ provider.Ref, m vm.Machine, _ bool) (wire.Recipe, error) {
	return c.RecipeWithKey(ctx, terminate(m), "/instances")
}

// NoteCall implements vm.NoteStore. A key cannot be renamed, so the machine has Lambda generate one, which no instance accepts.
func (c *cloud) NoteCall(ctx context.Context, from vm.NoteWriter, text string) (wire.HTTPCall, error) {
	return c.WithKey(ctx, rest.Post("/ssh-keys", map[string]string{"name": rest.NoteName(from.Ref, text)}))
}

func (c *cloud) Sweep(ctx context.Context, ref provider.Ref) error {
	// The key goes last, as it is what shows that the cluster was in this account.
	if err := errors.Join(c.removeRuleset(ctx, ref), c.removeAccountRules(ctx, ref)); err != nil {
		return err
	}
	return c.SweepKey(ctx, ref)
}

func (*cloud) CheckOffer(req provider.Request, offer *provider.Offer) error {
	if len(req.Resources.Ports) > 0 && offer.Region == regionWithoutFirewall {
		return errors.New("cannot honour ports: firewall rules have no effect in this region")
	}
	return nil
}
