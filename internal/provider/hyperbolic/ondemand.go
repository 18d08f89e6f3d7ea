package hyperbolic

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	virtualMachine = "virtual-machine"
	maxPorts       = 20
	// longestLabel is not in the API's spec, but in the notes of the vendor's SDK.
	longestLabel = 40
	// keyHeldFor is how long a key may still count as in use after its rental has left the list.
	keyHeldFor = 3 * time.Minute
)

// onDemand is the current API.
type onDemand struct {
	*rest.API
	rest.SSHKeys
	options *vm.Answers[[]option]
}

func (c onDemand) Facts() vm.Facts {
	f := facts(func(listed string) string {
		if listed == marketplaceRegion {
			return ""
		}
		return listed
	})
	f.Honours = []task.Setting{task.SettingPorts}
	f.LongestCloudName = longestLabel - len(vm.MachineName(provider.Ref{}, 0))
	f.Catalog.CurrentPrice = c.currentPrice
	return f
}

func (c onDemand) Account(ctx context.Context) (vm.Account, error) {
	return c.AccountOfKey(ctx, "/v2/customer/balance")
}

func sshKeys(client *rest.Client) rest.SSHKeys {
	// The fields are those of rest.SSHKey, under this API's names.
	type sshKey struct {
		ID        rest.Text
		Name      string
		PublicKey string
	}
	return rest.SSHKeys{
		Ensured: &vm.Answers[rest.SSHKey]{},
		ListKeys: func(ctx context.Context) (keys []rest.SSHKey, _ error) {
			listed, err := rest.Get[[]sshKey](ctx, client, "/v2/ssh-keys", nil)
			for _, key := range listed {
				keys = append(keys, rest.SSHKey(key))
			}
			return keys, err
		},
		AddKey: func(ctx context.Context, key rest.NewSSHKey) error {
			return client.Create(ctx, "/v2/ssh-keys", map[string]string{"name": key.Name, "publicKey": key.PublicKey})
		},
		RemoveKey: func(ctx context.Context, key rest.SSHKey) error {
			isInUse := func(err error) bool { return rest.Failure(err).Mentions("ssh_public_key_in_use") }
			return vm.Retry(ctx, keyHeldFor, isInUse, func() error {
				return client.Remove(ctx, rest.Post("/v2/ssh-keys/delete", map[string]int{"id": key.ID.Int()}))
			})
		},
	}
}

type rental struct {
	RentalID, Label, Status, Region string
	CreatedAt                       rest.Text
	ExposedPorts                    []int
	SSHEndpoints                    []struct {
		Host, User string
		Port       int
	}
	NetworkInterfaces []struct{ PrivateIP string }
	PortMappings      []struct{ ExternalPort, InternalPort int }
}

func (c onDemand) rentals(ctx context.Context) ([]rental, error) {
	return rest.ShiftingPages(ctx, func(r rental) string { return r.RentalID }, func(page int) ([]rental, bool, error) {
		reply, err := rest.Get[struct {
			Items      []rental
			TotalPages int
		}](ctx, &c.Client, "/v2/on-demand/rentals/active", url.Values{"page": {strconv.Itoa(page)}, "pageSize": {"100"}})
		return reply.Items, page < reply.TotalPages, err
	})
}

func (c onDemand) List(ctx context.Context, _ provider.Place, _ string) ([]vm.Machine, error) {
	rentals, err := c.rentals(ctx)
	states := map[string]vm.State{"Running": vm.Running, "Failed": vm.Failed, "Terminating": vm.Deleting, "Terminated": vm.Gone}
	var machines []vm.Machine
	for _, r := range rentals {
		host := vm.Host{Forwarded: map[int]int{}}
		if len(r.SSHEndpoints) > 0 {
			host.PublicIP, host.Port, host.User = r.SSHEndpoints[0].Host, r.SSHEndpoints[0].Port, r.SSHEndpoints[0].User
		}
		if len(r.NetworkInterfaces) > 0 {
			host.PrivateIP = r.NetworkInterfaces[0].PrivateIP
		}
		for _, mapping := range r.PortMappings {
			host.Forwarded[mapping.InternalPort] = mapping.ExternalPort
		}
		machines = append(machines, vm.Machine{
			ID: r.RentalID, Name: r.Label, State: states[r.Status], Detail: r.Status, Region: r.Region, Created: r.CreatedAt.Time(),
			Hosts: []vm.Host{host},
		})
	}
	return machines, err
}

