package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// regionsTimeout is short because a plan waits for the answer, and can do without the optional regions.
const regionsTimeout = 5 * time.Second

var errNotEnabled = errors.New("the account has not enabled the region")

// checkRegion says why the account cannot use a region. It asks the cloud only about one that an account may lack.
// A task that has named its region has no other price to be misled by, and its launch will tell.
func (p *Provider) checkRegion(ctx context.Context, region, named string) error {
	lister, isLister := p.cloud.(RegionLister)
	if !isLister || named != "" || !lister.IsOptional(region) {
		return nil
	}
	enabled, err := p.enabledRegions.Get("", func() ([]string, error) {
		ctx, cancel := context.WithTimeout(ctx, regionsTimeout)
		defer cancel()
		return lister.Regions(ctx)
	})
	if err != nil {
		return fmt.Errorf("could not ask whether the account has enabled the region: %w", err)
	} else if !slices.Contains(enabled, region) {
		return errNotEnabled
	}
	return nil
}
