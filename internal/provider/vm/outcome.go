package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// NoteStore is a cloud with a free place, such as a tag or a name, for a short text that outlasts a cluster's machines.
// A note has at most 49 lower-case letters, digits and dashes. Sweep removes it.
type NoteStore interface {
	// NoteCall returns the call by which a machine leaves a note, and gives it the right to. The call's body holds the text as it is.
	// Under Facts.NotesMayFail it may return ErrNoNotes.
	NoteCall(ctx context.Context, from NoteWriter, text string) (wire.HTTPCall, error)
	// Notes returns the latest note of a cluster, and perhaps earlier ones.
	Notes(ctx context.Context, ref provider.Ref) ([]string, error)
}

// ErrNoNotes means that a cluster has no place for a note.
var ErrNoNotes = errors.New("the cluster cannot keep a note")

const (
	// readyNote is what a head writes as it is armed, under Facts.NotesMayFail. Without it, the lack of an outcome says nothing.
	readyNote = "ready"
	// noteDelay is how long that may fail after NoteCall has granted the right.
	noteDelay = 90 * time.Second
)

// NoteWriter is the machine that leaves a note.
type NoteWriter struct {
	Ref     provider.Ref
	Machine Machine
	// PublicKey is the cluster's, as in Order.
	PublicKey string
}

// signature begins a head's notes, so that one from an earlier cluster of the same name is never taken for them.
func signature(head provider.Node) string { return fmt.Sprintf("%.6s-", head.Instance) }

// PrepareOutcome implements provider.OutcomeRecorder.
func (p *Provider) PrepareOutcome(ctx context.Context, ref provider.Ref, nodes []provider.Node) (*wire.HTTPCall, []wire.Recipe, error) {
	recipes, err := p.PrepareAutostop(ctx, ref, &task.Autostop{Down: true})
	noteStore, keepsNotes := p.cloud.(NoteStore)
	if err != nil || !keepsNotes {
		return nil, recipes, err
	}
	signer, err := p.signer(ctx, ref)
	if err != nil {
		return nil, nil, err
	}
	machines, err := p.list(ctx, ref)
	if err != nil {
		return nil, nil, err
	}
	head := slices.IndexFunc(machines, func(m Machine) bool { return m.ID == nodes[0].ID })
	if head < 0 {
		return nil, nil, fmt.Errorf("the head of %s is gone", ref.Name)
	}
	report, err := noteStore.NoteCall(ctx, NoteWriter{ref, machines[head], keyLine(signer.PublicKey())}, signature(nodes[0])+wire.SummaryMark)
	if errors.Is(err, ErrNoNotes) {
		return nil, recipes, nil
	} else if err != nil {
		return nil, nil, fmt.Errorf("letting the head record the job's outcome: %w", err)
	}
	if p.facts().NotesMayFail {
		ready := report
		ready.Body = strings.Replace(report.Body, wire.SummaryMark, readyNote, 1)
		recipes[0].Proof = &wire.Proof{Call: ready, GrantDelay: noteDelay, OfReport: true}
	}
	return &report, recipes, nil
}

// ReadOutcome implements provider.OutcomeReader.
func (p *Provider) ReadOutcome(ctx context.Context, ref provider.Ref, nodes []provider.Node) (*wire.Outcome, error) {
	noteStore, keepsNotes := p.cloud.(NoteStore)
	if !keepsNotes {
		return nil, p.checkPreempted(ctx, ref, nodes)
	}
	notes, err := noteStore.Notes(ctx, ref)
	var kept []wire.Outcome
	for _, note := range notes {
		summary, signed := strings.CutPrefix(note, signature(nodes[0]))
		if outcome := wire.ParseSummary(summary); signed && outcome != nil {
			kept = append(kept, *outcome)
		}
	}
	if len(kept) == 0 && err == nil && p.facts().NotesMayFail && !slices.Contains(notes, signature(nodes[0])+readyNote) {
		return nil, p.checkPreempted(ctx, ref, nodes)
	} else if len(kept) == 0 {
		return nil, err
	}
	slices.SortFunc(kept, func(a, b wire.Outcome) int { return b.Job.Ended.Compare(a.Job.Ended) })
	kept[0].Others = kept[1:]
	return &kept[0], err
}

// checkPreempted returns provider.ErrOutcomeUnknown unless the cloud says that it took one of the nodes away.
func (p *Provider) checkPreempted(ctx context.Context, ref provider.Ref, nodes []provider.Node) error {
	machines, err := p.list(ctx, ref)
	if err != nil {
		return err
	}
	for _, m := range machines {
		if m.Preempted && slices.ContainsFunc(nodes, func(n provider.Node) bool { return n.ID == m.ID }) {
			return nil
		}
	}
	return provider.ErrOutcomeUnknown
}
