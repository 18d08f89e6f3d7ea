package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/admission"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// The states of a volume.
const (
	VolumeReady    = "READY"
	VolumeInUse    = "IN_USE"
	VolumeNotReady = "NOT_READY"
)

// Volume is a volume as its provider finds it.
type Volume struct {
	task.VolumeSpec
	Infra     string    `json:"infra"`
	CloudName string    `json:"cloud_name,omitempty"`
	User      string    `json:"user"`
	Workspace string    `json:"workspace"`
	Created   time.Time `json:"created"`
	LastUse   time.Time `json:"last_use,omitzero"`
	Status    string    `json:"status"`
	Message   string    `json:"message,omitempty"`
	UsedBy    []string  `json:"used_by,omitempty"`
	// NeededBy is the part of UsedBy that is unfinished jobs, pools and services.
	NeededBy  []string `json:"needed_by,omitempty"`
	Ephemeral bool     `json:"ephemeral,omitempty"`
}

// VolumesRequest is the request of Volumes.
type VolumesRequest struct {
	// Patterns pick named volumes. Without any, all volumes are listed.
	Patterns []string `json:"patterns,omitempty"`
}

// DeleteVolumesRequest is the request of DeleteVolumes.
type DeleteVolumesRequest struct {
	Names []string `json:"names"`
	// Purge forgets a volume even if its deletion cannot be confirmed.
	Purge bool `json:"purge,omitempty"`
}

// Targets implements Targeted. Everyone in a volume's workspace may use it, but not delete it.
func (r DeleteVolumesRequest) Targets() []auth.Target { return targets(auth.VolumeKind, r.Names...) }

// ApplyVolume makes or adopts a volume.
func (s *Service) ApplyVolume(ctx context.Context, call Call, spec task.VolumeSpec, events event.Sink) (None, error) {
	if err := admission.CheckVolume(call, spec); err != nil {
		return None{}, err
	}
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return None{}, err
	}
	return None{}, m.ApplyVolume(ctx, spec, events)
}

// Volumes lists volumes, and who is using each.
func (s *Service) Volumes(ctx context.Context, call Call, req VolumesRequest, events event.Sink) ([]Volume, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	removeIdleHelpers(ctx, m, events)
	found, err := m.Volumes(ctx)
	if err != nil {
		return nil, err
	}
	var planned plannedUses
	if len(found) > 0 {
		if planned, err = s.plannedUses(ctx, call); err != nil {
			return nil, err
		}
	}
	volumes := []Volume{}
	for _, v := range found {
		shown := Volume{
			VolumeSpec: v.VolumeSpec, Infra: m.Describe(v.Place), CloudName: v.CloudName, User: v.OwnerName, Created: v.Created, LastUse: v.LastUse,
			Status: VolumeReady, Message: v.Problem, UsedBy: joinUsers(v.Users, planned.ofVolume(v.Name)),
			NeededBy: planned.ofVolume(v.Name), Ephemeral: v.Ephemeral, Workspace: v.Workspace,
		}
		shown.Region, shown.Namespace = v.Place.Region, v.Place.Scope
		if v.Err != nil {
			shown.Message = "could not be asked: " + v.Err.Error()
		}
		if shown.Message != "" {
			shown.Status = VolumeNotReady
		} else if len(shown.UsedBy) > 0 {
			shown.Status = VolumeInUse
		}
		if !v.Ephemeral || len(req.Patterns) == 0 {
			volumes = append(volumes, shown)
		}
	}
	return matching(volumes, func(v Volume) string { return v.Name }, req.Patterns, "Volume", events)
}

// joinUsers lists the clusters that have some storage, and then the work that will mount it.
func joinUsers(clusters, planned []string) []string {
	return append(clusters, slices.DeleteFunc(planned, func(name string) bool { return slices.Contains(clusters, name) })...)
}

// DeleteVolumes deletes each of the volumes that nothing uses.
func (s *Service) DeleteVolumes(ctx context.Context, call Call, req DeleteVolumesRequest, events event.Sink) (None, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return None{}, err
	}
	removeIdleHelpers(ctx, m, events)
	check := func(v store.Volume) error {
		owner := auth.Ownership{OwnerID: v.OwnerID, Workspace: v.Workspace}
		if err := call.MayUse(auth.Target{Kind: auth.VolumeKind, Name: v.Name}, owner); err != nil {
			return err
		}
		planned, err := s.plannedUses(ctx, call)
		if users := planned.ofVolume(v.Name); len(users) > 0 {
			return InUseError("the volume "+v.Name, users)
		}
		return err
	}
	for _, name := range req.Names {
		err = errors.Join(err, m.DeleteVolume(ctx, name, req.Purge, check, events))
	}
	return None{}, err
}
