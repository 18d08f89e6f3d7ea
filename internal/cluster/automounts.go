package cluster

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// withAutoMounts adds to a request the volumes that the config gives to every cluster in a
// place, and notes those that are out of its reach. At a path that both name, the task's wins.
func (m *Manager) withAutoMounts(
	ctx context.Context, p provider.Provider, place provider.Place, req provider.Request,
) (_ provider.Request, notes []string, _ error) {
	mounter, ok := p.(provider.VolumeManager)
	if !ok || req.Controller != nil { // a controller runs no task, and would keep a volume from being deleted
		return req, nil, nil
	}
	mounts, err := mounter.AutoMounts(place)
	if err != nil {
		return req, nil, err
	}
	req.Volumes = slices.Clone(req.Volumes)
	for _, mount := range mounts {
		key := p.Traits().Name + "." + mount.Key()
		v, err := m.Volume(ctx, mount.Volume)
		switch {
		case err != nil:
			return req, nil, fmt.Errorf("%s: %w", key, err)
		case v.Place.Provider != place.Provider || v.Place.Region != place.Region:
			notes = append(notes, fmt.Sprintf("The volume %s of %s is not mounted, as it is on %s.", v.Name, key, m.Describe(v.Place)))
			continue
		case v.Type == task.VolumeClaim && v.Place.Scope != place.Scope:
			notes = append(notes, fmt.Sprintf("The volume %s of %s is not mounted, as it is in the namespace %s.", v.Name, key, v.Place.Scope))
			continue
		case v.AccessMode.IsExclusive():
			return req, nil, fmt.Errorf("%s: the volume %s is %s, which clusters cannot share; use a host path or a ReadWriteMany claim",
				key, v.Name, v.AccessMode)
		}
		for _, at := range mount.Paths {
			if !slices.ContainsFunc(req.Volumes, func(a provider.Attachment) bool { return path.Clean(a.Path) == at }) {
				req.Volumes = append(req.Volumes, provider.Attachment{Path: at, Volume: v.Volume})
			}
		}
	}
	return req, notes, nil
}
