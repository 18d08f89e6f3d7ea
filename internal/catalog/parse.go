package catalog

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/accelerator"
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

// parser builds a table. A type is repeated for each zone, so it is read only from its first row.
type parser struct {
	rules   Rules
	columns [columnCount]int
	row     []string
	err     error

	table table
	// products holds nil for a type that was dropped.
	products map[typeKey]*product
	places   map[place]int
	devices  map[string]accelerator.Device
}

type typeKey struct{ instanceType, accelerator, count, cpus, memory string }

func parse(list io.Reader, rules Rules) (*table, error) {
	const byteOrderMark = "\ufeff"
	buffered := bufio.NewReaderSize(list, 64<<10)
	if start, _ := buffered.Peek(len(byteOrderMark)); string(start) == byteOrderMark {
		_, _ = buffered.Discard(len(start)) // They have been buffered.
	}
	reader := csv.NewReader(buffered)
	reader.ReuseRecord = true
	header, err := reader.Read()
	if err != nil {
		return nil, errors.New("it does not begin with a CSV header")
	}
	p := &parser{rules: rules, products: map[typeKey]*product{}, places: map[place]int{}, devices: map[string]accelerator.Device{}}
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
		if p.addRow(); p.err != nil {
			line, _ := reader.FieldPos(0)
			return nil, fmt.Errorf("line %d: %w", line, p.err)
		}
	}
	if len(p.products) == 0 {
		return nil, errors.New("it has no row with a price")
	}
	p.table.products = slices.DeleteFunc(p.table.products, func(p *product) bool { return len(p.listings) == 0 })
	p.table.attach(rules.Attachment)
	return &p.table, nil
}

func (p *parser) addRow() {
	l := listing{onDemand: p.number(priceColumn), spot: p.number(spotPriceColumn)}
	where := place{p.text(regionColumn), p.text(zoneColumn)}
	if l.onDemand+l.spot == 0 || where.region == "" {
		return
	}
	key := typeKey{p.text(instanceTypeColumn), p.text(acceleratorColumn), p.text(acceleratorCountColumn), p.text(cpusColumn), p.text(memoryColumn)}
	item, seen := p.products[key]
	if !seen {
		if t := p.readType(); t.Arch != "" && (p.rules.Correct == nil || p.rules.Correct(&t)) {
			item = p.newProduct(t)
			p.table.products = append(p.table.products, item)
		}
		p.products[key] = item
	}
	if p.rules.Region != nil {
		where.region = p.rules.Region(where.region)
	}
	if item == nil || where.region == "" {
		return
	}
	for _, price := range []*float64{&l.onDemand, &l.spot} {
		if p.rules.Unpriced != nil && p.rules.Unpriced(item.Type, *price) {
			*price = 0
		}
	}
	if l.place, seen = p.places[where]; !seen {
		l.place = len(p.table.places)
		p.places[where], p.table.places = l.place, append(p.table.places, where)
	}
	if l.onDemand+l.spot > 0 {
		item.listings = append(item.listings, l)
	}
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

// newProduct prefers the size that a GPU is sold by, unless the list shows a larger variant.
func (p *parser) newProduct(t Type) *product {
	known, seen := p.devices[t.Accelerator.Name]
	if !seen {
		known, _ = accelerator.Lookup(t.Accelerator.Name)
		known.Name = accelerator.Name(t.Accelerator.Name)
		p.devices[t.Accelerator.Name] = known
	}
	t.Device = task.Device{Maker: cmp.Or(t.Device.Maker, known.Maker), MemoryGB: max(t.Device.MemoryGB, known.MemoryGB)}
	return &product{Type: t, model: known.Name}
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
