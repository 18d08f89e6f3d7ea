package catalog

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
)

// The published lists can be years old, so a cloud that tells its own prices has the last word. A user's own list is left as it is.

const (
	currentFor = time.Hour
	// askAgainAfter and askTimeout keep a cloud that does not answer from slowing every plan.
	askAgainAfter = 5 * time.Minute
	askTimeout    = 5 * time.Second
	maxAsking     = 8
)

// Row is a type that a cloud sells in one region.
type Row struct {
	Type   Type    `json:"type"`
	Region string  `json:"region"`
	Price  float64 `json:"price"`
}

// said is a cloud's latest answer, and why there is no newer one.
type said[T any] struct {
	Value   T         `json:"value"`
	Asked   time.Time `json:"asked"`
	Problem string    `json:"problem,omitempty"`
}

func (s said[T]) isDue() bool {
	since := time.Since(s.Asked)
	return since < 0 || since > currentFor || s.Problem != "" && since > askAgainAfter
}

// renewed keeps the old value if the cloud does not answer.
func (s said[T]) renewed(ask func() (T, error)) said[T] {
	value, err := ask()
	if err != nil {
		return said[T]{s.Value, time.Now(), err.Error()}
	}
	return said[T]{Value: value, Asked: time.Now()}
}

func (s source) keep(ctx context.Context, name string, value any) {
	if ctx.Err() == nil && os.MkdirAll(s.path(""), 0o700) == nil {
		_ = atomicfile.WriteJSON(s.path(name), value) // Losing it costs only another question.
	}
}

func (s source) staleNote(problem string) string {
	return fmt.Sprintf("The prices of %s may be out of date, as it did not tell its current ones: %s.", s.rules.Cloud, problem)
}

// readCurrent returns the cloud's own list if it has one, and otherwise the published one.
func (s source) readCurrent(ctx context.Context) (*rawList, error) {
	const file = "current-list.json"
	if s.rules.CurrentList == nil || s.vars[dirVar] != "" {
		return s.read(ctx)
	}
	rows, _ := atomicfile.ReadJSON[said[[]Row]](s.path(file)) // Without one, it is due.
	if rows.isDue() {
		asking, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		rows = rows.renewed(func() ([]Row, error) { return s.rules.CurrentList(asking) })
		s.keep(ctx, file, rows)
	}
	list := listOf(rows.Value)
	if len(rows.Value) == 0 {
		var err error
		if list, err = s.read(ctx); err != nil {
			return nil, err
		}
	}
	if rows.Problem != "" {
		list.notes = append(list.notes, s.staleNote(rows.Problem))
	}
	return list, nil
}

func listOf(rows []Row) *rawList {
	list, entries := &rawList{}, map[Type]int{}
	for _, row := range rows {
		if _, seen := entries[row.Type]; !seen {
			entries[row.Type], list.Entries = len(list.Entries), append(list.Entries, entry{Type: row.Type})
		}
		where := slices.Index(list.Places, place{Region: row.Region})
		if where < 0 {
			where, list.Places = len(list.Places), append(list.Places, place{Region: row.Region})
		}
		own := &list.Entries[entries[row.Type]]
		own.Listings = append(own.Listings, listing{Place: where, OnDemand: row.Price})
	}
	return list
}

// reprice gives machines the cloud's current prices, and orders them anew. It returns a note if some could not be had.
func (s source) reprice(ctx context.Context, machines []Machine) (notes []string) {
	const file = "current-prices.json"
	if s.rules.CurrentPrice == nil || s.vars[dirVar] != "" {
		return nil
	}
	known, err := atomicfile.ReadJSON[map[string]said[float64]](s.path(file))
	if err != nil || known == nil {
		known = map[string]said[float64]{}
	}
	key := func(m Machine) string {
		return fmt.Sprintf("%s %s/%s spot=%t", m.InstanceType, m.Region, m.Zone, m.Spot)
	}
	asking, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var questions errgroup.Group
	questions.SetLimit(maxAsking)
	prices, changed := make([]said[float64], len(machines)), false
	for i, m := range machines {
		if prices[i] = known[key(m)]; prices[i].isDue() {
			changed = true
			questions.Go(func() error {
				prices[i] = prices[i].renewed(func() (float64, error) { return s.rules.CurrentPrice(asking, m) })
				return nil
			})
		}
	}
	_ = questions.Wait() // each price has its own problem
	for i, price := range prices {
		known[key(machines[i])], machines[i].Price = price, cmp.Or(price.Value, machines[i].Price)
		if price.Problem != "" {
			notes = []string{s.staleNote(price.Problem)}
		}
	}
	if changed {
		s.keep(ctx, file, known)
	}
	slices.SortStableFunc(machines, func(a, b Machine) int { return cmp.Compare(a.Price, b.Price) })
	return notes
}
