package api

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/store"
)

// Invoke implements Transport: it runs an operation here, if its caller may.
func (s *Service) Invoke(ctx context.Context, op *Operation, in Invocation) (err error) {
	if in.Call, err = s.Authorise(ctx, op, in); err != nil {
		return err
	}
	ctx = withBestEffortStore(ctx, in)
	if in.Call.RequestID == "" { // a server has done this as it queued the request
		err = s.Supersede(ctx, in)
	}
	if err == nil {
		err = op.run(ctx, s, in)
	}
	if op.Effect != Reads || errcode.Is(err, errcode.Forbidden) {
		if unwritten := s.Accounts.Audit(ctx, in.Call, op.auditEntry(in), err); unwritten != nil {
			in.Events.Warnf("%v", unwritten)
		}
	}
	return err
}

// Authorise checks the caller's role, and that what the request names is theirs.
// It returns the call as it is to run: in the workspace of those things.
func (s *Service) Authorise(ctx context.Context, op *Operation, in Invocation) (Call, error) {
	call, err := s.authorise(ctx, op, in)
	if errcode.Is(err, errcode.Forbidden) {
		_ = s.Accounts.Audit(ctx, in.Call, op.auditEntry(in), err) // it is refused either way
	}
	return call, err
}

func (s *Service) authorise(ctx context.Context, op *Operation, in Invocation) (Call, error) {
	call := in.Call
	if err := cmp.Or(call.Needs(op.Role, op.Name), checkBlocklist(call, op, in.Request)); err != nil {
		return call, err
	}
	request, targeted := in.Request.(Targeted)
	if !targeted || call.Member == nil && len(call.Config.Server.Workspaces) <= 1 {
		return call, nil
	}
	state, err := s.Store(ctx)
	if err != nil {
		return call, err
	}
	var workspaces []string
	for _, target := range request.Targets() {
		owner, err := auth.OwnerOf(ctx, state, target)
		if errors.Is(err, store.ErrNotFound) {
			continue
		} else if err != nil {
			return call, err
		} else if err := call.MayUse(target, owner); err != nil {
			return call, err
		}
		workspaces = append(workspaces, owner.Workspace)
	}
	if workspaces = slices.Compact(slices.Sorted(slices.Values(workspaces))); len(workspaces) == 0 {
		return call, nil
	}
	call = call.InWorkspace(workspaces[0])
	for _, other := range workspaces[1:] {
		// In the wrong account, a cluster would seem to be gone.
		if !maps.Equal(call.Config.Vars, call.InWorkspace(other).Config.Vars) {
			return call, errcode.Errorf(errcode.Invalid, "the workspaces %s and %s use different cloud accounts; name the clusters of one at a time",
				workspaces[0], other)
		}
	}
	return call, nil
}
