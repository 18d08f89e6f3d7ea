package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/catalog"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/remote"
)

const (
	// listingLag is how long a cloud may take to list a machine that it has accepted.
	listingLag   = 30 * time.Second
	checkTimeout = 20 * time.Second
	// maxParallel bounds the calls that one cluster makes at once.
	maxParallel = 16
)

// Provider is a Cloud as the core needs it.
type Provider struct {
	env       provider.Env
	cloud     Cloud
	prices    *catalog.Catalog
	logins    logins
	installer *remote.Installer
	// facts is put off until a command needs it, as every command makes every provider.
	facts func() Facts

	// lost holds each Ref.Launch that has been told that its name is taken.
	lost      sync.Map
	vacancies vacancies
	// pending has the *pendingCreates of each region.
	pending        sync.Map
	enabledRegions Answers[[]string]

	mu      sync.Mutex
	account *Account
}

// New makes a provider of a cloud.
func New(env provider.Env, cloud Cloud) *Provider {
	return &Provider{
		env: env, cloud: cloud, prices: catalog.New(env.Vars), facts: sync.OnceValue(cloud.Facts),
		installer: remote.NewInstaller(env.Agents),
	}
}

// Cloud returns the API under the provider.
func (p *Provider) Cloud() Cloud { return p.cloud }

func (p *Provider) settings() config.Cloud { return p.env.Config.Cloud(p.facts().Name) }

// Traits implements provider.Provider.
func (p *Provider) Traits() provider.Traits {
	facts := p.facts()
	shared := []string{eccKey}
	if !p.rentsContainers() {
		shared = append(shared, "docker")
	}
	return provider.Traits{
		Name: facts.Name, Title: facts.Title, LocatorVars: facts.LocatorVars, ListingLag: listingLag, SpotNotice: facts.Notice,
		ConfigKeys:       append([]string{"ssh_proxy_command", "use_internal_ips", "capabilities"}, facts.ConfigKeys...),
		SharedConfigKeys: shared, LongestCloudName: facts.LongestCloudName,
	}
}

// Configured implements provider.Provider. Naming a cloud in the config counts,
// which is how a machine's own identity comes to be used. On a team server any user can add a section, so only allowed_clouds does.
func (p *Provider) Configured() bool {
	_, hasSection := p.env.Config.Clouds[p.facts().Name]
	return hasSection && !p.env.Team || slices.Contains(p.env.Config.AllowedClouds, p.facts().Name) || p.cloud.Configured()
}

func (p *Provider) notSetUp() error {
	return provider.Errorf(provider.ThisProvider, "no credentials were found; %s", p.facts().Setup)
}

// Check implements provider.Provider.
func (p *Provider) Check(ctx context.Context) []provider.RegionCheck {
	asking, cancel := context.WithTimeout(ctx, 3*checkTimeout) // a check does not wait out all throttling
	defer cancel()
	account, err := p.whoAmI(asking)
	if err != nil {
		return []provider.RegionCheck{{Problem: err.Error()}}
	}
	return []provider.RegionCheck{{Notes: slices.Concat(account.Notes, p.permissionNotes(ctx))}}
}

func (p *Provider) whoAmI(ctx context.Context) (Account, error) {
	if !p.Configured() {
		return Account{}, p.notSetUp()
	}
	p.mu.Lock()
	known := p.account
	p.mu.Unlock()
	if known != nil {
		return *known, nil
	}
	asking, cancel := withAnswerTimeout(ctx, checkTimeout)
	defer cancel()
	account, err := p.cloud.Account(asking)
	if err != nil {
		if ctx.Err() == nil && asking.Err() != nil {
			err = fmt.Errorf("it did not answer within %s: %w", checkTimeout, err)
		}
		return account, &provider.Error{Scope: provider.ThisProvider, Err: err}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.account = &account
	return account, nil
}

// AgentDigest implements provider.Provider.
func (p *Provider) AgentDigest(ctx context.Context) (string, error) { return p.env.Agents.Digest(ctx) }

// pacer spaces out the polls of one wait: quickly at first, as some clouds are quick.
type pacer struct{ waits int }

func (p *pacer) wait(ctx context.Context, longest time.Duration) error {
	p.waits++
	return wake.After(ctx, polling(longest).Delay(p.waits))
}

// pollEvery is the longest pause between two lists.
const pollEvery = 3 * time.Second

func (p *Provider) pollEvery() time.Duration { return max(pollEvery, p.facts().PollEvery) }

// Retry repeats a call while it fails in a way that passes, for at most a limit.
func Retry(ctx context.Context, limit time.Duration, passing func(error) bool, call func() error) error {
	var failure error
	policy := polling(pollEvery)
	policy.Limit = max(limit, time.Nanosecond) // a limit of zero allows one attempt
	err := policy.Do(ctx, func(int) error {
		failure = call()
		return retry.If(failure != nil && passing(failure), failure)
	})
	if !errors.Is(err, failure) { // ctx ended during a pause
		return errors.Join(failure, err)
	}
	return err
}

// polling starts quickly, and slows down to the longest pause.
func polling(longest time.Duration) retry.Policy {
	return retry.Policy{Pause: 50 * time.Millisecond, Growth: 1.5, MaxPause: longest}
}

func isRefusal(err error) bool {
	_, classified := errors.AsType[*provider.Error](err)
	return classified
}
