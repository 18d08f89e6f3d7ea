package catalog

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"hash/crc32"
	"os"
	"slices"

	"github.com/aloft-run/aloft/internal/hardware/accelerator"
	"github.com/aloft-run/aloft/internal/task"
)

// rawList is a list as it was published. The cache holds this, as reading the CSV would be most of a plan's time.
type rawList struct {
	Entries []entry
	Places  []place
	notes   []string
}

type entry struct {
	Type     Type
	Listings []listing
}

// encode ends with a checksum, as a damaged price would otherwise be believed.
func (s *rawList) encode() []byte {
	var data bytes.Buffer
	_ = gob.NewEncoder(&data).Encode(s) // plain structs always encode
	return binary.BigEndian.AppendUint32(data.Bytes(), crc32.ChecksumIEEE(data.Bytes()))
}

func decodeFile(path string) (*rawList, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	end := len(data) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil, errors.New("it is damaged")
	}
	var s rawList
	return &s, gob.NewDecoder(bytes.NewReader(data[:end])).Decode(&s)
}

// under applies a cloud's rules. It uses up the rawList.
func (s *rawList) under(rules Rules) *table {
	t := &table{notes: s.notes}
	places, devices := newPlaceIndex(s.Places, rules), deviceIndex{}
	for _, e := range s.Entries {
		if e.Type.Arch == "" || rules.Correct != nil && !rules.Correct(&e.Type) {
			continue
		}
		p := devices.product(e.Type)
		p.listings = e.Listings[:0]
		p.spotOnly = rules.SpotOnly != nil && rules.SpotOnly(p.InstanceType)
		p.byNameOnly = rules.ByNameOnly != nil && rules.ByNameOnly(p.InstanceType)
		p.freeHost = rules.Attachment != nil && rules.Attachment.FreeHost(p.InstanceType)
		for _, l := range e.Listings {
			if rules.Unpriced != nil && rules.Unpriced(p.Type, l.OnDemand) {
				l.OnDemand = 0
			}
			if rules.Unpriced != nil && rules.Unpriced(p.Type, l.Spot) {
				l.Spot = 0
			}
			if l.Place = places(t, l.Place); l.Place >= 0 && (l.OnDemand+l.Spot > 0 || p.freeHost) {
				p.listings = append(p.listings, l)
			}
		}
		if len(p.listings) > 0 {
			t.products = append(t.products, p)
		}
	}
	t.attach(rules.Attachment, rules.TwoRates)
	return t
}

// newPlaceIndex returns a function from a place of the rawList to that of the table, or -1 if the rules drop it.
// The table gets a place only once something is listed there.
func newPlaceIndex(listed []place, rules Rules) func(*table, int) int {
	const unknown = -2
	indexes, added := slices.Repeat([]int{unknown}, len(listed)), map[place]int{}
	return func(t *table, i int) int {
		if indexes[i] != unknown {
			return indexes[i]
		}
		where := listed[i]
		if rules.Region != nil {
			where.Region = rules.Region(where.Region)
		}
		index, seen := added[where]
		if where.Region == "" {
			index = -1
		} else if !seen {
			index = len(t.places)
			added[where], t.places = index, append(t.places, where)
		}
		indexes[i] = index
		return index
	}
}

// deviceIndex remembers what is known of each accelerator, by the list's name for it.
type deviceIndex map[string]accelerator.Device

// product prefers the size that a GPU is sold by, unless the list shows a larger variant.
func (d deviceIndex) product(t Type) *product {
	known, seen := d[t.Accelerator.Name]
	if !seen {
		known, _ = accelerator.Lookup(t.Accelerator.Name)
		known.Name = accelerator.Name(t.Accelerator.Name)
		d[t.Accelerator.Name] = known
	}
	t.Device = task.Device{Maker: cmp.Or(t.Device.Maker, known.Maker), MemoryGB: max(t.Device.MemoryGB, known.MemoryGB)}
	return &product{Type: t, model: known.Name}
}
