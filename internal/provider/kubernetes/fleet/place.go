package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// Placement is where the pods of a cluster go. It is recorded with the offer,
// so that a pod that replaces another is like it.
type Placement struct {
	// Terms are alternatives, one of which a node must meet. None means any node.
	Terms    []corev1.NodeSelectorTerm `json:"terms,omitempty"`
	Resource corev1.ResourceName       `json:"resource,omitempty"`
	Topology string                    `json:"topology,omitempty"`
	// Claim is set if Resource is a DeviceClass.
	Claim DeviceFilter `json:"claim,omitzero"`
	// Spot is the labels of spot nodes, which may also be their taints.
	Spot   map[string]string `json:"spot,omitempty"`
	Fabric Fabric            `json:"fabric,omitzero"`
	// RuntimeClass is set if the cluster needs one for its GPUs.
	RuntimeClass string `json:"runtime_class,omitempty"`
	// OnlyDRA tells a controller, which may not list nodes, that GPUs must be claimed here.
	OnlyDRA bool `json:"only_dra,omitempty"`
	// AvoidLabels mark the nodes that a pod without accelerators should keep off.
	AvoidLabels []string `json:"avoid_labels,omitempty"`
	// ImageLoaded means that the nodes got the image by hand, so there is no registry to ask.
	ImageLoaded    bool `json:"image_loaded,omitempty"`
	MayBeAutopilot bool `json:"may_be_autopilot,omitempty"`
}

// Fit is how a fleet would run a request.
type Fit struct {
	Size      Size
	Placement Placement
	// Hosts is the number of pods in a multi-host TPU slice, and otherwise 0.
	Hosts int
	// Unseen means that no node was seen to fit, but one may.
	Unseen bool
	Notes  []string
}

// candidate is a node, and the devices there that a pod would use.
type candidate struct {
	*Node
	devices Devices
}

// Place works out the size of a request's pods and the nodes that they may go
// to, or says why there are none. What is in use now makes no difference.
func (f *Fleet) Place(want task.Resources, numNodes int) (Fit, error) {
	want, err := provider.ExpandInstanceType(want)
	if err != nil {
		return Fit{}, err
	}
	if f.Unknown != nil && len(f.Settings.AllowedNodes.IPs) > 0 {
		return Fit{}, fmt.Errorf("cannot honour allowed_nodes.ips: %w", f.Unknown)
	}
	fit, err := f.placeOn(f.Nodes, want, numNodes)
	switch {
	case err == nil && IsClaimed(fit.Placement.Resource): // the claim selects the node
	case err == nil && f.Settings.Autoscaler != "" && want.Accelerator.Count > 0 && fit.Placement.Topology == "":
		// The nodes to come may lack a label that was added to those that are there.
		fit.Placement.Terms = f.addFutureTerms(fit.Placement.Terms, f.Settings.Autoscaler, fit.Size.Accelerator.Name)
	case err == nil:
	case f.PoolsKnown:
		var poolErr error
		if fit, poolErr = f.placeOn(f.Pools, want, numNodes); poolErr != nil {
			return Fit{}, fmt.Errorf("%w\nNo node pool that GKE scales would fit it either.", err) //nolint:revive,staticcheck // a second sentence
		}
		fit.Notes = append(fit.Notes, "No node fits yet; the autoscaler will be asked for one.")
	case f.Settings.Autoscaler != "" || f.Unknown != nil:
		if fit, err = f.placeOnUnseenNodes(want, numNodes); err != nil {
			return Fit{}, err
		}
	default:
		return Fit{}, err
	}
	name := fit.Size.Accelerator.Name
	if fit.Placement.Resource == ResourceNVIDIA && f.UsesOnlyDRA() { // on nodes that are yet to be seen
		f.claimOnUnseenNodes(&fit.Placement, name, want.Accelerator.Name)
	}
	var spot []corev1.NodeSelectorTerm
	for _, key := range slices.Sorted(maps.Keys(fit.Placement.Spot)) {
		spot = addTerm(spot, Term{in(key, fit.Placement.Spot[key])})
	}
	fit.Placement.Terms = Both(Both(fit.Placement.Terms, spot), f.allowedTerms())
	fit.Placement.OnlyDRA = f.UsesOnlyDRA()
	fit.Placement.MayBeAutopilot = f.mayBeAutopilot()
	if want.Accelerator.Count == 0 {
		fit.Placement.AvoidLabels = f.acceleratorLabels()
	}
	return fit, nil
}

