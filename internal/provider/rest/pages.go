package rest

import "fmt"

// maxPages ends a listing that an API would let go on for ever.
const maxPages = 500

// Pages gathers a whole listing, or fails: a part of one would make machines look gone.
// Fetch is given 1, 2, 3… and says whether more follow.
func Pages[T any](fetch func(page int) (items []T, more bool, err error)) ([]T, error) {
	var all []T
	for page := 1; page <= maxPages; page++ {
		items, more, err := fetch(page)
		if err != nil {
			return nil, err
		}
		if all = append(all, items...); !more {
			return all, nil
		}
	}
	return nil, fmt.Errorf("the listing is over the limit of %d pages", maxPages)
}

// Listed returns the list in a reply. A reply that lacks it is an error, and not an empty list.
func Listed[T any](items []T, field string, err error) ([]T, error) {
	if err == nil && items == nil {
		return nil, fmt.Errorf("the reply has no list of %s", field)
	}
	return items, err
}
