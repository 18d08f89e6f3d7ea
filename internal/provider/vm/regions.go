package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// regionsTimeout is short because a plan waits for the answer, and can do without the optional regions.
const regionsTimeout = 5 * time.Second

var errNotEnabled = errors.New("the account has not enabled the region")

// regionCheck returns a function that says why the account cannot use a region.
// It asks the cloud at most once, and only if it is given a region that an account may lack.
// A task that has named its region has no other price to be misled by, and its launch will tell.
func (p *Provider) regionCheck(ctx context.Context, named string) func(region string) error {
	lister, isLister := p.cloud.(RegionLister)
	enabled := sync.OnceValues(func() ([]string, error) { return p.enabledRegions(ctx, lister) })
	return func(region string) error {
		if !isLister || named != "" || !lister.IsOptional(region) {
			return nil
		}
		regions, err := enabled()
		if err != nil {
			return fmt.Errorf("could not ask whether the account has enabled the region: %w", err)
		} else if !slices.Contains(regions, region) {
			return errNotEnabled
		}
		return nil
	}
}

func (p *Provider) enabledRegions(ctx context.Context, lister RegionLister) ([]string, error) {
	p.mu.Lock()
	known := p.enabled
	p.mu.Unlock()
	if known != nil {
		return known, nil
	}
	ctx, cancel := context.WithTimeout(ctx, regionsTimeout)
	defer cancel()
	regions, err := lister.Regions(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.enabled = regions
	return regions, err
}
