package api

import (
	"context"
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/store"
)

// Role is what someone may do on a team server.
type Role string

// The roles.
const (
	Viewer Role = "viewer"
	User   Role = "user"
	Admin  Role = "admin"
)

// Roles lists the roles, least first.
func Roles() []Role { return []Role{Viewer, User, Admin} }

func (r Role) atLeast(least Role) bool {
	return slices.Index(Roles(), r) >= slices.Index(Roles(), least)
}

// Kind is a kind of thing that has an owner.
type Kind string

// The kinds. Each has a case in ownerOf.
const (
	ClusterKind Kind = "cluster"
	RequestKind Kind = "request"
	VolumeKind  Kind = "volume"
	BucketKind  Kind = "bucket"
	ServiceKind Kind = "service"
)

// Target is a thing that a request acts on. On a team server only its owner and admins may.
type Target struct {
	Kind Kind
	Name string
}

// Targeted is a request that names what it acts on. An operation that lists
// things instead filters them with Call.Sees and Call.Owns.
type Targeted interface{ Targets() []Target }

func targets(kind Kind, names ...string) []Target {
	all := make([]Target, len(names))
	for i, name := range names {
		all[i] = Target{kind, name}
	}
	return all
}

// OnCluster is, or is embedded in, a request about one cluster.
type OnCluster struct {
	Cluster string `json:"cluster"`
}

// Targets implements Targeted.
func (r OnCluster) Targets() []Target { return targets(ClusterKind, r.Cluster) }

// OnClusters is, or is embedded in, a request about several clusters.
type OnClusters struct {
	Clusters []string `json:"clusters"`
}

// Targets implements Targeted.
func (r OnClusters) Targets() []Target { return targets(ClusterKind, r.Clusters...) }

// ownership is whose a thing is, and where. An empty workspace is one that everyone sees.
type ownership struct{ ownerID, workspace string }

// ownerOf fails with store.ErrNotFound if there is no such thing.
func ownerOf(ctx context.Context, state *store.Store, target Target) (ownership, error) {
	switch target.Kind {
	case BucketKind:
		b, err := state.Bucket(ctx, target.Name)
		return ownership{ownerID: b.OwnerID}, err
	case ServiceKind:
		v, err := state.Service(ctx, target.Name)
		return ownership{v.OwnerID, v.Workspace}, err
	case VolumeKind:
		v, err := state.Volume(ctx, target.Name)
		return ownership{v.OwnerID, v.Workspace}, err
	case ClusterKind:
		c, err := state.Cluster(ctx, target.Name)
		if err != nil {
			return ownership{}, err
		}
		return ownership{c.OwnerID, c.Workspace}, nil
	case RequestKind:
		r, err := state.Request(ctx, target.Name)
		return ownership{ownerID: r.UserID}, err
	default:
		return ownership{}, fmt.Errorf("the owner of a %s cannot be looked up", target.Kind)
	}
}

// Sees reports whether the caller may know what is in a workspace.
func (c Call) Sees(workspace string) bool {
	return c.Member == nil || c.Member.Role == Admin || workspace == "" || slices.Contains(c.Member.Workspaces, workspace)
}

// Owns reports whether the caller may read, enter and remove what belongs to an owner.
func (c Call) Owns(ownerID string) bool {
	return c.Member == nil || c.Member.Role == Admin || ownerID == c.Caller.ID
}

// Member is a caller's standing on a team server.
type Member struct {
	Role Role `json:"role"`
	// Workspaces are those that the caller may use.
	Workspaces []string `json:"workspaces"`
}
