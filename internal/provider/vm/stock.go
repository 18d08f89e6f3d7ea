package vm

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/aloft-run/aloft/internal/provider"
)

const (
	// stockTimeout is short because a launch can do without the answer.
	stockTimeout = 10 * time.Second
	// answerLasts is long enough for one round of failover to ask each question once, and shorter than the pause between rounds.
	answerLasts = 25 * time.Second
)

// StockChecker is a cloud that tells of its stock, or of the account's quotas, without being asked for a machine.
type StockChecker interface {
	// CheckStock returns a *provider.Error if that many machines of a resolved offer certainly cannot be had now.
	// Any other error means that the cloud did not tell. It is called for many offers at once, and creates nothing.
	CheckStock(ctx context.Context, offer provider.Offer, machines int) error
}

// CheckStock implements provider.StockChecker.
func (p *Provider) CheckStock(ctx context.Context, offer provider.Offer, nodes int) error {
	checker, tells := p.cloud.(StockChecker)
	if !tells {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stockTimeout)
	defer cancel()
	// Credentials that may not read quotas may still launch, so a refusal of the whole account is left for the launch to meet.
	if err := checker.CheckStock(ctx, offer, nodes/max(1, offer.Hosts)); isRefusal(err) && provider.ScopeOf(err) < provider.ThisProvider {
		return err
	}
	return nil
}

// Answers keeps a cloud's recent answers by question, such as the quotas of each region. The zero value is ready.
type Answers[T any] struct {
	asking singleflight.Group
	kept   sync.Map
}

type answer[T any] struct {
	value T
	err   error
	at    time.Time
}

// Get calls ask, unless the question is being asked or was lately. A failure is kept too, so that it delays a launch only once.
func (a *Answers[T]) Get(question string, ask func() (T, error)) (T, error) {
	got, _, _ := a.asking.Do(question, func() (any, error) {
		if known, ok := a.kept.Load(question); ok && time.Since(known.(answer[T]).at) < answerLasts {
			return known, nil
		}
		value, err := ask()
		fresh := answer[T]{value, err, time.Now()}
		a.kept.Store(question, fresh)
		return fresh, nil
	})
	return got.(answer[T]).value, got.(answer[T]).err
}
