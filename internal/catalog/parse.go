package catalog

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/aloft-run/aloft/internal/task"
)

type column int

const (
	instanceTypeColumn column = iota
	cpusColumn
	memoryColumn
	priceColumn
	regionColumn
	// The rest may be missing.
	spotPriceColumn
	zoneColumn
	acceleratorColumn
	acceleratorCountColumn
	gpuInfoColumn
	archColumn
	generationColumn
	storageColumn
	localDiskTypeColumn
	localDiskNVMeColumn
	localDiskSizeColumn
	localDiskCountColumn
	columnCount
)

func (c column) String() string {
	return [columnCount]string{
		"InstanceType", "vCPUs", "MemoryGiB", "Price", "Region", "SpotPrice", "AvailabilityZone", "AcceleratorName", "AcceleratorCount",
		"GpuInfo", "Arch", "Generation", "StorageGiB", "LocalDiskType", "NVMeSupported", "LocalDiskSize", "LocalDiskCount",
	}[c]
}

// parser builds a rawList. A type is repeated for each zone, so it is read only from its first row.
type parser struct {
	columns [columnCount]int
	row     []string
	err     error

	raw      rawList
	hasPrice bool
	// These hold indexes into the rawList.
	entries map[typeKey]int
	places  map[place]int
}

type typeKey struct{ instanceType, accelerator, count, cpus, memory string }

func parse(list io.Reader) (*rawList, error) {
	reader := csv.NewReader(transform.NewReader(list, unicode.BOMOverride(transform.Nop)))
	reader.ReuseRecord = true
	header, err := reader.Read()
	if err != nil {
		return nil, errors.New("it does not begin with a CSV header")
	}
	p := &parser{entries: map[typeKey]int{}, places: map[place]int{}}
	for c := range columnCount {
		p.columns[c] = slices.IndexFunc(header, func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), c.String()) })
		if p.columns[c] < 0 && c <= regionColumn {
			return nil, fmt.Errorf("its header has no column %s", c)
		}
	}
	for {
		if p.row, err = reader.Read(); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		p.addRow()
		if p.err != nil {
			line, _ := reader.FieldPos(0)
			return nil, fmt.Errorf("line %d: %w", line, p.err)
		}
	}
	if !p.hasPrice {
		return nil, errors.New("it has no row with a price")
	}
	return &p.raw, nil
}

func (p *parser) addRow() {
	l := listing{OnDemand: p.number(priceColumn), Spot: p.number(spotPriceColumn)}
	where := place{p.text(regionColumn), p.text(zoneColumn)}
	// A price that is written as 0 is kept, as it may be that of a host which is paid for with its accelerators.
	if l.Spot == 0 && p.text(priceColumn) == "" || where.Region == "" {
		return
	}
	p.hasPrice = p.hasPrice || l.OnDemand+l.Spot > 0
	key := typeKey{
		p.text(instanceTypeColumn), p.text(acceleratorColumn), p.text(acceleratorCountColumn), p.text(cpusColumn), p.text(memoryColumn),
	}
	i, seen := p.entries[key]
	if !seen {
		i = len(p.raw.Entries)
		p.entries[key], p.raw.Entries = i, append(p.raw.Entries, entry{Type: p.readType()})
	}
	if l.Place, seen = p.places[where]; !seen {
		l.Place = len(p.raw.Places)
		p.places[where], p.raw.Places = l.Place, append(p.raw.Places, where)
	}
	p.raw.Entries[i].Listings = append(p.raw.Entries[i].Listings, l)
}

// readType leaves Arch empty for a machine that cannot run the agent.
func (p *parser) readType() Type {
	t := Type{
		InstanceType: p.text(instanceTypeColumn), CPUs: p.number(cpusColumn), MemoryGB: p.number(memoryColumn),
		StorageGB: p.number(storageColumn), Generation: p.text(generationColumn),
	}
	switch strings.ToLower(p.text(archColumn)) {
	case "", "x86_64", "amd64", "i386":
		t.Arch = "amd64"
	case "arm64", "aarch64":
		t.Arch = "arm64"
	}
	if a := (task.Accelerator{Name: p.text(acceleratorColumn), Count: p.number(acceleratorCountColumn)}); a.Name != "" && a.Count > 0 {
		info := p.text(gpuInfoColumn)
		mib, _ := strconv.ParseFloat(pythonField(info, "SizeInMiB"), 64) // Some clouds give only a name here.
		t.Accelerator = a
		t.Device = task.Device{Maker: strings.ToLower(pythonField(info, "Manufacturer")), MemoryGB: math.Round(mib / 1024 / min(a.Count, 1))}
	}
	if strings.EqualFold(p.text(localDiskTypeColumn), "ssd") {
		t.LocalDisk = LocalDisk{
			SizeGB: p.number(localDiskSizeColumn) * max(p.number(localDiskCountColumn), 1),
			NVMe:   strings.EqualFold(p.text(localDiskNVMeColumn), "true"),
		}
	}
	return t
}

// pythonField returns the first value of a key in a Python literal.
func pythonField(literal, key string) string {
	_, rest, _ := strings.Cut(literal, "'"+key+"':")
	if end := strings.IndexAny(rest, ",}"); end >= 0 {
		rest = rest[:end]
	}
	return strings.Trim(rest, " '")
}

func (p *parser) text(c column) string {
	if i := p.columns[c]; i >= 0 {
		return strings.TrimSpace(p.row[i])
	}
	return ""
}

// number reads an empty cell as 0.
func (p *parser) number(c column) float64 {
	text := p.text(c)
	if text == "" {
		return 0
	}
	n, err := strconv.ParseFloat(text, 64)
	switch {
	case math.IsNaN(n): // how pandas may write an empty cell
		return 0
	case err != nil || n < 0 || math.IsInf(n, 0):
		p.err = fmt.Errorf("%s is %.40q, which is not a number of 0 or more", c, text)
		return 0
	}
	return n
}
