package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/task"
)

// tpuNode is a TPU VM, or a slice of several, as it is both sent and listed.
type tpuNode struct {
	AcceleratorType string            `json:"acceleratorType"`
	RuntimeVersion  string            `json:"runtimeVersion"`
	Labels          map[string]string `json:"labels"`
	Metadata        map[string]string `json:"metadata"`
	Tags            []string          `json:"tags"`
	Network         struct {
		Network     string `json:"network"`
		Subnetwork  string `json:"subnetwork"`
		ExternalIPs bool   `json:"enableExternalIps"`
	} `json:"networkConfig"`
	Scheduling struct {
		Spot bool `json:"spot"`
	} `json:"schedulingConfig,omitzero"`
	Account struct {
		Email  string   `json:"email,omitempty"`
		Scopes []string `json:"scope"`
	} `json:"serviceAccount"`

	Name      string    `json:"name,omitempty"`
	ID        string    `json:"id,omitempty"`
	State     string    `json:"state,omitempty"`
	Created   time.Time `json:"createTime,omitzero"`
	Endpoints []struct {
		IP     string `json:"ipAddress"`
		Access struct {
			IP string `json:"externalIp"`
		} `json:"accessConfig"`
	} `json:"networkEndpoints,omitempty"`
}

// parseTPU splits a name such as tpu-v5p-32.
func parseTPU(name string) (generation string, size int) {
	generation, count, _ := strings.Cut(strings.TrimPrefix(strings.ToLower(name), "tpu-"), "-")
	size, _ = strconv.Atoi(count) // the price list has only numbers there
	return generation, size
}

// tpuHosts goes by cores, or for the lite generations by chips, of which the hosts of a slice have four.
func tpuHosts(name string) int {
	switch generation, size := parseTPU(name); {
	case size <= 8:
		return 1
	case generation == "v5litepod" || generation == "v6e":
		return size / 4
	default:
		return size / 8
	}
}

func admitTPU(req provider.Request, offer *provider.Offer) error {
	want, hosts := req.Resources, tpuHosts(offer.Accelerator.Name)
	switch args := want.AcceleratorArgs; {
	case args.TPUVM != nil && !*args.TPUVM || args.TPUName != "":
		return errors.New("cannot honour tpu_vm: false or tpu_name, as Google has retired TPU nodes; remove them to get a TPU VM")
	case len(want.Image.Machine) > 0:
		return errors.New("cannot honour image_id on a TPU; choose its software with accelerator_args.runtime_version")
	case want.DiskTier != "" && want.DiskTier != "best":
		return fmt.Errorf("cannot honour %s on a TPU, whose disk is fixed", task.SettingDiskTier)
	case hosts > 1 && req.NumNodes > 1:
		return fmt.Errorf("cannot honour num_nodes: %d, as one %s has %d hosts, each of which is a node",
			req.NumNodes, offer.Accelerator.Name, hosts)
	case want.MaxHourlyCost > 0 && offer.HourlyCost > want.MaxHourlyCost:
		return fmt.Errorf("it costs $%.2f an hour, and max_hourly_cost is %s", offer.HourlyCost, task.FormatNumber(want.MaxHourlyCost))
	}
	offer.Scope = withinTPU
	if hosts > 1 {
		offer.Hosts, offer.HourlyCost = hosts, offer.HourlyCost/float64(hosts)
	}
	if want.AcceleratorArgs.QueuedResource {
		offer.Scope = withinQueue
		offer.Notes = append(offer.Notes, fmt.Sprintf("The request waits in each zone's queue for up to %.0f minutes.", queueFor.Minutes()))
	}
	if want.DiskGB > 0 {
		offer.Notes = append(offer.Notes, "disk_size has no effect on a TPU, whose disk has 100 GB.")
	}
	return nil
}

func locationOf(place provider.Place) string {
	return rest.Path("projects", projectOf(place), "locations", cmp.Or(place.Zone, "-"))
}

func (c *cloud) tpuCreator(order vm.Order, subnet subnetwork) vm.Create {
	generation, size := parseTPU(order.Offer.Accelerator.Name)
	usual := map[string]string{"v6e": "v2-alpha-tpuv6e", "v5p": "v2-alpha-tpuv5", "v5litepod": "v2-alpha-tpuv5-lite"}[generation]
	node := tpuNode{
		AcceleratorType: fmt.Sprintf("%s-%d", generation, size),
		RuntimeVersion:  cmp.Or(order.Request.Resources.AcceleratorArgs.RuntimeVersion, usual, "tpu-ubuntu2204-base"),
		Labels:          order.Labels, Metadata: metadataOf(order), Tags: []string{vm.Label(order.Ref)},
	}
	delete(node.Metadata, "user-data") // the runtime has its own
	node.Network.Network, node.Network.Subnetwork = relative(subnet.Network), relative(subnet.Link)
	node.Network.ExternalIPs = c.hasPublicIP(order)
	node.Account.Scopes = []string{loggingScope} // none would mean all
	if c.tpuMayUseAccount(order.Settings, order.Ref.Name) {
		node.Account.Scopes = []string{fullScope}
	}
	if isQueued(order.Ref.Place) {
		return c.enqueuer(order, node)
	}
	node.Scheduling.Spot = order.Offer.Spot
	return func(ctx context.Context, name string) error {
		return c.changeTPU(ctx, rest.Request{
			Method: http.MethodPost, Path: locationOf(order.Ref.Place) + "/nodes", Query: url.Values{"nodeId": {name}}, Body: node,
		})
	}
}