// placeOn narrows nodes down, one need at a time, so that it can say which need none meets.
func (f *Fleet) placeOn(nodes []*Node, want task.Resources, numNodes int) (Fit, error) {
	candidates, err := f.withDevices(nodes, want.Accelerator, numNodes)
	if err != nil {
		return Fit{}, err
	}
	kind := "node"
	if want.Accelerator.Count > 0 {
		kind = candidates[0].devices.Name + " node"
	}
	keep := func(test func(candidate) bool) bool {
		kept := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return !test(c) })
		if len(kept) > 0 {
			candidates = kept
		}
		return len(kept) > 0
	}
	switch {
	case !keep(func(c candidate) bool { return matchesAll(c.Labels, f.Selector) }):
		return Fit{}, fmt.Errorf("no %s has the labels of pod_config's nodeSelector, %s", kind, describeLabels(f.Selector))
	case want.Spot() && !keep(func(c candidate) bool { return c.spotLabel() != "" }):
		return Fit{}, fmt.Errorf("cannot honour use_spot: no %s is labelled as spot; remove it", kind)
	case want.NetworkTier == "best" && !keep(func(c candidate) bool { return fabricOf(c.Node) != "" }):
		return Fit{}, fmt.Errorf("cannot honour network_tier: best: no %s is on a fast network that aloft knows; remove it", kind)
	case want.NetworkTier == "best" && !keep(func(c candidate) bool { return !lacksAdapters(c.Node) }):
		return Fit{}, fmt.Errorf("cannot honour network_tier: best: no %s advertises %s; "+
			"enable EFA on the node group and install its device plugin, or remove the setting", kind, ResourceEFA)
	}
	labelled := candidates // a node that is out of use now may be back when a pod is replaced
	if !keep(func(c candidate) bool { return f.WhyUnusable(c.Node, want.Spot()) == "" }) {
		return Fit{}, f.unusable(kind, candidates, want.Spot())
	}

	var fit Fit
	devices := task.Accelerator{Count: math.Ceil(want.Accelerator.Count)}
	if first := candidates[0].devices; first.Topology != "" {
		devices.Count, fit.Placement.Topology = float64(first.Count), first.Topology
		if first.Hosts() > 1 {
			fit.Hosts = first.Hosts()
		}
	}
	fit.Size = provider.ShapeOf(want, devices)
	fit.Notes = leaveRoom(&fit.Size, candidates)
	if !keep(func(c candidate) bool { return c.holds(fit.Size, want.EphemeralStorageGB) }) {
		fit.Size.Accelerator.Name = candidates[0].devices.Name
		return Fit{}, tooLarge(kind, fit.Size, want.EphemeralStorageGB, candidates)
	}
	fit.completePlacement(want, candidates, labelled, nodes)
	return fit, nil
}

// completePlacement fills in the placement from the nodes that fit. A pod asks for one
// resource and is wired for one network, so the first node decides those.
func (fit *Fit) completePlacement(want task.Resources, fitting, labelled []candidate, all []*Node) {
	first := fitting[0]
	others := slices.DeleteFunc(slices.Clone(all), func(n *Node) bool {
		return !slices.ContainsFunc(n.Devices, func(d Devices) bool { return !d.satisfy(want.Accelerator.Name) })
	})
	done := map[string]bool{}
	fit.Size.Accelerator.Name, fit.Placement.Resource = first.devices.Name, first.devices.Resource
	if want.NetworkTier == "best" {
		fit.Placement.Fabric = fabricFor(first, fit.Size)
	}
	for _, c := range labelled {
		d := c.devices
		if d.Resource != first.devices.Resource || d.Topology != first.devices.Topology {
			continue
		}
		if d.Name != first.devices.Name { // a model and its variant
			fit.Size.Accelerator.Name = accelerator.Name(want.Accelerator.Name)
		}
		if IsClaimed(d.Resource) && d.filter.Profile == first.devices.filter.Profile {
			products := slices.Concat(fit.Placement.Claim.Products, d.filter.Products)
			fit.Placement.Claim = DeviceFilter{slices.Compact(slices.Sorted(slices.Values(products))), d.filter.Profile}
		}
		if key := fmt.Sprint(d.Term); d.Term != nil && !done[key] {
			fit.Placement.Terms, done[key] = addTerm(fit.Placement.Terms, d.excluding(others)), true
		}
		key := c.spotLabel()
		if want.Spot() {
			fit.Placement.addSpot(key)
		}
	}
	if slices.ContainsFunc(fitting, func(c candidate) bool { return c.devices.Shared }) {
		fit.Notes = append(fit.Notes, fit.Size.Accelerator.Name+" is time-sliced here: "+
			"the count is of replicas, which share a GPU with other pods.")
	}
}

func (p *Placement) addSpot(key string) {
	if p.Spot == nil {
		p.Spot = map[string]string{}
	}
	p.Spot[key] = spotLabels()[key]
}

