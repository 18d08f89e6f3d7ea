package jobs

import (
	"context"
	"errors"
	"testing"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// lossReport is an Infra that only answers FindLoss.
type lossReport struct {
	Infra
	loss *provider.Loss
	err  error
}

func (r lossReport) FindLoss(context.Context, AttemptSpec) (*provider.Loss, error) {
	return r.loss, r.err
}

func TestOnlyACancellationThatNobodyAskedForIsOverturned(t *testing.T) {
	worker := lossReport{loss: &provider.Loss{Cause: "worker1 is gone"}}
	cancelled, failed := outcome{status: store.JobCancelled}, outcome{status: store.JobFailed}
	own := &wire.Outcome{Attempt: AttemptSpec{Job: &store.ManagedJob{}}.ID()}
	for name, test := range map[string]struct {
		found     lossReport
		status    store.JobStatus
		asked     *store.Cancellation
		had, want outcome
	}{
		"a worker is lost": {found: worker, had: cancelled, want: outcome{
			status: store.JobRecovering, cause: "worker1 is gone", lost: true,
		}},
		"the user cancelled":           {found: worker, asked: &store.Cancellation{}, had: cancelled, want: cancelled},
		"it was being ended":           {found: worker, status: store.JobCancelling, had: cancelled, want: cancelled},
		"it failed":                    {found: worker, had: failed, want: failed},
		"all nodes are well":           {had: cancelled, want: cancelled},
		"the provider is silent":       {found: lossReport{err: errors.New("timeout")}, had: cancelled, want: cancelled},
		"the head has gone since":      {found: lossReport{loss: &provider.Loss{HeadGone: true}}, had: cancelled, want: cancelled},
		"its nodes gave themselves up": {found: lossReport{loss: &provider.Loss{Outcome: own}}, had: cancelled, want: cancelled},
	} {
		r := newRun(&Controller{Infra: test.found}, &store.ManagedJob{Cancel: test.asked, Tasks: []store.JobTask{{Status: test.status}}})
		if got := r.tasks[0].unlessRevokedForLoss(t.Context(), test.had); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}
