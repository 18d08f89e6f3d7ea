package ibm

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

// The sizes of a boot volume. Above maxGeneralGB, it needs the profile sdp.
const minDiskGB, maxGeneralGB, maxDiskGB = 100, 250, 32000

func (c *cloud) CheckOffer(req provider.Request, offer *provider.Offer) error {
	switch {
	case c.env.Config.Cloud(name).UseInternalIPs:
		return errors.New("cannot honour ibm.use_internal_ips: each cluster has a VPC of its own, to which nothing else is connected")
	case req.Resources.DiskGB > maxDiskGB:
		return fmt.Errorf("cannot honour disk_size: a boot volume holds at most %d GB", maxDiskGB)
	case offer.Accelerator.Count > 0 && !hasDriver(offer.Accelerator.Name):
		vm.NoteNoDriver(offer)
	}
	return nil
}

// owned is the part that every new object has. With no group, it goes in the account's default one.
type owned struct {
	Name  string `json:"name"`
	Group link   `json:"resource_group,omitzero"`
}

type newSubnet struct {
	owned
	VPC       link `json:"vpc"`
	Zone      link `json:"zone"`
	Addresses int  `json:"total_ipv4_address_count"`
}

type newKey struct {
	owned
	PublicKey string `json:"public_key"`
	Type      string `json:"type"`
}

type newAddress struct {
	owned
	Zone link `json:"zone"`
}

type newInstance struct {
	owned
	Profile   link   `json:"profile"`
	Zone      link   `json:"zone"`
	VPC       link   `json:"vpc"`
	Image     link   `json:"image"`
	Keys      []link `json:"keys"`
	UserData  string `json:"user_data"`
	Interface struct {
		Subnet link `json:"subnet"`
	} `json:"primary_network_interface"`
	Boot struct {
		Deleted bool `json:"delete_volume_on_instance_delete"`
		Volume  struct {
			Capacity int  `json:"capacity"`
			Profile  link `json:"profile"`
		} `json:"volume"`
	} `json:"boot_volume_attachment"`
}

func (c *cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	r, zone := c.in(order.Ref.Place), link{Name: order.Ref.Zone}
	shared := owned{Name: vm.Label(order.Ref), Group: link{ID: order.Ref.Scope}}
	var image string
	var vpc, subnet object
	var key rest.SSHKey
	var steps errgroup.Group
	steps.Go(func() (err error) {
		image, err = c.image(ctx, order)
		return err
	})
	steps.Go(func() (err error) {
		key, err = c.keys.Make(order.Ref, order.Ref.Region, "", func() (rest.SSHKey, error) { return r.keys(shared).EnsureKey(ctx, order) })
		return err
	})
	steps.Go(func() (err error) {
		if vpc, err = c.network(ctx, order, shared); err == nil {
			inZone := owned{shared.Name + "-" + zone.Name, shared.Group}
			subnet, err = r.ensureAvailable(ctx, subnets, inZone.Name, newSubnet{inZone, link{ID: vpc.ID}, zone, 1024})
		}
		return err
	})
	if err := steps.Wait(); err != nil {
		return nil, err
	}

	template := newInstance{
		owned: shared, Profile: link{Name: order.Offer.InstanceType}, Zone: zone, VPC: link{ID: vpc.ID}, Image: link{ID: image},
		Keys: []link{{ID: string(key.ID)}}, UserData: order.CloudInit(),
	}
	template.Interface.Subnet.ID, template.Boot.Deleted = subnet.ID, true
	template.Boot.Volume.Capacity, template.Boot.Volume.Profile.Name = min(max(order.DiskGB, minDiskGB), maxGeneralGB), "general-purpose"
	if asked := order.Request.Resources.DiskGB; asked > maxGeneralGB {
		template.Boot.Volume.Capacity, template.Boot.Volume.Profile.Name = asked, "sdp"
	}
	return func(ctx context.Context, name string) error {
		wanted := template
		wanted.Name = name
		return r.create(ctx, wanted)
	}, nil
}

