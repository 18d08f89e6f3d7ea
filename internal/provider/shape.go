package provider

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/task"
)

var virtualType = regexp.MustCompile(`^(\d+(?:\.\d+)?)CPU--(\d+(?:\.\d+)?)GB(?:--(?:([\w.+-]+):(\d+)|(\d+)([A-Za-z][\w.+-]*)))?$`)

// Shape is what one node asks of a scheduler that shares machines out. Memory is in GiB.
type Shape struct {
	CPUs, MemoryGB float64
	Accelerator    task.Accelerator
}

// InstanceType is the shape as a virtual instance type, such as 4CPU--16GB--V100:1.
func (s Shape) InstanceType() string {
	name := task.FormatNumber(s.CPUs) + "CPU--" + task.FormatNumber(s.MemoryGB) + "GB"
	if s.Accelerator.Count > 0 {
		name += "--" + s.Accelerator.String()
	}
	return name
}

func (s Shape) String() string {
	text := fmt.Sprintf("%s CPUs and %s GB of memory", task.FormatNumber(s.CPUs), task.FormatNumber(s.MemoryGB))
	if s.Accelerator.Count > 0 {
		return s.Accelerator.String() + ", " + text
	}
	return text
}

// Price is what a node of this shape costs an hour. An accelerator's price is all-in.
func (s Shape) Price(pricing config.Pricing) float64 {
	if s.Accelerator.Count == 0 {
		return s.CPUs*pricing.CPU + s.MemoryGB*pricing.Memory
	}
	for name, price := range pricing.Accelerators {
		if accelerator.Name(name) == s.Accelerator.Name {
			return s.Accelerator.Count * price
		}
	}
	return 0
}

// ExpandInstanceType replaces a virtual instance type with the amounts that it stands for.
func ExpandInstanceType(want task.Resources) (task.Resources, error) {
	if want.InstanceType == "" {
		return want, nil
	}
	parts := virtualType.FindStringSubmatch(want.InstanceType)
	if parts == nil {
		return want, fmt.Errorf(
			"instance_type %q names no size here; write for example 4CPU--16GB or 4CPU--16GB--L4:1, or set cpus and memory", want.InstanceType)
	}
	number := func(text string) float64 {
		n, _ := strconv.ParseFloat(text, 64) // the pattern has checked it; no count reads as 0
		return n
	}
	cpus, memory := number(parts[1]), number(parts[2])
	devices := task.Accelerator{Name: parts[3] + parts[6], Count: number(parts[4] + parts[5])}
	agrees := func(asked task.Amount, has float64) bool {
		if asked.PerCPU {
			return has >= asked.Value*cpus
		}
		return asked.Value == 0 || asked.Value == has || asked.AtLeast && has > asked.Value
	}
	disagreement := func(key string) error {
		return fmt.Errorf("instance_type %s disagrees with %s; remove one of the two", want.InstanceType, key)
	}
	switch asked := want.Accelerator; {
	case cpus == 0 || memory == 0:
		return want, fmt.Errorf("instance_type %s needs more than 0 of both CPUs and memory", want.InstanceType)
	case !agrees(want.CPUs, cpus):
		return want, disagreement("cpus")
	case !agrees(want.MemoryGB, memory):
		return want, disagreement("memory")
	case asked.Count > 0 && devices.Count > 0 && (math.Ceil(asked.Count) != devices.Count || !accelerator.Matches(asked.Name, devices.Name)):
		return want, disagreement("accelerators")
	}
	want.CPUs, want.MemoryGB = task.Amount{Value: cpus}, task.Amount{Value: memory}
	if devices.Count > 0 {
		want.Accelerator = devices
	}
	return want, nil
}

// ShapeOf fills in the defaults: 2 CPUs with 1 GB each, or 4 CPUs for each accelerator with 4 GB each.
func ShapeOf(want task.Resources, devices task.Accelerator) Shape {
	cpus, perCPU := 2.0, 1.0
	if devices.Count > 0 {
		cpus, perCPU = 4*devices.Count, 4
	}
	shape := Shape{CPUs: cmp.Or(want.CPUs.Value, cpus), MemoryGB: want.MemoryGB.Value, Accelerator: devices}
	if want.MemoryGB.PerCPU || shape.MemoryGB == 0 {
		shape.MemoryGB = shape.CPUs * cmp.Or(want.MemoryGB.Value, perCPU)
	}
	return shape
}
