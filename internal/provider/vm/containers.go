package vm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/containernode"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// LaunchVariable is the variable in which a container keeps its Machine.Launch, as it has no labels.
	LaunchVariable = "ALOFT_LAUNCH"
	// maxPorts leaves one of a container's 64 for the agent.
	maxPorts = 63
)

// ContainerCloud is a cloud whose machines are containers. Each has only a share of a public address, and reaches no other.
type ContainerCloud interface {
	// StartLog returns the end of what a container has printed, and of what the cloud has said about starting it.
	StartLog(ctx context.Context, m Machine) (string, error)
}

// Container is what a ContainerCloud must make.
type Container struct {
	// Image is empty if the task names none.
	Image string
	Login *wire.RegistryAuth
	// Script is run with `containernode.Shell -c`, in the place of the image's entrypoint and command.
	Script string
	// Ports must each be given a public TCP port.
	Ports []int
}

// ContainerOf describes the container of an order.
func ContainerOf(ctx context.Context, env provider.Env, order Order) (c Container, err error) {
	c.Image, c.Login = sshnode.Image(order.Spec)
	c.Ports = append([]int{wire.DoorPort}, EachPort(order.Request.Resources.Ports)...)
	c.Script, err = containernode.StartScript(ctx, env.Agents, order.PublicKey)
	return c, err
}

// WithPorts gives a container the public ports that lead to its own. Until the agent's has one, it does not count as running.
func (m Machine) WithPorts(publicIP string, public map[int]int) Machine {
	// A job that listens for its own processes could not do so at the public address.
	host := Host{PrivateIP: "127.0.0.1"}
	if public[wire.DoorPort] > 0 {
		host.PublicIP, host.Port, host.Forwarded = publicIP, public[wire.DoorPort], public
	} else if m.State == Running {
		m.State, m.Detail = Pending, "starting, and has no public port yet"
	}
	m.Hosts = []Host{host}
	return m
}

// checkContainer returns why a request cannot run in a rented container.
func checkContainer(req provider.Request) error {
	count := 0
	for _, ports := range req.Resources.Ports {
		if ports.First <= wire.DoorPort && wire.DoorPort <= ports.Last {
			return fmt.Errorf("cannot honour ports: aloft reaches the container on %d; use another", wire.DoorPort)
		}
		count += ports.Last - ports.First + 1
	}
	switch {
	case count > maxPorts:
		return fmt.Errorf("cannot honour ports: a container can have %d, and the task asks for %d", maxPorts, count)
	case req.FUSE:
		return errors.New("cannot honour a bucket's mode MOUNT or MOUNT_CACHED, as its containers have no FUSE; use `mode: COPY`")
	}
	return nil
}

// EachPort lists the ports of some ranges.
func EachPort(ranges []task.PortRange) (all []int) {
	for _, ports := range ranges {
		for port := ports.First; port <= ports.Last; port++ {
			all = append(all, port)
		}
	}
	return all
}

func (p *Provider) rentsContainers() bool {
	_, does := p.cloud.(ContainerCloud)
	return does
}

func (p *Provider) container(ref provider.Ref, n provider.Node) containernode.Node {
	return containernode.Node{Shell: p.shell(ref, n), Installer: p.installer}
}

// watchStart returns a context that ends once the log of a new container shows that its image cannot start.
// A cloud would go on trying, and billing.
func (p *Provider) watchStart(ctx context.Context, spec provider.Spec) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	cloud, rentsContainers := p.cloud.(ContainerCloud)
	pace := retry.Policy{Pause: 10 * time.Second, Growth: 2, MaxPause: time.Minute}
	go func() {
		for look := 1; rentsContainers && len(spec.Known) == 0 && wake.After(ctx, pace.Delay(look)) == nil; look++ {
			machines, _ := p.list(ctx, spec.Ref) // the launch has its own lists, and reports their failures
			if head, exists := headOf(machines); exists {
				log, _ := cloud.StartLog(ctx, head) // without one, the launch ends at its time limit
				if fault := containernode.FaultIn(log); fault != nil {
					cancel(fault)
				}
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// supplyAgent gives a container its agent, which is then its SSH server.
func (p *Provider) supplyAgent(ctx context.Context, ref provider.Ref, n provider.Node) error {
	patience := sshnode.ConnectTimeout(p.env)
	dialling, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := p.transport(dialling, ref, n.Login, nil)
	if err != nil {
		return err
	}
	return containernode.Supply(ctx, conn, p.env.Agents, patience)
}

// claimContainer makes a node of a container that has let the key in.
func (p *Provider) claimContainer(ctx context.Context, spec provider.Spec, n *provider.Node, order wire.NodeOrder) error {
	if err := p.checkPorts(ctx, spec); err != nil {
		return err
	}
	n.Devices = numbered(order.GPUCount)
	return p.container(spec.Ref, *n).KeepTags(ctx, order.Tags)
}

func (p *Provider) tagsOfContainer(ctx context.Context, ref provider.Ref, n provider.Node) (kept tags, _ wire.HostedNode, _ error) {
	text, err := p.container(ref, n).Tags(ctx)
	if err == nil {
		err = json.Unmarshal(text, &kept)
	}
	return kept, wire.HostedNode{GPUs: numbered(kept.GPUs)}, err
}

// numbered names a container's GPUs, which it counts from 0.
func numbered(count int) (devices []string) {
	for device := range count {
		devices = append(devices, strconv.Itoa(device))
	}
	return devices
}

// checkPorts refuses a port that a container was made without.
func (p *Provider) checkPorts(ctx context.Context, spec provider.Spec) error {
	ports := EachPort(spec.Request.Resources.Ports)
	if len(ports) == 0 {
		return nil
	}
	machines, err := p.list(ctx, spec.Ref)
	head, exists := headOf(machines)
	if err != nil || !exists {
		return err
	}
	for _, port := range ports {
		if head.Hosts[0].Forwarded[port] == 0 {
			return provider.Errorf(provider.TheRequest, "cannot honour ports: the container has no public port for %d, and gets ports only as "+
				"it is made; use `aloft port-forward`, or run `aloft down %s` and launch again", port, spec.Ref.Name)
		}
	}
	return nil
}
