// Package ibm rents virtual servers in IBM Cloud VPC. Each cluster has a VPC of its own.
package ibm

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	name = "ibm"
	// homeRegion is where a key is tested.
	homeRegion = "us-south"
	// The private endpoints can be reached from any VPC, by a machine that has no public address.
	publicAPI, privateAPI = "https://{region}.iaas.cloud.ibm.com/v1", "https://{region}.private.iaas.cloud.ibm.com/v1"
	publicIAM, privateIAM = "https://iam.cloud.ibm.com", "https://private.iam.cloud.ibm.com"
)

type cloud struct {
	env      provider.Env
	identity *identity
	// These spare failover, within a region, from asking again.
	images   vm.Answers[string]
	networks vm.Answers[object]
	keys     vm.Answers[rest.SSHKey]
}

// Describe returns the provider's descriptor.
func Describe() provider.Descriptor {
	return provider.Descriptor{New: New, Provider: config.Provider{
		Name: name, IsCloud: true, Section: config.CloudSection().Only("labels use_internal_ips ssh_proxy_command remote_identity"),
	}}
}

// New makes the provider.
func New(env provider.Env) provider.Provider {
	iam := rest.Client{
		HTTP: sync.OnceValue(env.HTTPClient), Base: cmp.Or(env.Vars["ALOFT_IBM_IAM_URL"], publicIAM),
		Advice: keyring().Advice, Patience: vm.Patience,
	}
	return vm.New(env, &cloud{env: env, identity: &identity{Client: iam, vars: env.Vars, turn: make(chan struct{}, 1)}})
}

func (c *cloud) in(place provider.Place) *region { return c.through(publicAPI, place) }

func (c *cloud) through(endpoint string, place provider.Place) *region {
	base := cmp.Or(c.env.Vars["ALOFT_IBM_URL"], endpoint)
	return &region{rest.Client{
		HTTP: c.identity.HTTP, Base: strings.ReplaceAll(base, "{region}", place.Region), Credential: c.identity.credential, ScopeOf: scopeOf,
		Advice: "it needs the Editor role on VPC Infrastructure Services in the resource group", Patience: vm.Patience,
	}}
}

func scopeOf(e *rest.Error) provider.FailureScope {
	switch {
	case !e.Mentions("quota"):
		return provider.ThisOffer
	case e.Call == "POST /"+instances:
		return provider.ThisTypeInRegion
	}
	return provider.ThisRegion
}

func (*cloud) Facts() vm.Facts {
	return vm.Facts{
		Name: name, Title: "IBM", Setup: keyring().Advice, Catalog: rules(), User: "ubuntu",
		Honours: []task.Setting{task.SettingZone, task.SettingPorts, task.SettingMachineImage}, Idempotent: true, SendsUserKey: true,
		SharesByRegion: true,
	}
}

func (c *cloud) Configured() bool { return keyring().Exists(c.env.Vars) }

func (c *cloud) Account(ctx context.Context) (vm.Account, error) {
	key, err := c.identity.key()
	if err != nil {
		return vm.Account{}, err
	}
	token, err := c.identity.credential(ctx)
	if err != nil {
		return vm.Account{}, err
	}
	probe := request(http.MethodGet, nil, vpcs)
	probe.Query.Set("limit", "1")
	err = c.in(provider.Place{Region: homeRegion}).Send(ctx, probe)
	return vm.Account{ID: accountOf(token.Secret), Scope: key.Scope}, err
}

