package task

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// maxQuantity keeps CPUs and GB far from overflow in any unit that a provider converts them to.
const maxQuantity = 1 << 30

var sizeWithUnit = pattern(`^([\d._]+) ?(?:([kmgtp])(?:b|i|ib)?)?$`)

// parseGB reads a size. Units are powers of 1024, and none means GB.
func parseGB(text string) (float64, bool) {
	match := sizeWithUnit().FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return 0, false
	}
	size, ok := yamlfile.ParseNumber(match[1])
	size *= math.Pow(1024, float64(strings.Index("kmgtp", cmp.Or(match[2], "g"))-2))
	return size, ok && size <= maxQuantity
}

func readCPUs(n *yamlfile.Node) Amount {
	text, atLeast := strings.CutSuffix(n.Word(), "+")
	text, inThousandths := strings.CutSuffix(text, "m")
	count, ok := yamlfile.ParseNumber(text)
	if inThousandths {
		count /= 1000
	}
	if n.Is(yamlfile.Scalar) && (!ok || count <= 0 || count > maxQuantity) {
		n.Errorf("expected a number above 0, such as 4, 0.5 or 4+ (at least 4), found %s", n.Show())
	}
	return Amount{Value: count, AtLeast: atLeast}
}

// NoMemory is a memory of 0, which asks for no particular amount. Unlike a memory that is not set, it takes no default.
func NoMemory() Amount { return Amount{AtLeast: true} }

// readMemory also returns the node if it says 0.
func readMemory(n *yamlfile.Node) (memory Amount, zeroAt *yamlfile.Node) {
	text, ok := strings.ToLower(n.Word()), false
	if text, memory.PerCPU = strings.CutSuffix(text, "x"); !memory.PerCPU {
		text, memory.AtLeast = strings.CutSuffix(text, "+")
	}
	switch memory.Value, ok = parseGB(text); {
	case !ok && n.Is(yamlfile.Scalar):
		n.Errorf("expected a size such as 16, 512MB, 16+ (at least 16 GB) or 4x (GB per CPU), found %s", n.Show())
	case ok && memory.Value == 0:
		return NoMemory(), n
	}
	return memory, nil
}

func readWholeGB(n *yamlfile.Node) int {
	size, ok := parseGB(n.Text())
	switch {
	case !n.Is(yamlfile.Scalar):
	case !ok || size <= 0:
		n.Errorf("expected a size above 0, such as 100, 512GB or 1TB, found %s", n.Show())
	case size != math.Trunc(size):
		n.Errorf("%s is not a whole number of GB; write %.0f", n.Show(), math.Ceil(size))
	}
	return int(size)
}

func readPositive(n *yamlfile.Node) float64 {
	number, ok := yamlfile.ParseNumber(n.Text())
	if n.Is(yamlfile.Scalar) && (!ok || number <= 0) {
		n.Errorf("expected a number above 0, found %s", n.Show())
		return 0
	}
	return number
}

func readDiskTier(n *yamlfile.Node) string {
	return n.OneOf("low", "medium", "high", "ultra", "best")
}

func readLocalDisk(n *yamlfile.Node) LocalDisk {
	if !n.Expect(yamlfile.Scalar) {
		return LocalDisk{}
	}
	text := strings.ToLower(n.Word())
	mode, size, hasBoth := strings.Cut(text, ":")
	if known := mode == "nvme" || mode == "ssd"; !hasBoth && known {
		size = "100+"
	} else if !hasBoth {
		mode, size = "nvme", text
	}
	size, atLeast := strings.CutSuffix(size, "+")
	gb, ok := parseGB(size)
	if !ok || gb <= 0 || mode != "nvme" && mode != "ssd" {
		n.Errorf("expected a form such as nvme, 1000+ or ssd:500, found %s", n.Show())
	}
	return LocalDisk{Mode: mode, SizeGB: Amount{Value: gb, AtLeast: atLeast}}
}

// maxPorts bounds the ports that one candidate opens, as providers make a rule for each.
const maxPorts = 10_000

// readPorts returns sorted ranges that neither touch nor overlap.
func readPorts(n *yamlfile.Node) []PortRange {
	var ranges []PortRange
	for _, item := range n.OneOrMore() {
		for text := range strings.SplitSeq(item.Word(), ",") {
			if ports, ok := parsePorts(text); ok {
				ranges = append(ranges, ports)
			} else if strings.Contains(text, ":") {
				item.Errorf("%s maps one port to another, which a task cannot do; name the port that it listens on", item.Show())
				break
			} else if strings.TrimSpace(text) != "" {
				item.Errorf("expected ports from 1 to 65535, such as 8080 or 8000-8010, found %s", item.Show())
				break
			}
		}
	}
	ranges = MergePorts(ranges)
	if count := countPorts(ranges); count > maxPorts || len(ranges) > maxInherited {
		n.Errorf("%d ports in %d ranges is over the limit of %d ports or %d ranges", count, len(ranges), maxPorts, maxInherited)
		return nil
	}
	return ranges
}

func parsePorts(text string) (PortRange, bool) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	// A failure gives 0 or the largest value, which the bounds refuse.
	first, _ := strconv.Atoi(strings.TrimSpace(from))
	last, _ := strconv.Atoi(strings.TrimSpace(to))
	return PortRange{first, last}, 1 <= first && first <= last && last <= math.MaxUint16
}

// MergePorts returns the same ports as sorted ranges that neither touch nor overlap.
func MergePorts(ranges []PortRange) []PortRange {
	var merged []PortRange
	for _, r := range slices.SortedFunc(slices.Values(ranges), func(a, b PortRange) int { return a.First - b.First }) {
		if last := len(merged) - 1; last >= 0 && r.First <= merged[last].Last+1 {
			merged[last].Last = max(merged[last].Last, r.Last)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

func countPorts(ranges []PortRange) int {
	count := 0
	for _, r := range ranges {
		count += r.Last - r.First + 1
	}
	return count
}
