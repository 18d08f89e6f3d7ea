package accelerator

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// chipsPerHost is what each host of a multi-host slice has.
const chipsPerHost = 4

var tpuAlias = regexp.MustCompile(`^tpu-?(v4|v5p|v5lite|v5litepod|v5e|v6e|7x)-(\d+)$`)

// TPU is a request for TPUs of one generation.
type TPU struct {
	Family string
	// Chips is the size of the slice, if the name gives it.
	Chips int
	// either means that a single host of the other v5e family serves as well.
	either bool
}

// Slice is a shape in which TPUs come.
type Slice struct {
	Topology     string
	Hosts        int
	ChipsPerHost int
}

// IsTPU reports whether a name is a TPU's.
func IsTPU(name string) bool { return strings.HasPrefix(strings.ToLower(name), "tpu") }

// ParseTPU reads a family such as tpu-v6e-slice, or an alias with a size such as tpu-v6e-16.
func ParseTPU(name string) (TPU, bool) {
	name = strings.ToLower(name)
	alias := tpuAlias.FindStringSubmatch(name)
	if alias == nil {
		return TPU{Family: name}, IsTPU(name)
	}
	chips, _ := strconv.Atoi(alias[2]) // a number too large to read fits no slice
	if generation := alias[1]; generation == "v4" || generation == "v5p" || generation == "7x" {
		chips = (chips + 1) / 2 // these names count cores
	}
	return TPU{Chips: chips, either: alias[1] == "v5e", Family: map[string]string{
		"v4": "tpu-v4-podslice", "v5p": "tpu-v5p-slice", "7x": "tpu7x", "v6e": "tpu-v6e-slice",
		"v5lite": "tpu-v5-lite-device", "v5litepod": "tpu-v5-lite-podslice", "v5e": "tpu-v5-lite-podslice",
	}[alias[1]]}, true
}

// Families lists the node types that satisfy the request.
func (t TPU) Families() []string {
	if t.either {
		return []string{t.Family, "tpu-v5-lite-device"}
	}
	return []string{t.Family}
}

// UsualSlice returns the customary shape of a number of chips, on one host if they fit there.
func (t TPU) UsualSlice(chips int) (Slice, error) {
	var shapes []string
	switch t.Family {
	case "tpu-v4-podslice", "tpu-v5p-slice", "tpu7x":
		shapes = []string{"2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", "4x4x8", "4x8x8", "8x8x8", "8x8x16", "8x16x16"}
	case "tpu-v5-lite-device":
		shapes = []string{"1x1", "2x2", "2x4"}
	case "tpu-v5-lite-podslice", "tpu-v6e-slice":
		shapes = []string{"1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16"}
	default:
		return Slice{}, fmt.Errorf("%s is not a TPU type of GKE; write for example tpu-v6e-8 or tpu-v5p-slice:4", t.Family)
	}
	i := slices.IndexFunc(shapes, func(shape string) bool { return Chips(shape) == chips })
	switch {
	case i < 0:
		return Slice{}, fmt.Errorf("%s has no slice of %d chips; its topologies are %s", t.Family, chips, strings.Join(shapes, ", "))
	case chips <= chipsPerHost || shapes[i] == "2x4":
		return Slice{Topology: shapes[i], Hosts: 1, ChipsPerHost: chips}, nil
	}
	return Slice{Topology: shapes[i], Hosts: chips / chipsPerHost, ChipsPerHost: chipsPerHost}, nil
}

// Chips is the number of chips in a topology such as 2x2x4, or 0 if it is not one.
func Chips(topology string) int {
	product := 1
	for side := range strings.SplitSeq(topology, "x") {
		n, _ := strconv.Atoi(side) // anything else counts as 0
		product *= n
	}
	return product
}
