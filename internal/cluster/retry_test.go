package cluster

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// flakyCloud gives each of its refusals in turn, and makes offers in a round that has none.
type flakyCloud struct {
	*fakeCloud
	rounds []*provider.Refusal
}

func (f *flakyCloud) Offers(ctx context.Context, req provider.Request) ([]provider.Offer, []provider.Refusal) {
	refusal := f.rounds[0]
	f.rounds = f.rounds[1:]
	if refusal != nil {
		return nil, []provider.Refusal{*refusal}
	}
	return f.fakeCloud.Offers(ctx, req)
}

// A team's server plans each launch itself, so its launches come with no choices.
func TestRetryUntilUpWithoutAgreedChoices(t *testing.T) {
	unreachable, tooSmall := &provider.Refusal{Reason: "no answer", Broken: true}, &provider.Refusal{Reason: "no node is that large"}
	for name, test := range map[string]struct {
		rounds  []*provider.Refusal
		retries bool
	}{
		"unreachable at first":       {[]*provider.Refusal{unreachable, unreachable, nil}, true},
		"sold out, then unreachable": {[]*provider.Refusal{nil, unreachable, nil}, true},
		"sold out, then scaled down": {[]*provider.Refusal{nil, tooSmall, nil}, true},
		"it never could run":         {[]*provider.Refusal{tooSmall}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud, lastRound := &flakyCloud{&fakeCloud{}, test.rounds}, errors.New("the last round was reached")
				cloud.ensure = func(context.Context, provider.Spec) error {
					if len(cloud.rounds) == 0 {
						return provider.Errorf(provider.TheRequest, "%w", lastRound)
					}
					return provider.Errorf(provider.ThisRegion, "sold out")
				}
				m := newManager(t, cloud.fakeCloud)
				m.Providers = []provider.Provider{cloud}
				l := Launch{Name: "c", Task: &task.Task{NumNodes: 1, Resources: []task.Resources{{}}}, RetryUntilUp: true}
				_, err := m.Launch(t.Context(), l, nil)
				if err == nil || errors.Is(err, lastRound) != test.retries {
					t.Errorf("with %d rounds left, the launch gave %v", len(cloud.rounds), err)
				}
			})
		})
	}
}
