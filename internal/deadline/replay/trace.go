// Package replay runs a policy for deadlines on a recorded trace of spot availability and prices.
package replay

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	header = "seconds,zone,region,available,spot_price,price"
	// maxRows and maxZones bound a trace, and maxTime every time in it and in a job.
	maxRows  = 5_000_000
	maxZones = 500
	maxTime  = 10 * 365 * 24 * time.Hour
	maxPrice = 1e6
)

// Row holds from its time until its zone's next row. Prices are in USD an hour.
type Row struct {
	At               time.Duration
	Available        bool
	SpotPrice, Price float64
}

// Zone has at least one row, in order of time. Before its first row, it offers nothing.
type Zone struct {
	Name, Region string
	Rows         []Row
}

// Trace is some zones, in order of name.
type Trace []Zone

// Read parses a trace from CSV. Its columns may come in any order and case, and others are passed over.
func Read(from io.Reader) (Trace, error) {
	// A spreadsheet may save with a byte order mark, and in UTF-16.
	lines := csv.NewReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	lines.ReuseRecord, lines.TrimLeadingSpace = true, true
	columns, err := readHeader(lines)
	if err != nil {
		return nil, err
	}
	fields := make([]string, len(columns))
	var trace Trace
	indexes := map[string]int{}
	for rows := 0; ; rows++ {
		record, err := lines.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		for i, column := range columns {
			fields[i] = strings.TrimSpace(record[column])
		}
		if cmp.Or(fields...) == "" {
			continue
		}
		line, _ := lines.FieldPos(0)
		row, err := parseRow(fields)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		index, known := indexes[fields[1]]
		if !known {
			index, indexes[fields[1]] = len(trace), len(trace)
			trace = append(trace, Zone{Name: fields[1], Region: fields[2]})
		}
		if rows >= maxRows || len(trace) > maxZones {
			return nil, fmt.Errorf("line %d: a trace may have at most %d rows and %d zones", line, maxRows, maxZones)
		} else if zone := trace[index]; zone.Region != fields[2] {
			return nil, fmt.Errorf("line %d: the zone %q was in the region %q before", line, zone.Name, zone.Region)
		}
		trace[index].Rows = append(trace[index].Rows, row)
	}
	if len(trace) == 0 {
		return nil, errors.New("it has no rows")
	}
	for i := range trace {
		rows := trace[i].Rows
		slices.Reverse(rows) // of two rows with one time, the later holds
		slices.SortStableFunc(rows, func(a, b Row) int { return cmp.Compare(a.At, b.At) })
		trace[i].Rows = slices.CompactFunc(rows, func(a, b Row) bool { return a.At == b.At })
	}
	slices.SortFunc(trace, func(a, b Zone) int { return cmp.Compare(a.Name, b.Name) })
	return trace, nil
}

// readHeader returns where each column of header is.
func readHeader(lines *csv.Reader) (columns []int, _ error) {
	names, err := lines.Read()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	for want := range strings.SplitSeq(header, ",") {
		isWanted := func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), want) }
		column := slices.IndexFunc(names, isWanted)
		if column < 0 || slices.ContainsFunc(names[column+1:], isWanted) {
			return nil, fmt.Errorf("its first line must have the column %s once, as in %s", want, header)
		}
		columns = append(columns, column)
	}
	return columns, nil
}

func parseRow(fields []string) (row Row, err error) {
	number := func(name, text string, most float64) float64 {
		value, parseErr := strconv.ParseFloat(text, 64)
		if parseErr != nil || !(value >= 0 && value <= most) {
			err = cmp.Or(err, fmt.Errorf("%s must be a number from 0 to %.0f, and not %q", name, most, text))
		}
		return value
	}
	row.At = time.Duration(math.Round(number("seconds", fields[0], maxTime.Seconds())*1000)) * time.Millisecond
	row.SpotPrice, row.Price = number("spot_price", fields[4], maxPrice), number("price", fields[5], maxPrice)
	if err != nil {
		return row, err
	} else if fields[1] == "" || fields[2] == "" {
		return row, errors.New("it needs a zone and a region")
	} else if row.Available, err = strconv.ParseBool(fields[3]); err != nil {
		return row, fmt.Errorf("available must be 0 or 1, and not %q", fields[3])
	}
	return row, nil
}

// Only returns the zones with those names, or all if none is given.
func (t Trace) Only(names []string) (Trace, error) {
	var all []string
	for _, zone := range t {
		all = append(all, zone.Name)
	}
	for _, name := range names {
		if !slices.Contains(all, name) {
			return nil, fmt.Errorf("the trace has no zone %q; it has %s", name, strings.Join(all, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(t), func(z Zone) bool { return len(names) > 0 && !slices.Contains(names, z.Name) }), nil
}

// End is the time of the last row.
func (t Trace) End() (end time.Duration) {
	for _, zone := range t {
		end = max(end, zone.Rows[len(zone.Rows)-1].At)
	}
	return end
}

// index is that of the row which holds at a time, or -1.
func (z *Zone) index(at time.Duration) int {
	return sort.Search(len(z.Rows), func(i int) bool { return z.Rows[i].At > at }) - 1
}

// At returns the row that holds at a time, if the zone has one yet.
func (z *Zone) At(at time.Duration) (Row, bool) {
	if i := z.index(at); i >= 0 {
		return z.Rows[i], true
	}
	return Row{}, false
}

// nextChange is the time of the first row after a time, or the limit if that is sooner.
func (z *Zone) nextChange(after, limit time.Duration) time.Duration {
	if i := z.index(after) + 1; i < len(z.Rows) {
		return min(limit, z.Rows[i].At)
	}
	return limit
}

// Cost is what a machine is billed between two times.
func (z *Zone) Cost(from, to time.Duration, isSpot bool) (cost float64) {
	for from < to {
		row, _ := z.At(from)
		until := z.nextChange(from, to)
		cost, from = cost+row.price(isSpot)*(until-from).Hours(), until
	}
	return cost
}

func (r Row) price(isSpot bool) float64 {
	if isSpot {
		return r.SpotPrice
	}
	return r.Price
}
