package providertest

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/aloft-run/aloft/internal/provider"
)

// rivalLaunches launches one name from two state folders at once, and then again from the one that lost.
func (s *suite) rivalLaunches() {
	if s.Rival == nil {
		return
	}
	spec, providers := s.spec("contested", 2), []provider.Provider{s.Provider, s.Rival}
	s.t.Cleanup(func() { s.must("cleaning up", s.Rival.Terminate(context.Background(), spec.Ref, nil)) })
	// launch cleans up after a failure, as the core does.
	launch := func(p provider.Provider, id string) ([]provider.Node, error) {
		own := spec
		own.Ref.Launch = id
		nodes, err := p.Ensure(s.t.Context(), own, nil)
		if err != nil {
			if err := p.Terminate(s.t.Context(), own.Ref, nil); err != nil {
				s.t.Errorf("cleaning up after the launch %s: %v", id, err)
			}
		}
		return nodes, err
	}
	nodes, errs := make([][]provider.Node, 2), make([]error, 2)
	var launches sync.WaitGroup
	for i, id := range []string{"first", "second"} {
		launches.Go(func() { nodes[i], errs[i] = launch(providers[i], id) })
	}
	launches.Wait()
	winner := slices.Index(errs, nil)
	if winner < 0 || !errors.Is(errs[1-winner], provider.ErrNameTaken) {
		s.t.Fatalf("one launch must win and the other be told, but they gave %v and %v", errs[0], errs[1])
	}
	if _, err := launch(providers[1-winner], "late"); !errors.Is(err, provider.ErrNameTaken) {
		s.t.Fatalf("a launch after the winner's gave %v", err)
	}

	s.Provider = providers[winner]
	s.wantInventory(spec.Ref, nodes[winner])
	if again := s.ensure(spec); !slices.Equal(instances(again), instances(nodes[winner])) {
		s.t.Fatalf("the winner's nodes were %+v, and now are %+v", nodes[winner], again)
	}
	s.terminate(spec.Ref)
}
