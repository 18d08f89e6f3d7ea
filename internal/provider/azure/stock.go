package azure

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/vm"
)

// size is a size of machine, as one subscription can have it in one region.
type size struct {
	ResourceType, Name, Family string
	Capabilities               []struct{ Name, Value string }
	Restrictions               []struct{ Type, ReasonCode string }
}

func (s size) capability(name string) string {
	for _, c := range s.Capabilities {
		if c.Name == name {
			return c.Value
		}
	}
	return ""
}

type quota struct {
	Name                struct{ Value, LocalizedValue string }
	CurrentValue, Limit int
}

// size returns the zero value for one that the region lacks. The list takes seconds and seldom changes, so it is asked for once.
func (c *cloud) size(ctx context.Context, s *site, offer provider.Offer) (_ size, isTold bool) {
	question := s.subscription + "/" + offer.Region
	known, isKnown := c.knownSizes.Load(question)
	if !isKnown {
		all, err := c.sizes.Get(question, func() ([]size, error) {
			query := url.Values{"api-version": {"2021-07-01"}, "$filter": {"location eq " + quoted(offer.Region)}}
			all, err := list[size](ctx, s, s.inSubscription("Microsoft.Compute/skus"), query)
			return slices.DeleteFunc(all, func(one size) bool { return one.ResourceType != "virtualMachines" }), err
		})
		if err != nil || len(all) == 0 {
			return size{}, false
		}
		known, _ = c.knownSizes.LoadOrStore(question, all)
	}
	for _, one := range known.([]size) {
		if strings.EqualFold(one.Name, offer.InstanceType) {
			return one, true
		}
	}
	return size{}, true
}

// CheckStock implements vm.StockChecker. Azure tells of quotas and of sizes that a subscription may not have, but not of its stock.
func (c *cloud) CheckStock(ctx context.Context, offer provider.Offer, machines int) error {
	s, err := c.site(offer.Place, "")
	if err != nil {
		return vm.NotTold(err)
	}
	var quotas []quota
	var asking errgroup.Group
	asking.Go(func() (err error) {
		quotas, err = c.quotas.Get(s.subscription+"/"+offer.Region, func() ([]quota, error) {
			path := s.inSubscription("Microsoft.Compute/locations/" + url.PathEscape(offer.Region) + "/usages")
			return list[quota](ctx, s, path, url.Values{"api-version": {versionOf(machineKind)}})
		})
		return err
	})
	wanted, isTold := c.size(ctx, s, offer)
	quotaErr := asking.Wait()
	if refusal := wanted.refusal(offer); isTold && refusal != nil {
		return refusal
	} else if quotaErr != nil {
		return vm.NotTold(quotaErr)
	}
	// A size with some of its cores turned off counts them all.
	cores, _ := strconv.Atoi(wanted.capability("vCPUs"))
	needed, counted := machines*max(cores, int(offer.CPUs)), []string{"cores", wanted.Family}
	if offer.Spot {
		counted = []string{"lowPriorityCores"}
	}
	for _, q := range quotas {
		applies := slices.ContainsFunc(counted, func(name string) bool { return strings.EqualFold(name, q.Name.Value) })
		if applies && q.Limit-q.CurrentValue < needed {
			return provider.Errorf(provider.ThisTypeInRegion, "the quota %q has %d of %d vCPUs left, and %d are needed; "+
				"ask for more under Quotas in Azure's portal", q.Name.LocalizedValue, max(0, q.Limit-q.CurrentValue), q.Limit, needed)
		}
	}
	return nil
}

func (s size) refusal(offer provider.Offer) error {
	switch {
	case s.Name == "":
		return provider.Errorf(provider.ThisTypeInRegion, "it does not sell %s there", offer.InstanceType)
	case offer.Spot && s.capability("LowPriorityCapable") == "False":
		return provider.Errorf(provider.ThisTypeInRegion, "it does not sell %s as spot there", s.Name)
	}
	for _, restriction := range s.Restrictions {
		if restriction.Type == "Location" && !offer.Spot { // Azure does not say whether it bears on spot
			return provider.Errorf(provider.ThisTypeInRegion, "the subscription may not have %s there (%s)", s.Name, restriction.ReasonCode)
		}
	}
	return nil
}
