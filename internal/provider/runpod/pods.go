package runpod

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/containernode"
	"github.com/aloft-run/aloft/internal/provider/rest"
	"github.com/aloft-run/aloft/internal/provider/vm"
	"github.com/aloft-run/aloft/internal/wire"
)

type pod struct {
	ID, Name, Status, DataCenterID string
	Env                            map[string]rest.Text
	Cost                           float64
	CreatedAt, StartedAt           rest.Text
	Mounts                         mounts
	Runtime                        struct {
		Ports []struct {
			Private, Public int
			Type, IP        string
		}
	}
}

func (c *cloud) pods(ctx context.Context) ([]pod, error) {
	return rest.Pages(func(int) ([]pod, bool, error) {
		reply, err := rest.Get[struct{ Pods []pod }](ctx, &c.Client, "/pods", nil)
		return reply.Pods, false, err
	})
}

func (p pod) machine() vm.Machine {
	public, ip := map[int]int{}, ""
	for _, port := range p.Runtime.Ports {
		if port.Type == "tcp" && port.IP != "" {
			public[port.Private], ip = port.Public, port.IP
		}
	}
	// A pod that has been stopped has lost its disk, and so has one that has been started again.
	states := map[string]vm.State{"RUNNING": vm.Running, "EXITED": vm.Dead, "ERROR": vm.Dead, "TERMINATED": vm.Gone}
	return vm.Machine{
		ID: p.ID, Name: p.Name, State: states[p.Status], Detail: strings.ToLower(p.Status), Disk: string(p.StartedAt),
		Launch: string(p.Env[vm.LaunchVariable]), Zone: p.DataCenterID, Created: p.CreatedAt.Time(),
	}.WithPorts(ip, public)
}

func (c *cloud) List(ctx context.Context, _ provider.Place, prefix string) ([]vm.Machine, error) {
	pods, err := c.pods(ctx)
	var machines []vm.Machine
	for _, p := range pods {
		if !strings.HasPrefix(p.Name, prefix) {
			continue
		}
		m := p.machine()
		if _, isOwn := c.made.Load(m.ID); isOwn && m.State == vm.Dead {
			log, _ := c.StartLog(ctx, m) // without one, the state is all that is known
			m.Fault = containernode.FaultIn(log)
		} else if spec, isUnchecked := c.unanswered.Load(p.Name); isUnchecked {
			m.Fault = p.checkAgainst(spec.(provider.Spec))
		}
		machines = append(machines, m)
	}
	return machines, err
}

type newPod struct {
	Name        string            `json:"name"`
	Image       string            `json:"image"`
	Args        string            `json:"args"`
	DiskGB      int               `json:"disk"`
	Env         map[string]string `json:"env"`
	Ports       []string          `json:"ports"`
	Cloud       string            `json:"cloud"`
	DataCenters []string          `json:"dataCenterIds"`
	Registry    string            `json:"registry,omitempty"`
	Mounts      mounts            `json:"mounts,omitzero"`
	GPU         gpus              `json:"gpu,omitzero"`
	CPU         vCPUs             `json:"cpu,omitzero"`
}

type gpus struct {
	ID      string `json:"id"`
	Count   int    `json:"count"`
	MinCUDA string `json:"minCudaVersion,omitempty"`
}

type vCPUs struct {
	Flavour string `json:"id"`
	Count   int    `json:"vcpuCount"`
}

const (
	// defaultImage is SkyPilot's too, so tasks find the same programs.
	defaultImage = "runpod/base:1.0.2-ubuntu2204"
	// clusterVariable tells a listing of volumes which cluster a pod is.
	clusterVariable = "ALOFT_POD_CLUSTER"
)

