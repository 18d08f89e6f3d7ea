package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// fitMode is what a task wants of an existing cluster.
type fitMode int

const (
	launchFit fitMode = iota
	// execFit also needs the task's ports to be open already.
	execFit
)

// reusable returns the candidate with which a task can be launched on an existing cluster.
func (m *Manager) reusable(c *store.Cluster, t *task.Task) (task.Resources, error) {
	resources, err := fitting(c, t, launchFit)
	if err = cmp.Or(err, checkAttached(c, t)); err != nil {
		return resources, err
	}
	p, err := m.Provider(c.Offer.Provider)
	if err != nil {
		return resources, err
	}
	_, opensPorts := p.(provider.PortOpener)
	switch err = m.checkAutostop(c, autostopOf(t, nil)); {
	case err != nil:
	case len(resources.Ports) > 0 && !opensPorts:
		err = fmt.Errorf("cannot honour %s; remove it, and use `aloft port-forward`", task.SettingPorts)
	default:
		err = m.checkConfig(p.Traits())
	}
	if err != nil {
		return resources, errcode.WithKind(errcode.NotSupported, fmt.Errorf("%s: %w", p.Traits().Title, err))
	}
	return resources, nil
}

// warnOfFixedSettings names what a task asks for that was settled when the cluster was made. As in SkyPilot, that is no error.
func (m *Manager) warnOfFixedSettings(c *store.Cluster, want task.Resources, events event.Sink) {
	var fixed []string
	if want.CPUs.Value > c.Offer.CPUs {
		fixed = append(fixed, "cpus")
	}
	memoryGB := want.MemoryGB.Value
	if want.MemoryGB.PerCPU {
		memoryGB *= c.Offer.CPUs
	}
	if memoryGB > c.Offer.MemoryGB {
		fixed = append(fixed, "memory")
	}
	if want.DiskGB > cmp.Or(c.Request.Resources.DiskGB, task.DefaultDiskGB) {
		fixed = append(fixed, "disk_size")
	}
	if len(want.Labels) > 0 && !maps.Equal(want.Labels, c.Request.Resources.Labels) {
		fixed = append(fixed, "labels")
	}
	for _, word := range m.nodeSettings(c.Offer.Place) {
		key, _, _ := strings.Cut(word, "=")
		if c.Shape != "" && !slices.Contains(strings.Fields(c.Shape), word) {
			fixed = append(fixed, key)
		}
	}
	if len(fixed) > 0 {
		events.Warnf("The nodes of %s keep the %s that they were made with. To change that, run `aloft down %[1]s` or use another name.",
			c.Name, strings.Join(fixed, ", "))
	}
}

// fitting returns the first of a task's candidates that a cluster satisfies.
func fitting(c *store.Cluster, t *task.Task, mode fitMode) (task.Resources, error) {
	var reasons []string
	if t.NumNodes > c.Request.NumNodes {
		reasons = append(reasons, differs("num_nodes", fmt.Sprint(t.NumNodes), fmt.Sprint(c.Request.NumNodes)))
	} else {
		for _, want := range t.Resources {
			want = devicesOn(c, want)
			reason := mismatch(c, want, mode)
			if reason == "" {
				return want, nil
			}
			reasons = append(reasons, reason)
		}
	}
	return task.Resources{}, errcode.WithKind(errcode.ResourcesMismatch, fmt.Errorf(
		"the task does not fit %s: %s. A cluster never resizes: launch under another name, or run `aloft down %[1]s` first",
		c.Name, strings.Join(slices.Compact(reasons), "; ")))
}

