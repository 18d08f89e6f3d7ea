package rest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/base/wake"
)

const (
	// maxPages ends a listing that an API would let go on for ever.
	maxPages = 500
	// maxReadings of a listing that keeps changing take about a minute.
	maxReadings = 10
)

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
		all = append(all, items...)
		if !more {
			return all, nil
		}
	}
	return nil, fmt.Errorf("the listing is over the limit of %d pages", maxPages)
}

// ShiftingPages is Pages for an API whose pages may be positions in a list. There, a deletion between two requests
// moves an item onto a page that has been read. That takes the deletion of an item that was seen, so a listing of
// several pages is read again until it has all that the last reading had. Fetch must start afresh at page 1.
func ShiftingPages[T any](ctx context.Context, id func(T) string, fetch func(page int) (items []T, more bool, err error)) ([]T, error) {
	var previous []T
	for reading := range maxReadings {
		pages := 0
		listed, err := Pages(func(page int) ([]T, bool, error) { pages = page; return fetch(page) })
		if err != nil || pages == 1 {
			return listed, err
		}
		present := map[string]bool{}
		listed = slices.DeleteFunc(listed, func(item T) bool { // an addition repeats an item
			repeated := present[id(item)]
			present[id(item)] = true
			return repeated
		})
		if reading > 0 {
			if !slices.ContainsFunc(previous, func(item T) bool { return !present[id(item)] }) {
				return listed, nil
			} else if err := wake.After(ctx, firstPause<<(reading-1)/2); err != nil {
				return nil, err
			}
		}
		previous = listed
	}
	return nil, fmt.Errorf("the listing changed each of the %d times that it was read, so it may lack something; try again", maxReadings)
}