func (c *cloud) Prepare(ctx context.Context, order vm.Order) (vm.Create, error) {
	container, err := vm.ContainerOf(ctx, c.env, order)
	if err != nil {
		return nil, err
	}
	// In this form the start command replaces the image's entrypoint too.
	_, command := rest.Request{Body: map[string][]string{"entrypoint": {containernode.Shell, "-c"}, "cmd": {container.Script}}}.Payload()
	size := sizeOf(order.Offer.InstanceType)
	wanted := newPod{
		Image: cmp.Or(container.Image, defaultImage), Args: string(command), DiskGB: size.diskGB(order.Request),
		Env: map[string]string{clusterVariable: order.Ref.Name}, Cloud: "SECURE", DataCenters: []string{order.Ref.Zone},
	}
	if order.Ref.Launch != "" {
		wanted.Env[vm.LaunchVariable] = order.Ref.Launch
	}
	if size.isGPU {
		wanted.GPU = gpus{size.id, size.count, containernode.CUDAOf(wanted.Image)}
	} else {
		wanted.CPU = vCPUs{size.id, size.count}
	}
	for _, port := range container.Ports {
		wanted.Ports = append(wanted.Ports, fmt.Sprint(port, "/tcp"))
	}
	if wanted.Mounts, err = c.mountsOf(ctx, order.Request.Volumes); err != nil {
		return nil, err
	}
	if wanted.Registry, err = c.ensureRegistry(ctx, order, container.Login); err != nil {
		return nil, err
	}
	return func(ctx context.Context, name string) error {
		wanted.Name = name
		return c.create(ctx, order, wanted)
	}, nil
}

// create keeps only a pod that is what the plan said, as a request can name no price and only prefers its data centre.
func (c *cloud) create(ctx context.Context, order vm.Order, wanted newPod) error {
	c.unanswered.Delete(wanted.Name)
	made, err := rest.Do[pod](ctx, &c.Client, rest.Request{Method: http.MethodPost, Path: "/pods", Body: wanted, Once: true})
	switch {
	case rest.StatusOf(err) == http.StatusForbidden: // this also means that the account may not use such GPUs
		return provider.Errorf(provider.ThisOffer, "%w; either the API key may not write, or the account may not rent these", rest.Failure(err))
	case rest.StatusOf(err) == http.StatusUnprocessableEntity:
		return &provider.Error{Scope: provider.ThisProvider, Err: rest.Failure(err)}
	case err != nil:
		c.unanswered.Store(wanted.Name, order.Spec)
		return err
	}
	if unwanted := made.checkAgainst(order.Spec); unwanted != nil {
		return cmp.Or(vm.Discard(ctx, c, order.Ref, made.machine()), unwanted)
	}
	c.made.Store(made.ID, true)
	return nil
}

// checkAgainst returns why a new pod is not the one that was planned.
func (p pod) checkAgainst(spec provider.Spec) error {
	const rounding = 0.01
	switch planned := spec.Offer.HourlyCost; {
	case planned > 0 && p.Cost > planned+rounding:
		return provider.Errorf(provider.ThisOffer, "the pod costs $%.2f an hour, and the plan said $%.2f", p.Cost, planned)
	case p.DataCenterID != "" && !strings.EqualFold(p.DataCenterID, spec.Ref.Zone):
		return provider.Errorf(provider.ThisOffer, "there is no capacity there, so RunPod put the pod in %s", p.DataCenterID)
	}
	return nil
}

func deletion(m vm.Machine) rest.Request { return rest.Delete(rest.Path("pods", m.ID)) }

func (c *cloud) Delete(ctx context.Context, _ provider.Ref, m vm.Machine) error {
	return c.Remove(ctx, deletion(m))
}

// Recipe implements vm.AutostopPreparer, with the key that RunPod gives each pod.
func (c *cloud) Recipe(_ context.Context, _ provider.Ref, m vm.Machine, _ bool) (wire.Recipe, error) {
	remove, read := c.Describe(deletion(m)), c.Describe(rest.Request{Method: http.MethodGet, Path: rest.Path("pods", m.ID)})
	remove.TokenVar, read.TokenVar = keyVar, keyVar
	const advice = "aloft never gives a pod your account's key, so remove autostop and run `aloft down` yourself"
	return wire.Recipe{Calls: []wire.HTTPCall{remove}, Proof: &wire.Proof{Call: read, Advice: advice}}, nil
}