// create reserves the address first, as its quota is small and a machine without one is of no use.
func (r *region) create(ctx context.Context, wanted newInstance) error {
	address, err := r.ensureAddress(ctx, newAddress{wanted.owned, wanted.Zone})
	if err != nil {
		return err
	}
	server, err := r.ensure(ctx, instances, wanted.Name, wanted)
	if err != nil {
		return err
	}
	err = vm.Retry(ctx, settleTimeout, passing, func() error {
		return r.Send(ctx, request(http.MethodPut, nil, instances, server.ID, "network_interfaces", server.Interface.ID, floatingIPs, address.ID))
	})
	if err != nil { // The machine will be listed, so nothing would try this again.
		return provider.WithDefaultScope(provider.ThisOffer, fmt.Errorf("giving %s its address: %w", wanted.Name, err))
	}
	return nil
}

// ensureAddress replaces one that failover has left in another zone.
func (r *region) ensureAddress(ctx context.Context, wanted newAddress) (object, error) {
	address, err := r.ensure(ctx, floatingIPs, wanted.Name, wanted)
	if err != nil || address.Zone.Name == wanted.Zone.Name {
		return address, err
	} else if address.Target.ID != "" {
		return address, provider.Errorf(provider.ThisRegion, "the address %s is in use in %s", wanted.Name, address.Zone.Name)
	}
	if err := r.purge(ctx, floatingIPs, func(o object) bool { return o.ID == address.ID }); err != nil {
		return address, err
	}
	return r.ensure(ctx, floatingIPs, wanted.Name, wanted)
}

func (r *region) keys(shared owned) rest.SSHKeys {
	return rest.SSHKeys{
		ListKeys: func(ctx context.Context) (keys []rest.SSHKey, _ error) {
			listed, err := r.list(ctx, sshKeys, nil)
			for _, key := range listed {
				keys = append(keys, rest.SSHKey{ID: rest.Text(key.ID), Name: key.Name, PublicKey: key.PublicKey})
			}
			return keys, err
		},
		AddKey: func(ctx context.Context, key rest.NewSSHKey) error {
			return r.Send(ctx, request(http.MethodPost, newKey{shared, key.PublicKey, "ed25519"}, sshKeys))
		},
		RemoveKey: func(ctx context.Context, key rest.SSHKey) error {
			return r.Remove(ctx, request(http.MethodDelete, nil, sshKeys, string(key.ID)))
		},
	}
}

// network returns the cluster's VPC, with its ports open.
func (c *cloud) network(ctx context.Context, order vm.Order, shared owned) (object, error) {
	r, ports := c.in(order.Ref.Place), append([]task.PortRange{{First: 22, Last: 22}}, order.Request.Resources.Ports...)
	return c.networks.Make(order.Ref, order.Ref.Region, fmt.Sprint(ports), func() (object, error) {
		vpc, err := r.ensureAvailable(ctx, vpcs, shared.Name, shared)
		if err != nil {
			return vpc, err
		}
		return vpc, r.openPorts(ctx, vpc.SecurityGroup.ID, ports)
	})
}

type rule struct {
	Direction string `json:"direction"`
	Protocol  string `json:"protocol"`
	First     int    `json:"port_min"`
	Last      int    `json:"port_max"`
}

// openPorts adds to a VPC's default group, which already lets its members reach each other and the internet.
func (r *region) openPorts(ctx context.Context, group string, ports []task.PortRange) error {
	have, err := rest.Do[struct{ Rules []rule }](ctx, &r.Client, request(http.MethodGet, nil, "security_groups", group, "rules"))
	for _, p := range ports {
		if wanted := (rule{"inbound", "tcp", p.First, p.Last}); err == nil && !slices.Contains(have.Rules, wanted) {
			err = r.Send(ctx, request(http.MethodPost, wanted, "security_groups", group, "rules"))
		}
	}
	if err != nil {
		return fmt.Errorf("opening ports: %w", err)
	}
	return nil
}
