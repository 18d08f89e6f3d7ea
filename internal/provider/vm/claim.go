package vm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/sshnode"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// sshTimeout is how long a running machine has to let the key in.
	sshTimeout = 10 * time.Minute
	// portTimeout is the same for a container, which has nothing to boot.
	portTimeout = 3 * time.Minute
	// loginEvery is short, as each tenth of a second here is one that the user waits.
	loginEvery = 250 * time.Millisecond
	// maxClaims bounds the machines that are set up at once.
	maxClaims = 4 * maxParallel
)

// tags is what a node keeps of its cluster, as labels have no room for it.
type tags struct {
	Ref    provider.Ref     `json:"ref"`
	Record []byte           `json:"record"`
	Ports  []task.PortRange `json:"ports,omitempty"`
	// GPUs is their number.
	GPUs int `json:"gpus,omitempty"`
}

// claimAll makes a node on each machine, and completes the nodes with their host keys and devices.
func (p *Provider) claimAll(ctx context.Context, machines Order, nodes []provider.Node, firewall *wire.Firewall, events event.Sink) error {
	spec, extra := machines.Spec, p.extraSetup(machines)
	order, err := sshnode.Order(spec, p.env.Config)
	if err != nil {
		return err
	} else if order.Image != "" { // the user's options come last, and so win
		order.RunOptions = slices.Concat(extra.RunOptions, order.RunOptions)
	}
	order.Whole, order.GPUCount, order.Firewall = true, int(math.Ceil(spec.Offer.Accelerator.Count)), firewall
	order.Tags, _ = json.Marshal(tags{spec.Ref, spec.Record, spec.Request.Resources.Ports, order.GPUCount}) // plain structs always encode

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go p.watchForLoss(ctx, spec.Ref, len(nodes), cancel)
	registryLogin := sync.OnceValue(func() *wire.RegistryAuth { return p.ownRegistryLogin(ctx, spec.Ref.Name, order, events) })
	claims, claiming := errgroup.WithContext(ctx)
	claims.SetLimit(maxClaims)
	for i := range nodes {
		n, own := &nodes[i], order
		if known := slices.IndexFunc(spec.Known, func(old provider.Node) bool { return old.Instance == n.Instance }); known >= 0 {
			n.Login.Key = spec.Known[known].Login.Key
		} else { // a machine on which a task has run is not trusted with the user's token
			own.Login = registryLogin()
		}
		claims.Go(func() error {
			err := p.claim(claiming, machines, n, own, events)
			if failure, ok := errors.AsType[*wire.HostFailure](err); ok && !failure.Declined {
				return fmt.Errorf("%s: %w", wire.NodeName(n.Index), err) // another machine would be billed and fail alike
			} else if err != nil {
				return provider.WithDefaultScope(provider.ThisOffer, fmt.Errorf("%s: %w", wire.NodeName(n.Index), err))
			}
			return nil
		})
	}
	err = claims.Wait()
	return cmp.Or(context.Cause(ctx), err)
}

// watchForLoss ends the wait for machines of which one has been taken away.
func (p *Provider) watchForLoss(ctx context.Context, ref provider.Ref, count int, cancel context.CancelCauseFunc) {
	for wake.After(ctx, 15*time.Second) == nil {
		inventory, err := p.Inspect(ctx, ref)
		if err == nil && (len(inventory.Nodes) < count || slices.ContainsFunc(inventory.Nodes, func(n provider.Node) bool {
			return n.Stopped || n.Dead
		})) {
			cancel(provider.Errorf(provider.ThisOffer, "a machine was lost as it booted %s", strings.Join(inventory.Causes, "; ")))
		}
	}
}

func (p *Provider) claim(ctx context.Context, machines Order, n *provider.Node, order wire.NodeOrder, events event.Sink) error {
	if err := p.awaitLogin(ctx, machines.Ref, n, events); err != nil {
		return err
	} else if p.rentsContainers() {
		return p.claimContainer(ctx, machines.Spec, n, order)
	}
	if err := p.setUp(ctx, machines, *n, events); err != nil {
		return err
	}
	order.Index, order.Instance = n.Index, n.Instance
	if order.Image != "" {
		events.Progressf("pulling %s", order.Image)
	}
	hosted, err := p.host(machines.Ref, *n).Claim(ctx, order)
	n.Devices = sshnode.Node(n.ID, hosted).Devices
	return err
}

