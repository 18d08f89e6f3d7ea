package task

import (
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// maxDevices is per node.
const maxDevices = 4096

// DeviceQuery asks for any accelerator with some amount of memory, as nvidia:16GB+:2 does.
type DeviceQuery struct {
	// Maker is in lower case, or empty for any.
	Maker    string  `json:"maker,omitempty"`
	MemoryGB Amount  `json:"memory"`
	Count    float64 `json:"count"`
}

// Device is what a DeviceQuery needs to know about a type of accelerator.
type Device struct {
	Maker    string
	MemoryGB float64
}

// Accepts reports whether a type of accelerator satisfies the query.
func (q DeviceQuery) Accepts(device Device) bool {
	enough := device.MemoryGB == q.MemoryGB.Value || q.MemoryGB.AtLeast && device.MemoryGB > q.MemoryGB.Value
	return enough && device.MemoryGB > 0 && (q.Maker == "" || strings.EqualFold(q.Maker, device.Maker))
}

func (q DeviceQuery) String() string {
	if q.Count == 0 {
		return ""
	}
	text := FormatNumber(q.MemoryGB.Value) + "GB"
	if q.MemoryGB.AtLeast {
		text += "+"
	}
	return strings.TrimPrefix(q.Maker+":"+text+":"+FormatNumber(q.Count), ":")
}

// acceleratorChoice is one alternative; one of its fields is set.
type acceleratorChoice struct {
	named    Accelerator
	byMemory DeviceQuery
}

func readAccelerators(n *yamlfile.Node) []acceleratorChoice {
	items := []*yamlfile.Node{n}
	if n.Is(yamlfile.List) || n.Is(yamlfile.Null) {
		items = n.Items()
	}
	var choices []acceleratorChoice
	for _, item := range items {
		if !item.Is(yamlfile.Map) {
			choices = append(choices, readAccelerator(item, item.Word()))
			continue
		}
		for _, entry := range item.Children {
			// In {L4:1, A10}, each key is a whole request and has no value.
			choices = append(choices, readAccelerator(entry.Key, strings.TrimSuffix(entry.Name()+":"+entry.Word(), ":")))
		}
	}
	return choices
}

var (
	deviceMemory    = pattern(`(?i)^(?:([a-z]+):)?(\d+(?:\.\d+)?[mgt]b)(\+?)(:.*)?$`)
	acceleratorName = pattern(`^\w[\w. -]{0,127}$`)
)

func readAccelerator(n *yamlfile.Node, text string) acceleratorChoice {
	name, countText, hasCount := strings.Cut(text, ":")
	memory := deviceMemory().FindStringSubmatch(text)
	if memory != nil {
		countText, hasCount = strings.CutPrefix(memory[4], ":")
	}
	count, ok := 1.0, true
	if hasCount {
		count, ok = yamlfile.ParseNumber(countText)
	}
	name = strings.TrimSpace(name)
	_, isNumber := yamlfile.ParseNumber(text)
	switch {
	case strings.Contains(text, ","):
		n.Errorf("%s names several accelerators; in a task file, write [A, B] to try them in order or {A, B} for the cheapest", n.Show())
	case isNumber:
		n.Errorf("%s is only a number; write NAME:COUNT, such as H100:1", n.Show())
	case !ok || count <= 0 || count > maxDevices:
		n.Errorf("the count in %s must be a plain number above 0 and at most %d, as in H100:8", n.Show(), maxDevices)
	case memory != nil:
		size, _ := parseGB(memory[2])
		return acceleratorChoice{byMemory: DeviceQuery{strings.ToLower(memory[1]), Amount{Value: size, AtLeast: memory[3] != ""}, count}}
	case !acceleratorName().MatchString(name):
		n.Errorf("expected NAME or NAME:COUNT, such as H100:8, found %s", n.Show())
	case strings.HasPrefix(strings.ToLower(name), tpuPrefix):
		name = strings.ToLower(name)
	}
	return acceleratorChoice{named: Accelerator{Name: name, Count: count}}
}

// gkeTPU matches the names that GKE gives TPUs. Cloud TPU names end in a size, as tpu-v2-8 does.
var gkeTPU = pattern(`-(podslice|slice|device)$`)

const tpuPrefix = "tpu-"

// IsGKETPU reports whether an accelerator is a TPU under the name that GKE gives it.
func IsGKETPU(name string) bool {
	return strings.HasPrefix(name, tpuPrefix) && gkeTPU().MatchString(name)
}

// IsCloudTPU reports whether an accelerator is a TPU under the name that the Cloud TPU API gives it.
func IsCloudTPU(name string) bool { return strings.HasPrefix(name, tpuPrefix) && !IsGKETPU(name) }

func readAcceleratorArgs(n *yamlfile.Node) AcceleratorArgs {
	n.Fields("tpu_vm", "tpu_name", "gcp_queued_resource", "runtime_version")
	return AcceleratorArgs{
		TPUVM:          n.Get("tpu_vm").OptionalBool(),
		TPUName:        n.Get("tpu_name").Word(),
		QueuedResource: n.Get("gcp_queued_resource").Bool(),
		RuntimeVersion: n.Get("runtime_version").Word(),
	}
}
