package cluster

import (
	"context"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

type shortNamed struct{ *fakeCloud }

func (c shortNamed) Traits() provider.Traits {
	traits := c.fakeCloud.Traits()
	traits.LongestCloudName = 32
	return traits
}

func TestANameIsShortenedForAProviderThatNeedsIt(t *testing.T) {
	for name, want := range map[string]string{
		strings.Repeat("a", 30): strings.Repeat("a", 30) + "-u", strings.Repeat("a", maxName): strings.Repeat("a", 27) + "-68-u",
	} {
		cloud, asked := &fakeCloud{}, 0
		m := newManager(t, cloud)
		m.Providers[0] = shortNamed{cloud}
		cloud.ensure = func(ctx context.Context, spec provider.Spec) error {
			asked++
			if c, err := m.Get(ctx, name); err != nil || c.CloudName != want || spec.Ref.CloudName != want {
				t.Errorf("it is asked for as %s, and recorded as %+v (%v); want %s", spec.Ref.CloudName, c, err, want)
			}
			return provider.Errorf(provider.ThisRegion, "no")
		}
		_, err := m.Launch(t.Context(), Launch{Name: name, Task: &task.Task{NumNodes: 1, Resources: []task.Resources{{}}}}, nil)
		if asked != 3 {
			t.Errorf("it was asked for %d times: %v", asked, err)
		}
	}
}