// awaitLogin waits until a node lets the key in, and notes its host key.
func (p *Provider) awaitLogin(ctx context.Context, ref provider.Ref, n *provider.Node, events event.Sink) error {
	var pace pacer
	for start := time.Now(); ; {
		conn, err := p.firstLogin(ctx, ref, *n)
		switch {
		case err == nil:
			n.Login.Key = conn.hostKey
			conn.release()
			return nil
		case errors.Is(err, errHostKey):
			return &provider.Error{Scope: provider.TheRequest, Err: err}
		case isRefusal(err):
			return err
		case p.rentsContainers() && time.Since(start) > portTimeout:
			return provider.Errorf(provider.ThisOffer, "it ran, but its public port did not work for %s: %w; "+
				"either its host is at fault, or your network blocks high ports, for which there is ssh_proxy_command", portTimeout, err)
		case time.Since(start) > sshTimeout:
			// The cause is nearly always the network between here and there, which no other zone would mend.
			return provider.Errorf(provider.ThisProvider,
				"it ran, but could not be logged in to for %s: %w; check firewalls, use_internal_ips and ssh_proxy_command", sshTimeout, err)
		case time.Since(start) > time.Minute:
			events.Progressf("waiting for SSH: %v", err)
		default:
			events.Progressf("waiting for SSH")
		}
		if err := pace.wait(ctx, loginEvery); err != nil {
			return err
		}
	}
}

// firstLogin is login, for a machine that may be a container which still waits for its agent.
func (p *Provider) firstLogin(ctx context.Context, ref provider.Ref, n provider.Node) (*login, error) {
	if p.rentsContainers() {
		if err := p.supplyAgent(ctx, ref, n); err != nil {
			return nil, err
		}
	}
	return p.login(ctx, ref, n)
}

func (p *Provider) host(ref provider.Ref, n provider.Node) *sshnode.Host {
	return sshnode.Over(p.shell(ref, n), p.installer).Among(ref.Region+"/"+ref.CloudName, n.IP)
}

// StartAgent implements provider.Provider.
func (p *Provider) StartAgent(ctx context.Context, ref provider.Ref, node provider.Node, boot wire.Boot) (wire.Booted, error) {
	// Until it is armed, all that a machine can do is to power off.
	if timer := boot.FirstTimer; timer != nil && p.facts().StopsAtPowerOff {
		recipes := slices.Repeat([]wire.Recipe{{PowerOff: true}}, node.Index+1)
		boot.FirstTimer = &wire.Autodown{Idle: timer.Idle, WaitFor: timer.WaitFor, Stop: true, Recipes: recipes}
	} else {
		boot.FirstTimer = nil
	}
	if p.rentsContainers() {
		return p.container(ref, node).StartAgent(ctx, boot)
	}
	booted, err := p.host(ref, node).StartAgent(ctx, ref.CloudName, boot)
	if err != nil {
		return booted, fmt.Errorf("starting the agent: %w", err)
	}
	return booted, nil
}

// Dial implements provider.Provider.
func (p *Provider) Dial(ctx context.Context, ref provider.Ref, node provider.Node) (net.Conn, error) {
	conn, err := p.login(ctx, ref, node) // here ctx bounds it
	if err != nil {
		return nil, err
	}
	defer conn.release()
	if p.rentsContainers() {
		return p.container(ref, node).Dial(ctx), nil
	}
	return p.host(ref, node).Dial(ctx, ref.CloudName), nil
}

// tagsOf reads what a running node keeps of its cluster.
func (p *Provider) tagsOf(ctx context.Context, ref provider.Ref, node provider.Node) (kept tags, hosted wire.HostedNode, err error) {
	if p.rentsContainers() {
		return p.tagsOfContainer(ctx, ref, node)
	}
	survey, err := p.host(ref, node).Survey(ctx, wire.SurveyRequest{}, func() {})
	if err != nil {
		return kept, hosted, err
	}
	i := slices.IndexFunc(survey.Nodes, func(n wire.HostedNode) bool { return n.Name == ref.CloudName })
	if i < 0 {
		return kept, hosted, errors.New("its launch did not finish")
	}
	return kept, survey.Nodes[i], json.Unmarshal(survey.Nodes[i].Tags, &kept)
}

// Endpoints implements provider.PortOpener.
func (p *Provider) Endpoints(ctx context.Context, ref provider.Ref) (map[int]string, error) {
	machines, err := p.list(ctx, ref)
	if err != nil {
		return nil, err
	}
	nodes := p.nodes(inUse(machines))
	if len(nodes) == 0 || nodes[0].Index != 0 || nodes[0].Problem != "" {
		return nil, errors.New("the cluster's head is not running")
	}
	kept, _, err := p.tagsOf(ctx, ref, nodes[0])
	endpoints := map[int]string{}
	for _, port := range EachPort(kept.Ports) {
		endpoints[port] = net.JoinHostPort(nodes[0].Login.Host, strconv.Itoa(cmp.Or(machines[0].Hosts[0].Forwarded[port], port)))
	}
	return endpoints, err
}