// withDevices returns the nodes that have an accelerator, those with exactly that name first.
func (f *Fleet) withDevices(nodes []*Node, want task.Accelerator, numNodes int) ([]candidate, error) {
	if len(nodes) == 0 && restricts(f.Settings.AllowedNodes) {
		return nil, errors.New("no node matches kubernetes.allowed_nodes")
	} else if len(nodes) == 0 {
		return nil, errors.New("the cluster has no nodes; if it scales from zero, set kubernetes.autoscaler")
	}
	var exact, variants []candidate
	for _, node := range nodes {
		if want.Count == 0 {
			exact = append(exact, candidate{Node: node})
			continue
		}
		for _, d := range node.Devices {
			if d.Name == accelerator.Name(want.Name) {
				if d.satisfy(want.Name) {
					exact = append(exact, candidate{node, d})
				}
			} else if d.satisfy(want.Name) {
				variants = append(variants, candidate{node, d})
			}
		}
	}
	candidates := append(exact, variants...) //nolint:gocritic // exact is not used again
	if len(candidates) == 0 {
		return nil, f.lacking(want.Name)
	}
	if tpu, ok := accelerator.ParseTPU(want.Name); ok && want.Count > 0 {
		return inSlice(candidates, tpu, want, numNodes)
	}
	return candidates, nil
}

// inSlice keeps the TPU hosts of the slices that a request means: one with
// that many chips, or else one with that many on each of the task's nodes.
func inSlice(candidates []candidate, tpu accelerator.TPU, want task.Accelerator, numNodes int) ([]candidate, error) {
	chips := cmp.Or(tpu.Chips, int(math.Ceil(want.Count)))
	for _, wanted := range []func(Devices) bool{
		func(d Devices) bool { return d.Hosts() == 1 && d.Count == chips },
		func(d Devices) bool { return d.Hosts()*d.Count == chips && (numNodes == 1 || numNodes == d.Hosts()) },
		func(d Devices) bool { return tpu.Chips == 0 && d.Count == chips && d.Hosts() == numNodes },
	} {
		if kept := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return !wanted(c.devices) }); len(kept) > 0 {
			return kept, nil
		}
	}
	var shapes []string
	for _, c := range candidates {
		d := c.devices
		shapes = append(shapes, fmt.Sprintf("%s:%d (%s, on %d)", d.Name, d.Count*d.Hosts(), d.Topology, d.Hosts()))
	}
	slices.Sort(shapes)
	return nil, fmt.Errorf("no TPU slice has %d chips for num_nodes: %d; the slices here, with their topology and hosts, are %s. "+
		"A cluster takes one multi-host slice, whole",
		chips, numNodes, strings.Join(slices.Compact(shapes), ", "))
}

func (c candidate) holds(size Size, storageGB int) bool {
	has := SizeIn(c.Allocatable)
	_, storageKnown := c.Allocatable[corev1.ResourceEphemeralStorage]
	return has.CPUs >= size.CPUs && has.MemoryGB >= size.MemoryGB && float64(c.devices.Count) >= size.Accelerator.Count &&
		(!storageKnown || c.Allocatable.StorageEphemeral().Value() >= int64(storageGB)*gibibyte)
}

// leaveRoom lowers a request for all that the largest node has, as the system's own pods need some of it.
func leaveRoom(size *Size, candidates []candidate) (notes []string) {
	var capacity, allocatable Size
	for _, c := range candidates {
		all, usable := SizeIn(c.Capacity), SizeIn(c.Allocatable)
		capacity.CPUs, capacity.MemoryGB = max(capacity.CPUs, all.CPUs), max(capacity.MemoryGB, all.MemoryGB)
		allocatable.CPUs, allocatable.MemoryGB = max(allocatable.CPUs, usable.CPUs), max(allocatable.MemoryGB, usable.MemoryGB)
	}
	if size.CPUs == capacity.CPUs {
		size.CPUs = roundDown(allocatable.CPUs - 0.1*capacity.CPUs)
		notes = append(notes, "cpus is all that a node has, so it is lowered to "+task.FormatNumber(size.CPUs)+" to leave room "+
			"for the system's pods.")
	}
	if size.MemoryGB == math.Ceil(capacity.MemoryGB) {
		size.MemoryGB = roundDown(allocatable.MemoryGB - 0.05*capacity.MemoryGB)
		notes = append(notes, "memory is all that a node has, so it is lowered to "+task.FormatNumber(size.MemoryGB)+" GB to leave "+
			"room for the system's pods.")
	}
	return notes
}

// addTerm adds an alternative. Two that differ only in the value of their first label become one.
func addTerm(terms []corev1.NodeSelectorTerm, term Term) []corev1.NodeSelectorTerm {
	for _, old := range terms {
		if first := &old.MatchExpressions[0]; first.Key == term[0].Key && reflect.DeepEqual(old.MatchExpressions[1:], term[1:]) {
			first.Values = slices.Compact(slices.Sorted(slices.Values(slices.Concat(first.Values, term[0].Values))))
			return terms
		}
	}
	return append(terms, corev1.NodeSelectorTerm{MatchExpressions: slices.Clone(term)})
}
