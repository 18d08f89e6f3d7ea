package auth

import (
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/store"
)

// Kind is a kind of thing that has an owner.
type Kind string

// The kinds. Each has a case in OwnerOf.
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

// Ownership is whose a thing is, and where. An empty workspace is one that everyone sees.
type Ownership struct{ OwnerID, Workspace string }

// OwnerOf fails with store.ErrNotFound if there is no such thing.
func OwnerOf(ctx context.Context, state *store.Store, target Target) (Ownership, error) {
	switch target.Kind {
	case BucketKind:
		b, err := state.Bucket(ctx, target.Name)
		return Ownership{OwnerID: b.OwnerID}, err
	case ServiceKind:
		v, err := state.Service(ctx, target.Name)
		return Ownership{v.OwnerID, v.Workspace}, err
	case VolumeKind:
		v, err := state.Volume(ctx, target.Name)
		return Ownership{v.OwnerID, v.Workspace}, err
	case ClusterKind:
		c, err := state.Cluster(ctx, target.Name)
		if err != nil {
			return Ownership{}, err
		}
		return Ownership{c.OwnerID, c.Workspace}, nil
	case RequestKind:
		r, err := state.Request(ctx, target.Name)
		return Ownership{OwnerID: r.UserID}, err
	default:
		return Ownership{}, fmt.Errorf("the owner of a %s cannot be looked up", target.Kind)
	}
}
