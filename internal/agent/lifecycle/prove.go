package lifecycle

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/base/retry"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// outageLimit is how long a proof may fail for another cause than a refusal, such as throttling.
	outageLimit = 45 * time.Second
	// optionalProofTimeout bounds the proof of a node that can turn its machine off in any case.
	optionalProofTimeout = 3 * time.Second
)

// proveCluster returns why some node could not end itself under a policy. Only the head asks, so that no node is armed unless all can be.
func (m *Manager) proveCluster(ctx context.Context, policy wire.Policy) error {
	switch {
	case policy.Autodown == nil:
		return nil
	case m.recipe(policy).IsZero():
		return errors.New("this node has no way to remove itself, so autodown cannot be honoured")
	case m.node.Identity.Index > 0:
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, wire.ProofTimeout)
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	report := func(index int, problem string) {
		if problem != "" {
			fail(fmt.Errorf("%s cannot end itself: %s", wire.NodeName(index), problem))
		}
	}
	var own sync.WaitGroup
	own.Go(func() { report(0, m.endingProblem(ctx, policy)) })
	// A worker that does not answer must not keep the others from being armed. Passing the policy on reports it.
	m.node.Workers.Each(ctx, func(index int, conn *wire.Conn) error {
		problem, err := wire.ProveRecipe.Call(ctx, conn, policy)
		report(index, problem)
		return err
	})
	own.Wait()
	return context.Cause(ctx)
}

// reportProblem says why the head could not make a policy's report, or is empty.
func (m *Manager) reportProblem(ctx context.Context, policy wire.Policy) string {
	recipe := m.recipe(policy)
	if policy.Autodown == nil || recipe.Proof == nil || !recipe.Proof.OfReport {
		return ""
	}
	if err := prove(ctx, recipe); err != nil {
		return err.Error()
	}
	return ""
}

func (m *Manager) proveForHead(ctx context.Context, policy wire.Policy) (string, error) {
	return m.endingProblem(ctx, policy), nil
}

// endingProblem says why this node could not end itself under a policy, or is empty.
func (m *Manager) endingProblem(ctx context.Context, policy wire.Policy) string {
	recipe, cannotPowerOff := m.recipe(policy), m.node.Identity.PowerOffProblem
	if recipe.PowerOff && cannotPowerOff != "" {
		return cannotPowerOff
	}
	if recipe.Proof != nil && recipe.Proof.OfReport {
		return ""
	}
	if recipe.OrPowerOff && cannotPowerOff == "" {
		ctx, cancel := context.WithTimeout(ctx, optionalProofTimeout)
		defer cancel()
		if err := prove(ctx, recipe); err != nil {
			slog.Warn("unless this changes, autodown will only turn the machine off", "error", err)
		}
		return ""
	}
	if err := prove(ctx, recipe); err != nil {
		return err.Error()
	}
	return ""
}

// prove makes a recipe's harmless call until that succeeds, or has failed for longer than a new grant or an outage explains.
func prove(ctx context.Context, recipe wire.Recipe) error {
	proof := recipe.Proof
	if proof == nil {
		return nil
	}
	start := time.Now()
	var failure error
	policy := retry.Policy{Pause: 150 * time.Millisecond, Growth: 2, MaxPause: 12 * time.Second, Jitter: 1.0 / 3}
	err := policy.Do(ctx, func(int) error {
		reply, err := fetch(ctx, proof.Call)
		if err == nil && bytes.Contains(reply, []byte(proof.Says)) {
			return nil
		} else if err == nil {
			err = fmt.Errorf("it was %w %s", errRefused, proof.Says)
		}
		limit, advice := max(proof.GrantDelay, outageLimit), "check that the node can reach the API, directly or through HTTPS_PROXY"
		if errors.Is(err, errRefused) || errors.Is(err, errNotFound) {
			limit, advice = proof.GrantDelay, cmp.Or(proof.Advice, "check the rights of its credentials")
		}
		failure = fmt.Errorf("%w; %s", err, advice)
		return retry.If(time.Since(start) < limit, failure)
	})
	if err != nil {
		return failure // it says more than the end of ctx does
	}
	return nil
}
