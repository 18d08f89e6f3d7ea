package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
)

// patience is how long a context may stay silent once another has answered.
const patience = 500 * time.Millisecond

// chosen lists the allowed contexts, or only the named one.
func (p *Provider) chosen(region string) ([]provider.Place, error) {
	places, err := p.allowed()
	if err != nil || region == "" {
		return places, err
	}
	if i := slices.IndexFunc(places, func(place provider.Place) bool { return place.Region == region }); i >= 0 {
		return places[i : i+1], nil
	}
	contexts, _ := p.contexts() // allowed has loaded them
	if !contexts.Has(region) {
		return nil, fmt.Errorf("the kubeconfig has no context %q; it has %s", region, strings.Join(contexts.All(), ", "))
	}
	return nil, fmt.Errorf("the context %s is not allowed; add it to kubernetes.allowed_contexts, or set that to `all`", region)
}

// contextReply is what one context said, or why it said nothing.
type contextReply[T any] struct {
	provider.Place
	value T
	err   error
}

// askAll asks every place at once, and returns the answers in order. After one
// useful answer it stops waiting for servers that have not sent a single byte.
// A server that is merely busy, or whose credentials are slow to come, is waited for.
func askAll[T any](
	ctx context.Context, p *Provider, places []provider.Place, ask func(provider.Place) (T, error), useful func(T) bool,
) []contextReply[T] {
	answers := make([]contextReply[T], len(places))
	arrivals := make(chan contextReply[T], len(places))
	for _, place := range places {
		go func() {
			value, err := ask(place)
			arrivals <- contextReply[T]{place, value, err}
		}()
	}
	pending := slices.Clone(places)
	record := func(a contextReply[T]) {
		if i := slices.Index(pending, a.Place); i >= 0 {
			answers[slices.Index(places, a.Place)], pending = a, slices.Delete(pending, i, i+1)
		}
	}
	var impatient <-chan time.Time
	for len(pending) > 0 {
		select {
		case a := <-arrivals:
			record(a)
			if impatient == nil && a.err == nil && useful(a.value) {
				impatient = time.After(patience)
			}
		case <-impatient:
			for _, place := range slices.Clone(pending) {
				if client, err := p.client(place); err == nil && client.UnansweredFor() >= patience {
					record(contextReply[T]{
						Place: place, err: fmt.Errorf("its API server is not answering, so it was skipped; `--infra k8s/%s` waits for it", place.Region),
					})
				}
			}
			impatient = time.After(patience / 10)
		case <-ctx.Done():
			record(contextReply[T]{Place: pending[0], err: context.Cause(ctx)})
		}
	}
	return answers
}