// changeTPU is change for the TPU API, whose operations have another form.
func (c *cloud) changeTPU(ctx context.Context, req rest.Request) error {
	type tpuOperation struct {
		Name  string
		Done  bool
		Error *struct{ Message string }
	}
	op, err := rest.Do[tpuOperation](ctx, c.tpu, req)
	if rest.StatusOf(err) == http.StatusConflict {
		return nil
	} else if err != nil {
		return classify(err)
	}
	for !op.Done {
		if op, err = rest.Get[tpuOperation](ctx, c.tpu, "/"+op.Name, nil); err == nil && !op.Done {
			err = wake.After(ctx, 3*time.Second)
		}
		if err != nil {
			return fmt.Errorf("following the request: %v", err) //nolint:errorlint // it is no refusal of the change
		}
	}
	if op.Error != nil {
		return refusal(errors.New(op.Error.Message))
	}
	return nil
}

// tpuListing is a page of either of the TPU API's collections.
type tpuListing struct {
	Nodes           []tpuNode
	QueuedResources []queuedResource
	Next            string `json:"nextPageToken"`
	Unreachable     []string
}

func tpuPages[T any](ctx context.Context, c *cloud, path string, itemsOf func(tpuListing) []T) ([]T, error) {
	query := url.Values{}
	all, err := rest.Pages(func(int) ([]T, bool, error) {
		page, err := rest.Get[tpuListing](ctx, c.tpu, path, query)
		if err == nil && len(page.Unreachable) > 0 {
			err = fmt.Errorf("the TPUs of %s could not be listed", strings.Join(page.Unreachable, ", "))
		}
		query.Set("pageToken", page.Next)
		return append([]T{}, itemsOf(page)...), page.Next != "", err // Google leaves an empty list out
	})
	return all, classify(err)
}

func (c *cloud) listTPUs(ctx context.Context, place provider.Place) ([]vm.Machine, error) {
	nodes, err := tpuPages(ctx, c, locationOf(place)+"/nodes", func(page tpuListing) []tpuNode { return page.Nodes })
	if err != nil {
		return nil, err
	}
	var requests []queuedResource
	if isQueued(place) || place.Zone == "" {
		requests, err = tpuPages(ctx, c, locationOf(place)+"/queuedResources", func(page tpuListing) []queuedResource {
			return page.QueuedResources
		})
	}
	var machines []vm.Machine
	for i := range requests {
		var own *tpuNode
		if at := slices.IndexFunc(nodes, func(n tpuNode) bool { return n.Name == requests[i].nodeName() }); at >= 0 {
			own, nodes = new(nodes[at]), slices.Delete(nodes, at, at+1)
		}
		machines = append(machines, requests[i].describe(own))
	}
	for i := range nodes {
		machines = append(machines, nodes[i].describe())
	}
	return machines, err
}

func (n *tpuNode) describe() vm.Machine {
	location, _, _ := strings.Cut(n.Name, "/nodes/")
	m := vm.Machine{
		ID: cmp.Or(n.ID, n.Name), Name: last(n.Name), Detail: strings.ToLower(n.State), Created: n.Created,
		Hosts: make([]vm.Host, tpuHosts(n.AcceleratorType)),
		Zone:  last(location), Region: regionOf(last(location)), Within: withinTPU, InstanceType: tpuVM, Spot: n.Scheduling.Spot,
		Launch: n.Labels[vm.LaunchLabel],
		State: map[string]vm.State{
			"READY": vm.Running, "STOPPING": vm.Stopping, "STOPPED": vm.Stopped, "PREEMPTED": vm.Dead, "TERMINATED": vm.Dead,
			"DELETING": vm.Deleting,
		}[n.State],
	}
	if len(n.Account.Scopes) == 0 || strings.HasSuffix(n.Account.Scopes[0], "/cloud-platform") {
		m.Principal = cmp.Or(n.Account.Email, "default")
	}
	for i, endpoint := range n.Endpoints[:min(len(n.Endpoints), len(m.Hosts))] {
		m.Hosts[i] = vm.Host{PrivateIP: endpoint.IP, PublicIP: endpoint.Access.IP}
	}
	return m
}
