// Package parallel does the same work on several items at once.
package parallel

import "sync"

// Map returns the result of work for each item, in the items' order. Each item gets a goroutine.
func Map[In, Out any](items []In, work func(In) Out) []Out {
	results := make([]Out, len(items))
	var working sync.WaitGroup
	for i, item := range items {
		working.Go(func() { results[i] = work(item) })
	}
	working.Wait()
	return results
}