func mismatch(c *store.Cluster, want task.Resources, mode fitMode) string {
	have, asked := c.Offer, c.Request.Resources
	for _, field := range [][3]string{
		{"the infrastructure", want.Cloud, have.Provider},
		{"the region", want.Region, have.Region},
		{"the zone", want.Zone, have.Zone},
		{"instance_type", want.InstanceType, have.InstanceType},
		{"image_id", want.Image.Container, asked.Image.Container},
		{"priority_class", want.PriorityClass, asked.PriorityClass},
	} {
		if field[1] != "" && field[1] != field[2] {
			return differs(field[0], field[1], field[2])
		}
	}
	wanted := want.Accelerator
	sameType := accelerator.Matches(wanted.Name, have.Accelerator.Name) || strings.EqualFold(wanted.Name, asked.Accelerator.Name)
	switch {
	case want.AcceleratorByMemory.Count > 0:
		return differs("accelerators", want.AcceleratorByMemory.String(), have.Accelerator.String())
	case wanted.Count > 0 && (!sameType || wanted.Count > have.Accelerator.Count*float64(max(1, have.Hosts))):
		return differs("accelerators", wanted.String(), have.Accelerator.String())
	case want.UseSpot != nil && *want.UseSpot != have.Spot:
		return differs("use_spot", fmt.Sprint(*want.UseSpot), fmt.Sprint(have.Spot))
	case want.MaxHourlyCost > 0 && have.HourlyCost > want.MaxHourlyCost:
		return differs("max_hourly_cost", task.FormatNumber(want.MaxHourlyCost), task.FormatNumber(have.HourlyCost))
	case len(want.Image.Machine) > 0 && !maps.Equal(want.Image.Machine, asked.Image.Machine):
		return "its machine image differs from the cluster's"
	}
	for _, setting := range want.Settings() {
		if reason := unmet(setting, want, asked); reason != "" {
			return reason
		}
	}
	for _, ports := range want.Ports {
		if mode == execFit && !covered(asked.Ports, ports) {
			return fmt.Sprintf("port %s is not open, and only `aloft launch` opens ports", ports)
		}
	}
	return ""
}

// unmet says how the request that made a cluster falls short of one of a task's settings, or returns "".
// A setting with no case is never met, so a new one cannot be ignored.
func unmet(setting task.Setting, want, asked task.Resources) string {
	var met bool
	switch setting {
	case task.SettingZone, task.SettingInstanceType, task.SettingSpot, task.SettingContainerImage, task.SettingMachineImage,
		task.SettingPriorityClass, task.SettingPorts, task.SettingLabels:
		return "" // mismatch or warnOfFixedSettings compares these
	case task.SettingDiskTier:
		tiers := []string{"low", "medium", "high", "ultra", "best"}
		met = slices.Index(tiers, asked.DiskTier) >= slices.Index(tiers, want.DiskTier)
	case task.SettingNetworkTier:
		met = asked.NetworkTier == want.NetworkTier
	case task.SettingEphemeralStorage:
		met = asked.EphemeralStorageGB >= want.EphemeralStorageGB
	case task.SettingLocalDisk:
		has, wants := asked.LocalDisk, want.LocalDisk
		met = has.SizeGB.Value >= wants.SizeGB.Value && (has.Mode == "nvme" || has.Mode == wants.Mode)
	case task.SettingAcceleratorArgs:
		// A queue is only a way to get a TPU, which the cluster has by now.
		has, wants := asked.AcceleratorArgs, want.AcceleratorArgs
		met = isTPUVM(has) == isTPUVM(wants) && cmp.Or(wants.TPUName, has.TPUName) == has.TPUName &&
			cmp.Or(wants.RuntimeVersion, has.RuntimeVersion) == has.RuntimeVersion
	case task.SettingDisks:
		met = !slices.ContainsFunc(want.Disks, func(d task.Disk) bool { return !slices.Contains(asked.Disks, d) })
	}
	switch {
	case met:
		return ""
	case slices.Contains(asked.Settings(), setting):
		return fmt.Sprintf("it sets %s, and the cluster was made with a value that does not meet it", setting)
	}
	return fmt.Sprintf("it sets %s, and the cluster was made without", setting)
}

func isTPUVM(args task.AcceleratorArgs) bool { return args.TPUVM == nil || *args.TPUVM }

func differs(what, wanted, has string) string {
	return fmt.Sprintf("%s is %s in the task and %s in the cluster", what, wanted, cmp.Or(has, "unset"))
}

func covered(open []task.PortRange, ports task.PortRange) bool {
	return slices.ContainsFunc(open, func(o task.PortRange) bool { return o.First <= ports.First && ports.Last <= o.Last })
}
