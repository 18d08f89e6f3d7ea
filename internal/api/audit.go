package api

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

const (
	maxAuditPage   = 10_000
	usualAuditPage = 100
)

// AuditEntry is one thing that someone did, or was refused.
type AuditEntry struct {
	Time      time.Time `json:"time"`
	UserID    string    `json:"user_id"`
	UserName  string    `json:"user_name"`
	Address   string    `json:"address,omitempty"`
	Action    string    `json:"action"`
	Targets   string    `json:"targets,omitempty"`
	Workspace string    `json:"workspace,omitempty"`
	RequestID string    `json:"request_id,omitempty"`
	// Outcome is accepted, done, failed or refused.
	Outcome string `json:"outcome"`
	Detail  string `json:"detail,omitempty"`
}

// audited is a request that says for the audit trail what it is about, beyond any targets.
type audited interface{ subject() string }

// TargetNames lists the names of what an invocation acts on.
func (in Invocation) TargetNames() (names []string) {
	if request, ok := in.Request.(Targeted); ok {
		for _, target := range request.Targets() {
			names = append(names, target.Name)
		}
	}
	return names
}

func (op *Operation) auditEntry(in Invocation) store.AuditEntry {
	names := in.TargetNames()
	if request, ok := in.Request.(audited); ok {
		names = append(names, request.subject())
	}
	if volume, ok := in.Request.(*task.VolumeSpec); ok {
		names = append(names, volume.Name)
	}
	if revoked, ok := in.Result.(*Token); ok && revoked.ID != "" { // the request has only an ID or a secret
		names = []string{revoked.ID, "of", revoked.User.Name, strconv.Quote(revoked.Label)}
	}
	return store.AuditEntry{Action: op.Name, Targets: strings.TrimSpace(strings.Join(names, " "))}
}

// AuditAccepted records that a request has been queued, so that it is on the trail even if it never ends.
func (s *Service) AuditAccepted(ctx context.Context, op *Operation, in Invocation) error {
	entry := op.auditEntry(in)
	entry.Outcome = "accepted"
	return s.Accounts.Audit(ctx, in.Call, entry, nil)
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
		return nil, errcode.Errorf(errcode.Invalid, "the limit must be from 1 to %d", maxAuditPage)
	}
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	entries, err := state.AuditTrail(ctx, strings.ToLower(req.User), req.Before, cmp.Or(req.Limit, usualAuditPage))
	return convertAll(entries, func(e store.AuditEntry) AuditEntry { return AuditEntry(e) }), err
}
