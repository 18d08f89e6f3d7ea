package store

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// IDRange is the job IDs from First to Last, both included.
type IDRange struct {
	First int `json:"first"`
	Last  int `json:"last"`
}

func (r IDRange) String() string {
	if r.First == r.Last {
		return strconv.Itoa(r.First)
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// IDRanges is a set of job IDs. It stays small however many jobs a sweep has, as a sweep's IDs are consecutive.
type IDRanges []IDRange

// RangesOf returns the fewest ranges that hold exactly the IDs, in order.
func RangesOf(ids []int) (ranges IDRanges) {
	for _, id := range slices.Sorted(slices.Values(ids)) {
		if last := len(ranges) - 1; last >= 0 && id <= ranges[last].Last+1 {
			ranges[last].Last = id
		} else {
			ranges = append(ranges, IDRange{id, id})
		}
	}
	return ranges
}

// String gives the IDs as a command line takes them, such as 3,5-9.
func (ranges IDRanges) String() string {
	parts := make([]string, len(ranges))
	for i, r := range ranges {
		parts[i] = r.String()
	}
	return strings.Join(parts, ",")
}

// conditions returns an SQL condition for each range. Numbers need no placeholders, of which a query may have only so many.
func (ranges IDRanges) conditions() []string {
	all := make([]string, len(ranges))
	for i, r := range ranges {
		all[i] = fmt.Sprintf("id BETWEEN %d AND %d", r.First, r.Last)
	}
	return all
}
