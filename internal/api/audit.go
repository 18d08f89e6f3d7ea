package api

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	auditTimeout   = 30 * time.Second
	maxAuditText   = 1000
	maxAuditPage   = 10_000
	usualAuditPage = 100
)

// AuditEntry is one thing that someone did, or was refused.
type AuditEntry = store.AuditEntry

// subjected is a request that says for the audit trail what it is about, beyond any targets.
type subjected interface{ subject() string }

// TargetNames lists the names of what an invocation acts on.
func (in Invocation) TargetNames() (names []string) {
	if request, ok := in.Request.(Targeted); ok {
		for _, target := range request.Targets() {
			names = append(names, target.Name)
		}
	}
	return names
}

func (op *Operation) auditEntry(in Invocation) AuditEntry {
	names := in.TargetNames()
	if request, ok := in.Request.(subjected); ok {
		names = append(names, request.subject())
	}
	return AuditEntry{Action: op.Name, Targets: strings.TrimSpace(strings.Join(names, " "))}
}

// AuditAccepted records that a request has been queued, so that it is on the trail even if it never ends.
func (s *Service) AuditAccepted(ctx context.Context, op *Operation, in Invocation) error {
	entry := op.auditEntry(in)
	entry.Outcome = "accepted"
	return s.audit(ctx, in.Call, entry, nil)
}

// audit records how something ended. Only a server keeps a trail.
func (s *Service) audit(ctx context.Context, call Call, entry AuditEntry, failure error) error {
	if s.hosting == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), auditTimeout)
	defer cancel()
	state, err := s.Store(ctx)
	if err != nil {
		return err
	}
	entry.Time, entry.UserID, entry.UserName = time.Now(), call.Caller.ID, call.Caller.Name
	entry.Address, entry.RequestID, entry.Outcome = call.Origin.Address, call.RequestID, cmp.Or(entry.Outcome, "done")
	if call.Config != nil {
		entry.Workspace = call.Config.ActiveWorkspace()
	}
	if failure != nil {
		if entry.Outcome, entry.Detail = "failed", failure.Error(); HasCode(failure, Forbidden) {
			entry.Outcome = "refused"
		}
	}
	for _, text := range []*string{&entry.Targets, &entry.Workspace, &entry.Detail} {
		*text = (*text)[:min(len(*text), maxAuditText)]
	}
	return state.AddAuditEntry(ctx, entry)
}

// AuditRequest picks the latest entries of the trail.
type AuditRequest struct {
	User   string    `json:"user,omitempty"`
	Before time.Time `json:"before,omitzero"`
	// Limit is 100 by default, and 10,000 at most.
	Limit int `json:"limit,omitempty"`
}

// AuditTrail lists who did what, newest first.
func (s *Service) AuditTrail(ctx context.Context, _ Call, req AuditRequest, _ event.Sink) ([]AuditEntry, error) {
	if req.Limit < 0 || req.Limit > maxAuditPage {
		return nil, errorf(Invalid, "the limit must be from 1 to %d", maxAuditPage)
	}
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	return state.AuditTrail(ctx, strings.ToLower(req.User), req.Before, cmp.Or(req.Limit, usualAuditPage))
}
