package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/store"
)

// Invoke implements Transport: it runs an operation here, if its caller may.
func (s *Service) Invoke(ctx context.Context, op *Operation, in Invocation) (err error) {
	if in.Call, err = s.Authorise(ctx, op, in); err != nil {
		return err
	}
	ctx = despiteFullDisk(ctx, in)
	if in.Call.RequestID == "" { // a server has done this as it queued the request
		err = s.Supersede(ctx, in)
	}
	if err == nil {
		err = op.run(ctx, s, in)
	}
	if op.Effect != Reads || HasCode(err, Forbidden) {
		if unwritten := s.audit(ctx, in.Call, op.auditEntry(in), err); unwritten != nil {
			in.Events.Warnf("%v", unwritten)
		}
	}
	return err
}

// Authorise checks the caller's role, and that what the request names is theirs.
// It returns the call as it is to run: in the workspace of those things.
func (s *Service) Authorise(ctx context.Context, op *Operation, in Invocation) (Call, error) {
	call, err := s.authorise(ctx, op, in)
	if HasCode(err, Forbidden) {
		_ = s.audit(ctx, in.Call, op.auditEntry(in), err) // it is refused either way
	}
	return call, err
}

func (s *Service) authorise(ctx context.Context, op *Operation, in Invocation) (Call, error) {
	call := in.Call
	if err := cmp.Or(call.Needs(op.Role, op.Name), call.checkBlocklist(op, in.Request)); err != nil {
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
		owner, err := ownerOf(ctx, state, target)
		if errors.Is(err, store.ErrNotFound) {
			continue
		} else if err != nil {
			return call, err
		} else if err := call.mayTouch(target, owner); err != nil {
			return call, err
		}
		workspaces = append(workspaces, owner.workspace)
	}
	if workspaces = slices.Compact(slices.Sorted(slices.Values(workspaces))); len(workspaces) == 0 {
		return call, nil
	}
	call = call.in(workspaces[0])
	for _, other := range workspaces[1:] {
		// In the wrong account, a cluster would seem to be gone.
		if !maps.Equal(call.Config.Vars, call.in(other).Config.Vars) {
			return call, errorf(Invalid, "the workspaces %s and %s use different cloud accounts; name the clusters of one at a time", workspaces[0], other)
		}
	}
	return call, nil
}

// in returns the call with another workspace active, if that one still exists.
func (c Call) in(workspace string) Call {
	if _, exists := c.Config.Server.Workspaces[workspace]; exists && workspace != c.Config.ActiveWorkspace() {
		c.Config = c.Config.In(workspace)
	}
	return c
}

// Needs refuses a caller whose role is less than that which something needs.
func (c Call) Needs(role Role, what string) error {
	if c.Member != nil && !c.Member.Role.atLeast(role) {
		return errorf(Forbidden, "%s needs the role %s, and yours is %s; ask an admin of this server", what, role, c.Member.Role)
	}
	return nil
}

func (c Call) mayTouch(target Target, owner ownership) error {
	switch {
	case !c.Owns(owner.ownerID):
		return errorf(Forbidden, "the %s %s is someone else's; only they and admins can use it", target.Kind, target.Name)
	case !c.Sees(owner.workspace):
		return errorf(Forbidden, "the %s %s is in the workspace %s, which you may no longer use; ask an admin", target.Kind, target.Name, owner.workspace)
	}
	return nil
}

// guard repeats Authorise each time that a record is read, as a name can change hands while an operation waits.
func (c Call) guard(record *store.Cluster) error {
	return c.mayTouch(Target{ClusterKind, record.Name}, ownership{record.OwnerID, record.Workspace})
}

// guardService is guard for a service or a pool.
func (c Call) guardService(record store.Service) error {
	return c.mayTouch(Target{ServiceKind, record.Name}, ownership{record.OwnerID, record.Workspace})
}

func (c Call) checkWorkspace(name string) error {
	known := slices.DeleteFunc(slices.Sorted(maps.Keys(c.Config.Server.Workspaces)), func(other string) bool { return !c.Sees(other) })
	switch {
	case c.Config.Server.Workspaces == nil, slices.Contains(known, name):
		return nil
	case len(known) == 0:
		return errorf(Forbidden, "you may use no workspace on this server; ask an admin to add you to one")
	case c.Member == nil:
		return fmt.Errorf("there is no workspace %q; there is %s", name, strings.Join(known, ", "))
	}
	return errorf(Forbidden, "there is no workspace %q that you may use; yours are %s", name, strings.Join(known, ", "))
}
