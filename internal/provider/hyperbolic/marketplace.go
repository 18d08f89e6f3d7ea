package hyperbolic

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/wire"
)

const instancesPath = "/v1/marketplace/instances"

// marketplace is the older API, which picks the cheapest machine that has the GPUs.
type marketplace struct{ *rest.API }

// Facts takes every row for the marketplace's, as newer lists have no others.
func (marketplace) Facts() vm.Facts {
	f := facts(func(string) string { return marketplaceRegion })
	f.NoReboot = true
	return f
}

// Account differs from the other API's, which does not list these machines.
func (c marketplace) Account(ctx context.Context) (vm.Account, error) {
	account, err := c.AccountOfKey(ctx, instancesPath)
	account.ID += " with hyperbolic.api: marketplace"
	return account, err
}

func (marketplace) CheckOffer(req provider.Request, offer *provider.Offer) error {
	if want := req.Resources; want.CPUs.Value > 0 || want.MemoryGB.Value > 0 || want.InstanceType != "" || want.MaxHourlyCost > 0 {
		return errors.New("cannot honour cpus, memory, instance_type or max_hourly_cost, as the marketplace API takes only the GPUs; " +
			"remove them, or hyperbolic.api")
	}
	offer.Notes = append(offer.Notes, "The marketplace picks the machine, so its size and price may differ from these.")
	return nil
}

// metadata has the only shape that the API is known to keep.
type metadata struct {
	Launcher struct {
		Name     string `json:"cluster_name"`
		Launched string `json:"launch_time"`
	} `json:"skypilot"`
}

type instance struct {
	ID, SSHCommand string
	Created        rest.Text
	UserMetadata   json.RawMessage
	Instance       struct{ Status string }
}

func (c marketplace) List(ctx context.Context, _ provider.Place, _ string) ([]vm.Machine, error) {
	instances, err := rest.Pages(func(int) ([]instance, bool, error) {
		reply, err := rest.Get[struct{ Instances []instance }](ctx, &c.Client, instancesPath, nil)
		return reply.Instances, false, err
	})
	states := map[string]vm.State{"online": vm.Running, "failed": vm.Failed, "error": vm.Failed, "terminated": vm.Gone}
	var machines []vm.Machine
	for _, i := range instances {
		var tags metadata
		_ = json.Unmarshal(i.UserMetadata, &tags) // Other programs put what they like here.
		status := strings.ToLower(i.Instance.Status)
		machines = append(machines, vm.Machine{
			ID: i.ID, Name: tags.Launcher.Name, State: states[status], Detail: status, Region: marketplaceRegion, Created: i.Created.Time(),
			Hosts: []vm.Host{parseSSHCommand(i.SSHCommand)},
		})
	}
	return machines, err
}

// parseSSHCommand reads "ssh USER@HOST -p PORT", in any order.
func parseSSHCommand(command string) (host vm.Host) {
	previous := ""
	for word := range strings.FieldsSeq(command) {
		if user, address, ok := strings.Cut(word, "@"); ok {
			host.User, host.PublicIP = user, address
		} else if previous == "-p" {
			host.Port, _ = strconv.Atoi(word)
		}
		previous = word
	}
	return host
}

type newInstance struct {
	GPUModel  string   `json:"gpuModel"`
	GPUCount  int      `json:"gpuCount,string"`
	PublicKey string   `json:"publicKey"`
	Metadata  metadata `json:"userMetadata"`
}

func (c marketplace) Prepare(_ context.Context, order vm.Order) (vm.Create, error) {
	return func(ctx context.Context, name string) error {
		wanted := newInstance{GPUModel: order.Offer.Accelerator.Name, GPUCount: int(order.Offer.Accelerator.Count), PublicKey: order.PublicKey}
		wanted.Metadata.Launcher.Name, wanted.Metadata.Launcher.Launched = name, strconv.FormatInt(time.Now().Unix(), 10)
		return c.Create(ctx, "/v2/marketplace/instances/create-cheapest", wanted)
	}, nil
}

func endInstance(m vm.Machine) rest.Request {
	return rest.Post(instancesPath+"/terminate", map[string]string{"id": m.ID})
}

func (c marketplace) Delete(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	return c.Remove(ctx, endInstance(m))
}

func (c marketplace) Recipe(ctx context.Context, _ provider.Ref, m vm.Machine, _ bool) (wire.Recipe, error) {
	return c.RecipeWithKey(ctx, endInstance(m), instancesPath)
}

// Sweep has nothing to do, as the key is part of each machine.
func (marketplace) Sweep(context.Context, provider.Ref) error { return nil }
