package auth

import (
	"cmp"
	"context"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	auditTimeout = 30 * time.Second
	maxAuditText = 1000
)

// Audit records how something ended. Only a server keeps a trail.
func (a *Accounts) Audit(ctx context.Context, call Call, entry store.AuditEntry, failure error) error {
	if a.Hosting == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), auditTimeout)
	defer cancel()
	state, err := a.State.Open(ctx)
	if err != nil {
		return err
	}
	entry.Time, entry.UserID, entry.UserName = time.Now(), call.Caller.ID, call.Caller.Name
	entry.Address, entry.RequestID, entry.Outcome = call.Origin.Address, call.RequestID, cmp.Or(entry.Outcome, "done")
	if call.Config != nil {
		entry.Workspace = call.Config.ActiveWorkspace()
	}
	if failure != nil {
		entry.Outcome, entry.Detail = "failed", failure.Error()
		if errcode.Is(failure, errcode.Forbidden) {
			entry.Outcome = "refused"
		}
	}
	for _, text := range []*string{&entry.Targets, &entry.Workspace, &entry.Detail} {
		*text = (*text)[:min(len(*text), maxAuditText)]
	}
	return state.AddAuditEntry(ctx, entry)
}
