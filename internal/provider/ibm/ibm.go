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
)

type cloud struct {
	env      provider.Env
	identity *identity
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
		HTTP: sync.OnceValue(env.HTTPClient), Base: cmp.Or(env.Vars["ALOFT_IBM_IAM_URL"], "https://iam.cloud.ibm.com"), Advice: keyring().Advice,
	}
	return vm.New(env, cloud{env, &identity{Client: iam, vars: env.Vars}})
}

func (c cloud) in(place provider.Place) *region {
	base := cmp.Or(c.env.Vars["ALOFT_IBM_URL"], "https://{region}.iaas.cloud.ibm.com/v1")
	return &region{rest.Client{
		HTTP: c.identity.HTTP, Base: strings.ReplaceAll(base, "{region}", place.Region), Credential: c.identity.credential, ScopeOf: scopeOf,
		Advice: "it needs the Editor role on VPC Infrastructure Services in the resource group",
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

func (cloud) Facts() vm.Facts {
	return vm.Facts{
		Name: name, Title: "IBM", Setup: keyring().Advice, Catalog: rules(), User: "ubuntu",
		Honours: []task.Setting{task.SettingZone, task.SettingPorts, task.SettingMachineImage}, Idempotent: true, SendsUserKey: true,
	}
}

func (c cloud) Configured() bool { return keyring().Exists(c.env.Vars) }

func (c cloud) Account(ctx context.Context) (vm.Account, error) {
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

func (c cloud) List(ctx context.Context, place provider.Place, prefix string) ([]vm.Machine, error) {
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

func (c cloud) Stop(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	return c.in(ref.Place).Send(ctx, act(m, "stop"))
}

func (c cloud) Start(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	return c.in(ref.Place).Send(ctx, act(m, "start"))
}

func (c cloud) Delete(ctx context.Context, ref provider.Ref, m vm.Machine) error {
	return c.in(ref.Place).Remove(ctx, request(http.MethodDelete, nil, instances, m.ID))
}

// Recipe releases a machine's address only after asking for its deletion, as the address is its way to the API.
func (c cloud) Recipe(ctx context.Context, ref provider.Ref, m vm.Machine, stop bool) (recipe wire.Recipe, _ error) {
	key, err := c.identity.key()
	if err != nil {
		return recipe, err
	}
	r, steps := c.in(ref.Place), []rest.Request{act(m, "stop")}
	if !stop {
		address, err := r.named(ctx, floatingIPs, m.Name)
		if err != nil {
			return recipe, err
		}
		steps = []rest.Request{request(http.MethodDelete, nil, instances, m.ID)}
		if address.ID != "" {
			steps = append(steps, request(http.MethodDelete, nil, floatingIPs, address.ID))
		}
	}
	withToken := func(req rest.Request) wire.HTTPCall {
		call := r.Describe(req)
		call.TokenFrom = new(c.identity.Describe(grant(key)))
		return call
	}
	for _, step := range steps {
		recipe.Calls = append(recipe.Calls, withToken(step))
	}
	recipe.Proof = &wire.Proof{Call: withToken(request(http.MethodGet, nil, instances)), Advice: rest.KeyAdvice}
	return recipe, nil
}

func (c cloud) Sweep(ctx context.Context, ref provider.Ref) error {
	ours := func(name string) bool {
		cloudName, _, _ := vm.ParseName(name)
		return cloudName == ref.CloudName
	}
	r := c.in(ref.Place)
	if err := r.purge(ctx, floatingIPs, ours); err != nil {
		return fmt.Errorf("releasing its addresses: %w", err)
	}
	for _, collection := range []string{subnets, vpcs, sshKeys} {
		if err := r.purge(ctx, collection, func(name string) bool { return name == vm.Label(ref) }); err != nil {
			return err
		}
	}
	return nil
}
