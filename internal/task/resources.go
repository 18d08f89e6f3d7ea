package task

import (
	"cmp"
	"strconv"
)

// Resources is one candidate: what each node must have, and where it may be.
// A zero field means that the task does not say.
type Resources struct {
	Cloud        string `json:"cloud,omitempty"`
	Region       string `json:"region,omitempty"`
	Zone         string `json:"zone,omitempty"`
	InstanceType string `json:"instance_type,omitempty"`

	CPUs        Amount      `json:"cpus,omitzero"`
	MemoryGB    Amount      `json:"memory,omitzero"`
	Accelerator Accelerator `json:"accelerator,omitzero"`
	UseSpot     *bool       `json:"use_spot,omitempty"`

	DiskGB             int    `json:"disk_size,omitempty"`
	EphemeralStorageGB int    `json:"ephemeral_storage,omitempty"`
	DiskTier           string `json:"disk_tier,omitempty"`
	NetworkTier        string `json:"network_tier,omitempty"`

	MaxHourlyCost float64           `json:"max_hourly_cost,omitempty"`
	Ports         []PortRange       `json:"ports,omitempty"`
	Image         Image             `json:"image_id,omitzero"`
	Labels        map[string]string `json:"labels,omitempty"`

	// AcceleratorByMemory is set instead of Accelerator by forms such as 80GB+.
	AcceleratorByMemory DeviceQuery     `json:"accelerator_by_memory,omitzero"`
	AcceleratorArgs     AcceleratorArgs `json:"accelerator_args,omitzero"`
	LocalDisk           LocalDisk       `json:"local_disk,omitzero"`
	Disks               []Disk          `json:"volumes,omitempty"`
	Priority            int             `json:"priority,omitempty"`
	PriorityClass       string          `json:"priority_class,omitempty"`
}

// DefaultDiskGB is the size of a boot disk when DiskGB is 0.
const DefaultDiskGB = 256

// AcceleratorArgs is the settings of a TPU.
type AcceleratorArgs struct {
	// TPUVM is nil for the default, which is true.
	TPUVM          *bool  `json:"tpu_vm,omitempty"`
	TPUName        string `json:"tpu_name,omitempty"`
	QueuedResource bool   `json:"gcp_queued_resource,omitempty"`
	RuntimeVersion string `json:"runtime_version,omitempty"`
}

// LocalDisk is storage that is part of an instance. Mode is nvme or ssd.
type LocalDisk struct {
	Mode   string `json:"mode"`
	SizeGB Amount `json:"size"`
}

// Disk is an entry of resources.volumes, the older way to attach a GCP disk.
type Disk struct {
	Path        string `json:"path"`
	Name        string `json:"name,omitempty"`
	SizeGB      int    `json:"disk_size,omitempty"`
	Tier        string `json:"disk_tier,omitempty"`
	StorageType string `json:"storage_type,omitempty"`
	AttachMode  string `json:"attach_mode,omitempty"`
	AutoDelete  bool   `json:"auto_delete,omitempty"`
}

// Spot reports whether the candidate asks for spot capacity.
func (r Resources) Spot() bool { return r.UseSpot != nil && *r.UseSpot }

// Amount is a quantity such as 4, 4+ or, for memory, 4x.
type Amount struct {
	Value   float64 `json:"value"`
	AtLeast bool    `json:"at_least,omitempty"`
	PerCPU  bool    `json:"per_cpu,omitempty"`
}

func (a Amount) String() string {
	switch {
	case a.PerCPU:
		return FormatNumber(a.Value) + "x"
	case a.AtLeast:
		return FormatNumber(a.Value) + "+"
	}
	return FormatNumber(a.Value)
}

// Accelerator is a number of devices of one type.
type Accelerator struct {
	Name  string  `json:"name,omitempty"`
	Count float64 `json:"count"`
}

func (a Accelerator) String() string {
	if a.Count == 0 {
		return ""
	}
	return a.Name + ":" + FormatNumber(a.Count)
}

// PortRange is the TCP ports from First to Last, both included.
type PortRange struct {
	First int `json:"first"`
	Last  int `json:"last"`
}

func (p PortRange) String() string {
	if p.First == p.Last {
		return strconv.Itoa(p.First)
	}
	return strconv.Itoa(p.First) + "-" + strconv.Itoa(p.Last)
}

// Image is what a node boots and what its jobs run in.
type Image struct {
	// Container is a container image, without the docker: prefix.
	Container string `json:"container,omitempty"`
	// Machine maps a region to a machine image. The key "" stands for any region.
	Machine map[string]string `json:"machine,omitempty"`
}

// In returns the machine image for a region, if there is one.
func (i Image) In(region string) string { return cmp.Or(i.Machine[region], i.Machine[""]) }

// FormatNumber writes a number without trailing zeros.
func FormatNumber(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