type newRental struct {
	Type     string `json:"rentalType"`
	GPUType  string `json:"gpuType"`
	GPUCount int    `json:"gpuCount"`
	Region   string `json:"region"`
	Label    string `json:"label"`
	Key      int    `json:"sshPublicKeyId"`
	Ports    []int  `json:"customPorts,omitempty"`
}

func (c onDemand) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	wanted := newRental{
		Type: virtualMachine, GPUType: gpuType(order.Offer.Accelerator.Name), GPUCount: int(order.Offer.Accelerator.Count),
		Region: order.Ref.Region, Ports: eachPort(order.Request.Resources.Ports),
	}
	var err error
	if len(order.Existing) > 0 {
		err = c.checkPorts(ctx, order.Existing[0], wanted.Ports)
	} else {
		err = c.checkOption(ctx, order.Offer, order.Request.Resources)
	}
	if err != nil {
		return nil, err
	}
	key, err := c.EnsureKey(ctx, order)
	return func(ctx context.Context, name string) error {
		wanted.Label, wanted.Key = name, key.ID.Int()
		return c.Create(ctx, "/v2/on-demand/rentals", wanted)
	}, err
}

func gpuType(accelerator string) string {
	name := strings.ToLower(accelerator)
	if strings.HasPrefix(name, "rtx") && strings.Contains(name, "6000") && strings.Contains(name, "pro") {
		return "rtx-6000-pro"
	}
	return name
}

// eachPort leaves out SSH's, which is open in any case.
func eachPort(ranges []task.PortRange) (ports []int) {
	for _, r := range ranges {
		for port := r.First; port <= r.Last; port++ {
			if port != 22 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func (onDemand) CheckOffer(req provider.Request, _ *provider.Offer) error {
	if count := len(eachPort(req.Resources.Ports)); count > maxPorts {
		return fmt.Errorf("cannot honour ports: a machine can have %d, and the task has %d", maxPorts, count)
	}
	return nil
}

// checkPorts refuses ports that a machine was not made with.
func (c onDemand) checkPorts(ctx context.Context, m vm.Machine, ports []int) error {
	rentals, err := c.rentals(ctx)
	for _, r := range rentals {
		for _, port := range ports {
			if r.RentalID == m.ID && !slices.Contains(r.ExposedPorts, port) && m.Hosts[0].Forwarded[port] == 0 {
				return provider.Errorf(provider.TheRequest,
					"cannot open port %d: Hyperbolic opens ports only as it makes a machine; use `aloft port-forward`", port)
			}
		}
	}
	return err
}

func endRental(m vm.Machine) rest.Request {
	return rest.Post("/v2/on-demand/rentals/terminate", map[string]string{"rentalId": m.ID})
}

func (c onDemand) Delete(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	return c.Remove(ctx, endRental(m))
}

func (c onDemand) Recipe(ctx context.Context, _ provider.Ref, m vm.Machine, _ bool) (wire.Recipe, error) {
	return c.RecipeWithKey(ctx, endRental(m), "/v2/ssh-keys")
}

// NoteCall implements vm.NoteStore. The machine renames the cluster's SSH key.
func (c onDemand) NoteCall(ctx context.Context, from vm.NoteWriter, text string) (wire.HTTPCall, error) {
	key, err := c.KeyOf(ctx, from)
	if err != nil {
		return wire.HTTPCall{}, err
	}
	return c.WithKey(ctx, rest.Post("/v2/ssh-keys/update", struct {
		ID   int    `json:"id"`
		Name string `json:"name"`
	}{key.ID.Int(), rest.NoteName(from.Ref, text)}))
}

func (c onDemand) Sweep(ctx context.Context, ref provider.Ref) error { return c.SweepKey(ctx, ref) }
