package rest

import (
	"errors"
	"fmt"
)

// maxPages ends a listing that an API would let go on for ever.
const maxPages = 500

// Pages gathers a whole listing, or fails: a part of one would make machines look gone.
// Fetch is given 1, 2, 3… and says whether more follow. Nil items mean that the reply had no list at all.
func Pages[T any](fetch func(page int) (items []T, more bool, err error)) ([]T, error) {
	var all []T
	for page := 1; page <= maxPages; page++ {
		items, more, err := fetch(page)
		if err != nil {
			return nil, err
		} else if items == nil {
			return nil, errors.New("the reply lacks the list that was asked for")
		}
		if all = append(all, items...); !more {
			return all, nil
		}
	}
	return nil, fmt.Errorf("the listing is over the limit of %d pages", maxPages)
}
