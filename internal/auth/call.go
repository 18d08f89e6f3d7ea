// Package auth knows who a caller is and what they may do: accounts, tokens, roles, ownership, limits and the audit trail.
package auth

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/store"
)

// Call is what every operation is told about where it comes from. SaveCaller keeps one for later.
type Call struct {
	Caller Caller
	Config *config.Config
	Vars   environ.Vars
	// Command is the command line, with secrets masked.
	Command string
	// Async has a slow operation handed to a server, and end at once with an *AcceptedError.
	Async bool

	// Origin is set on any server, and RequestID while one runs a slow operation for a client.
	Origin    Origin
	RequestID string
	// Member is nil but on a team server. Without one, a caller may do anything.
	Member *Member
}

// Member is a caller's role and workspaces on a team server.
type Member struct {
	Role Role `json:"role"`
	// Workspaces are those that the caller may use.
	Workspaces []string `json:"workspaces"`
}

// Sees reports whether the caller may know what is in a workspace.
func (c Call) Sees(workspace string) bool {
	return c.Member == nil || c.Member.Role == Admin || workspace == "" || slices.Contains(c.Member.Workspaces, workspace)
}

// Owns reports whether the caller may read, enter and remove what belongs to an owner.
func (c Call) Owns(ownerID string) bool {
	return c.Member == nil || c.Member.Role == Admin || ownerID == c.Caller.ID
}

// InWorkspace returns the call with another workspace active, if that one still exists.
func (c Call) InWorkspace(workspace string) Call {
	if _, exists := c.Config.Server.Workspaces[workspace]; exists && workspace != c.Config.ActiveWorkspace() {
		c.Config = c.Config.In(workspace)
	}
	return c
}

// Needs refuses a caller whose role is less than that which something needs.
func (c Call) Needs(role Role, what string) error {
	if c.Member != nil && !c.Member.Role.atLeast(role) {
		return errcode.Errorf(errcode.Forbidden, "%s needs the role %s, and yours is %s; ask an admin of this server", what, role, c.Member.Role)
	}
	return nil
}

// MayUse refuses a caller who does not own a target, or who may not use its workspace.
func (c Call) MayUse(target Target, owner Ownership) error {
	switch {
	case !c.Owns(owner.OwnerID):
		return errcode.Errorf(errcode.Forbidden, "the %s %s is someone else's; only they and admins can use it", target.Kind, target.Name)
	case !c.Sees(owner.Workspace):
		return errcode.Errorf(errcode.Forbidden, "the %s %s is in the workspace %s, which you may no longer use; ask an admin",
			target.Kind, target.Name, owner.Workspace)
	}
	return nil
}

// MayUseCluster is MayUse for a cluster. Each read of a record repeats it, as a name can change hands while an operation waits.
func (c Call) MayUseCluster(record *store.Cluster) error {
	return c.MayUse(Target{ClusterKind, record.Name}, Ownership{record.OwnerID, record.Workspace})
}

// MayUseService is MayUse for a service or a pool.
func (c Call) MayUseService(record store.Service) error {
	return c.MayUse(Target{ServiceKind, record.Name}, Ownership{record.OwnerID, record.Workspace})
}

// CheckWorkspace refuses a workspace that does not exist, or that the caller may not use.
func (c Call) CheckWorkspace(name string) error {
	known := slices.DeleteFunc(slices.Sorted(maps.Keys(c.Config.Server.Workspaces)), func(other string) bool { return !c.Sees(other) })
	switch {
	case c.Config.Server.Workspaces == nil, slices.Contains(known, name):
		return nil
	case len(known) == 0:
		return errcode.Errorf(errcode.Forbidden, "you may use no workspace on this server; ask an admin to add you to one")
	case c.Member == nil:
		return fmt.Errorf("there is no workspace %q; there is %s", name, strings.Join(known, ", "))
	}
	return errcode.Errorf(errcode.Forbidden, "there is no workspace %q that you may use; yours are %s", name, strings.Join(known, ", "))
}

// MayUseJob is MayUse for a managed job.
func (c Call) MayUseJob(job *store.ManagedJob) error {
	return c.MayUse(Target{"managed job", strconv.Itoa(job.ID)}, Ownership{job.OwnerID, job.Workspace})
}
