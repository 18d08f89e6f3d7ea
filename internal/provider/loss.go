package provider

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/wire"
)

// Loss is a provider's word that a cluster is no longer whole.
type Loss struct {
	Cause string
	// HeadGone means that there is no point in asking the head for anything.
	HeadGone bool
	// Outcome is that of a managed job which had ended before.
	Outcome *wire.Outcome
	// OutcomeUnknown means that the job may have ended and released the nodes, which had nowhere to record that.
	OutcomeUnknown bool
}

// LossWatcher is a provider that hears of the loss of a node, and need not be polled.
type LossWatcher interface {
	// AwaitLoss returns once one of the nodes is gone or lost. One that only does not
	// answer is neither, nor is one that is still within the grace of an orderly shutdown.
	AwaitLoss(ctx context.Context, ref Ref, nodes []Node) (*Loss, error)
	// FindLoss looks once, and counts a node that is shutting down. It returns nil if all are well.
	FindLoss(ctx context.Context, ref Ref, nodes []Node) (*Loss, error)
}

// OutcomeRecorder is a provider that keeps the outcome of a managed job in a place that outlasts the nodes.
type OutcomeRecorder interface {
	// PrepareOutcome returns how the head reports the outcome, and how each node ends itself but not that place.
	// The report is nil if the cluster has no such place.
	PrepareOutcome(ctx context.Context, ref Ref, nodes []Node) (report *wire.HTTPCall, recipes []wire.Recipe, err error)
}

// OutcomeReader is an OutcomeRecorder that is no LossWatcher, and so is asked for the outcome separately.
type OutcomeReader interface {
	// ReadOutcome returns what the head of the nodes has reported, or nil if the job had not ended when they were lost.
	// It returns ErrOutcomeUnknown if it cannot tell.
	ReadOutcome(ctx context.Context, ref Ref, nodes []Node) (*wire.Outcome, error)
}

// ErrOutcomeUnknown means that nodes are gone, and that nothing says whether they were taken away or released themselves.
var ErrOutcomeUnknown = errors.New("the job's outcome was not kept")

// Loss compares an inventory with the nodes that a cluster had. It is nil if none is gone, dead or off.
func (i Inventory) Loss(had []Node) *Loss {
	var loss Loss
	var causes []string
	for _, old := range had {
		at := slices.IndexFunc(i.Nodes, func(n Node) bool { return n.Instance == old.Instance })
		switch {
		case at < 0:
			causes = append(causes, wire.NodeName(old.Index)+" is gone")
		case i.Nodes[at].Dead, i.Nodes[at].Stopped:
			causes = append(causes, wire.NodeName(old.Index)+": "+i.Nodes[at].Problem)
		default:
			continue
		}
		loss.HeadGone = loss.HeadGone || old.Index == 0
	}
	if len(causes) == 0 {
		return nil
	}
	if len(i.Causes) > 0 {
		causes = i.Causes
	}
	const most = 3
	loss.Cause = strings.Join(causes[:min(len(causes), most)], "; ")
	if i.Ended != nil {
		loss.Outcome = i.Ended.Outcome
	}
	return &loss
}
