package cli

import (
	"slices"
	"testing"

	"github.com/aloft-run/aloft/internal/api"
)

func TestLocalDownSparesAnotherProvidersRegionOfTheSameName(t *testing.T) {
	on := func(name, provider, region string) (c api.Cluster) {
		c.Name, c.Offer.Provider, c.Offer.Region = name, provider, region
		return c
	}
	all := []api.Cluster{on("pod", "kubernetes", "kind-lab"), on("host", "ssh", "kind-lab"), on("elsewhere", "kubernetes", "prod")}
	if got := clustersInContext(all, "kind-lab"); !slices.Equal(got, []string{"pod"}) {
		t.Errorf("it would remove %v", got)
	}
}
