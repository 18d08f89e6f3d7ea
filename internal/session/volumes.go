package session

import (
	"context"
	"fmt"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/controller"
)

// Volumes lists the volumes, with those who use each here and on the user's controllers.
func (s *Session) Volumes(ctx context.Context, call api.Call) ([]api.Volume, error) {
	volumes, err := s.API.Volumes(ctx, call, api.VolumesRequest{}, s.Notes())
	if err != nil {
		return nil, err
	}
	users, err := s.volumeUsersOnControllers(ctx, call)
	addVolumeUsers(volumes, users)
	if err != nil {
		s.Notes().Warnf("More volumes may be in use: %v", err)
	}
	return volumes, nil
}

// volumeUsersOnControllers maps the name of each volume to the work on placed controllers that will mount it.
// This machine has no record of that work. A controller that is stopped has none.
func (s *Session) volumeUsersOnControllers(ctx context.Context, call api.Call) (map[string][]string, error) {
	users := map[string][]string{}
	for _, kind := range []controller.Kind{controller.Jobs, controller.Serve} {
		placed, err := s.Controller(ctx, call, kind, controller.IfRunning)
		var volumes []api.Volume
		if placed != nil {
			volumes, err = placed.Volumes(ctx, call, api.VolumesRequest{}, nil)
		}
		if err != nil {
			return users, fmt.Errorf("asking the %s controller which volumes it needs: %w", kind, err)
		}
		for _, v := range volumes {
			users[v.Name] = append(users[v.Name], v.NeededBy...)
		}
	}
	return users, nil
}

func addVolumeUsers(volumes []api.Volume, users map[string][]string) {
	for i := range volumes {
		v := &volumes[i]
		v.UsedBy, v.NeededBy = append(v.UsedBy, users[v.Name]...), append(v.NeededBy, users[v.Name]...)
		if v.Status == api.VolumeReady && len(v.UsedBy) > 0 {
			v.Status = api.VolumeInUse
		}
	}
}

// CheckUnusedOnControllers refuses volumes that a placed controller needs. Purge goes on if a controller cannot be asked.
func (s *Session) CheckUnusedOnControllers(ctx context.Context, call api.Call, volumes []string, purge bool) error {
	users, err := s.volumeUsersOnControllers(ctx, call)
	for _, name := range volumes {
		if len(users[name]) > 0 {
			return api.InUseError("the volume "+name, users[name])
		}
	}
	if err != nil && !purge {
		return fmt.Errorf("%w; --purge deletes without its answer", err)
	}
	return nil
}