func (c *cloud) List(ctx context.Context, place provider.Place, prefix string) ([]vm.Machine, error) {
	r := c.in(place)
	servers, err := r.list(ctx, instances, nil)
	if servers = slices.DeleteFunc(servers, func(o object) bool { return !strings.HasPrefix(o.Name, prefix) }); len(servers) == 0 {
		return nil, err
	}
	addresses, err := r.list(ctx, floatingIPs, nil)
	if err != nil {
		return nil, err
	}
	states := map[string]vm.State{
		"running": vm.Running, "stopping": vm.Stopping, "stopped": vm.Stopped, "failed": vm.Failed, "deleting": vm.Deleting,
	}
	var machines []vm.Machine
	for _, s := range servers {
		m := vm.Machine{
			ID: s.ID, Name: s.Name, State: states[s.Status], Detail: s.Status, Hosts: []vm.Host{{PrivateIP: s.Interface.IP.Address}},
			Region: place.Region, Zone: s.Zone.Name, InstanceType: s.Profile.Name, Created: s.Created.Time(),
		}
		if i := slices.IndexFunc(addresses, func(a object) bool { return a.Target.ID != "" && a.Target.ID == s.Interface.ID }); i >= 0 {
			m.Hosts[0].PublicIP = addresses[i].Address
		}
		// A lack of capacity shows only here, after the create has succeeded.
		for _, reason := range s.Reasons {
			if strings.HasPrefix(reason.Code, "cannot_start") && m.State != vm.Running {
				m.Fault = provider.Errorf(provider.ThisOffer, "%s (%s)", reason.Message, reason.Code)
			}
		}
		machines = append(machines, m)
	}
	return machines, nil
}

func act(m vm.Machine, action string) rest.Request {
	return request(http.MethodPost, map[string]string{"type": action}, instances, m.ID, "actions")
}

func (c *cloud) Stop(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	return c.in(ref.Place).Send(ctx, act(m, "stop"))
}

func (c *cloud) Start(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	return c.in(ref.Place).Send(ctx, act(m, "start"))
}

func (c *cloud) Delete(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	return c.in(ref.Place).Remove(ctx, request(http.MethodDelete, nil, instances, m.ID))
}

// Recipe releases a machine's address first, as nothing could afterwards. So for a deletion it calls the private endpoints.
func (c *cloud) Recipe(ctx context.Context, ref provider.Ref, m vm.Machine, stop bool) (recipe wire.Recipe, _ error) {
	key, err := c.identity.key()
	if err != nil {
		return recipe, err
	}
	r, iam, steps := c.in(ref.Place), c.identity.Client, []rest.Request{act(m, "stop")}
	if !stop {
		address, err := r.named(ctx, floatingIPs, m.Name)
		if err != nil {
			return recipe, err
		}
		steps = []rest.Request{request(http.MethodDelete, nil, instances, m.ID)}
		if address.ID != "" {
			steps = slices.Insert(steps, 0, request(http.MethodDelete, nil, floatingIPs, address.ID))
		}
		r, iam.Base = c.through(privateAPI, ref.Place), cmp.Or(c.env.Vars["ALOFT_IBM_IAM_URL"], privateIAM)
	}
	withToken := func(req rest.Request) wire.HTTPCall {
		call := r.Describe(req)
		call.TokenFrom = new(iam.Describe(grant(key)))
		return call
	}
	for _, step := range steps {
		recipe.Calls = append(recipe.Calls, withToken(step))
	}
	recipe.Proof = &wire.Proof{Call: withToken(request(http.MethodGet, nil, instances)), Advice: rest.KeyAdvice}
	return recipe, nil
}

func (c *cloud) Sweep(ctx context.Context, ref provider.Ref) error {
	c.networks.Forget()
	c.keys.Forget()
	r, label := c.in(ref.Place), vm.Label(ref)
	isAddress := func(o object) bool {
		cloudName, _, _ := vm.ParseName(o.Name)
		return cloudName == ref.CloudName
	}
	if err := r.purge(ctx, floatingIPs, isAddress); err != nil {
		return fmt.Errorf("releasing its addresses: %w", err)
	}
	// Failover leaves a subnet in each zone that it has tried.
	if err := r.purge(ctx, subnets, func(o object) bool { return o.VPC.Name == label }); err != nil {
		return err
	}
	for _, collection := range []string{vpcs, sshKeys} {
		if err := r.purge(ctx, collection, func(o object) bool { return o.Name == label }); err != nil {
			return err
		}
	}
	return nil
}
