package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// Volume is a volume's record, and its state.
type Volume struct {
	store.Volume
	provider.VolumeState
	// Ephemeral means that it lives and dies with its one user.
	Ephemeral bool
}

// HiddenUser stands for a user of a volume or a bucket that is in a workspace which the caller may not use.
const HiddenUser = "(another workspace)"

func (m *Manager) sees(workspace string) bool { return m.Sees == nil || m.Sees(workspace) }

func (m *Manager) volumeProvider(name string) (provider.VolumeManager, error) {
	p, err := m.Provider(name)
	if err != nil {
		return nil, err
	}
	keeper, ok := p.(provider.VolumeManager)
	if !ok {
		return nil, fmt.Errorf("%s has no volumes", p.Traits().Title)
	}
	return keeper, nil
}

// ApplyVolume makes or adopts a volume. Applying it again changes nothing, but completes one that was interrupted.
func (m *Manager) ApplyVolume(ctx context.Context, spec task.VolumeSpec, events event.Sink) error {
	keeper, err := m.volumeProvider(spec.Cloud)
	if err != nil {
		return err
	}
	return m.withLease(ctx, "volume "+spec.Name, "volumes apply", events, func(ctx context.Context) error {
		v, err := m.Store.Volume(ctx, spec.Name)
		if err == nil && !m.sees(v.Workspace) {
			return fmt.Errorf("a volume in another workspace is named %s; choose another name", spec.Name)
		}
		if err == nil {
			if setting := changedSetting(v.Volume, spec); setting != "" {
				return fmt.Errorf(
					"the volume %s exists with another %s, and a volume never changes; use another name, or run `aloft volumes delete %[1]s` first",
					spec.Name, setting)
			}
			events.Notef("The volume %s exists already.", spec.Name)
			return keeper.CreateVolume(ctx, v.Volume)
		} else if !errors.Is(err, store.ErrNotFound) {
			return err
		}

		v = store.Volume{OwnerID: m.Caller.ID, OwnerName: m.Caller.Name, Workspace: m.Config.ActiveWorkspace(), Created: time.Now()}
		if v.Volume, err = keeper.PlanVolume(ctx, spec); err != nil {
			return err
		}
		verb := "Creating"
		if spec.UseExisting {
			verb = "Adopting"
		}
		return events.Step(fmt.Sprintf("%s the volume %s on %s", verb, v.Name, m.Describe(v.Place)), func() error {
			if err := m.Store.AddVolume(ctx, v); err != nil {
				return err
			}
			failure := keeper.CreateVolume(ctx, v.Volume)
			if tidying := context.WithoutCancel(ctx); failure != nil && keeper.DeleteVolume(tidying, v.Volume, nil) == nil {
				return errors.Join(failure, m.Store.RemoveVolume(tidying, v.Name))
			}
			return failure
		})
	})
}

// changedSetting names something that a spec states, and that a volume does not have.
func changedSetting(have provider.Volume, want task.VolumeSpec) string {
	for _, setting := range [][3]string{
		{"type", want.Type, have.Type},
		{"infra", want.Region, have.Place.Region},
		{"infra", want.Zone, have.Place.Zone},
		{"size", fmt.Sprint(cmp.Or(want.SizeGB, have.SizeGB)), fmt.Sprint(have.SizeGB)},
		{"namespace", want.Namespace, have.Place.Scope},
		{"storage_class_name", want.StorageClass, have.StorageClass},
		{"access_mode", string(want.AccessMode), string(have.AccessMode)},
		{"host_path", want.HostPath, have.HostPath},
		{"cleanup_on_deletion", fmt.Sprint(want.Cleanup), fmt.Sprint(have.Cleanup)},
		{"set of labels", fmt.Sprint(want.Labels), fmt.Sprint(have.Labels)},
	} {
		if setting[1] != "" && setting[1] != setting[2] {
			return setting[0]
		}
	}
	return ""
}

// Volumes lists the named volumes that the caller may use, as their providers find them, and then the ephemeral ones.
func (m *Manager) Volumes(ctx context.Context) ([]Volume, error) {
	records, err := m.Store.Volumes(ctx)
	if err != nil {
		return nil, err
	}
	return m.inspectVolumes(ctx, slices.DeleteFunc(records, func(v store.Volume) bool { return !m.sees(v.Workspace) }))
}

func (m *Manager) inspectVolumes(ctx context.Context, records []store.Volume) ([]Volume, error) {
	volumes := make([]Volume, len(records))
	byProvider := map[string][]provider.Volume{}
	for i, record := range records {
		volumes[i].Volume = record
		byProvider[record.Place.Provider] = append(byProvider[record.Place.Provider], record.Volume)
	}
	named := func(name string) int {
		return slices.IndexFunc(records, func(v store.Volume) bool { return v.Name == name })
	}
	for name, own := range byProvider {
		keeper, err := m.volumeProvider(name)
		if err != nil {
			return nil, err
		}
		for i, state := range keeper.InspectVolumes(ctx, own) {
			volumes[named(own[i].Name)].VolumeState = state
		}
	}

	// A cluster that is still launching, or has lost its nodes, needs its volumes too.
	clusters, err := m.Store.Clusters(ctx)
	for _, c := range clusters {
		for _, a := range c.Request.Volumes {
			if a.IsEphemeral() && m.sees(c.Workspace) {
				v := Volume{Volume: store.Volume{Volume: a.Volume, OwnerName: c.OwnerName, Workspace: c.Workspace}, Ephemeral: true}
				v.Created, v.LastUse = c.Launched, c.Launched
				v.Name, v.Place, v.Users = c.Name+":"+a.Path, c.Offer.Place, []string{c.Name}
				volumes = append(volumes, v)
			} else if i := named(a.Volume.Name); i >= 0 && !slices.Contains(volumes[i].Users, c.Name) {
				volumes[i].Users = append(volumes[i].Users, c.Name)
			}
		}
	}
	for i := range volumes {
		volumes[i].Users = m.HideUsers(volumes[i].Users, clusters)
	}
	return volumes, err
}

// HideUsers replaces the names of the clusters that the caller may not know of with one HiddenUser.
func (m *Manager) HideUsers(names []string, clusters []*store.Cluster) []string {
	shown := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return slices.ContainsFunc(clusters, func(c *store.Cluster) bool { return c.Name == name && !m.sees(c.Workspace) })
	})
	if len(shown) < len(names) {
		shown = append(shown, HiddenUser)
	}
	return shown
}

// DeleteVolume deletes a volume that nothing uses. Purge drops the record even if the provider does not confirm that.
// Check may refuse the deletion, and is asked once the name can no longer change hands.
func (m *Manager) DeleteVolume(ctx context.Context, name string, purge bool, check func(store.Volume) error, events event.Sink) error {
	return m.withLease(ctx, "volume "+name, "volumes delete", events, func(ctx context.Context) error {
		record, err := m.Volume(ctx, name)
		if err == nil {
			err = check(record)
		}
		if err != nil {
			return err
		}
		found, err := m.inspectVolumes(ctx, []store.Volume{record})
		if err != nil {
			return err
		}
		v := found[0]
		if len(v.Users) > 0 && !v.UseExisting || m.isAttached(ctx, name) {
			return fmt.Errorf("the volume %s is in use by %s; remove that first, as with `aloft down`", name, strings.Join(v.Users, ", "))
		}
		return events.Step("Deleting the volume "+name, func() error {
			keeper, _ := m.volumeProvider(v.Place.Provider) // it has just been asked
			if v.UseExisting {
				events.Notef("aloft did not make %s, so it only forgets it.", v.CloudName)
			} else if err = v.Err; err == nil {
				err = keeper.DeleteVolume(ctx, record.Volume, events)
			}
			if err != nil && (!purge || ctx.Err() != nil) {
				return fmt.Errorf("deleting the volume %s: %w", name, err)
			} else if err != nil {
				events.Warnf("Forgetting %s, though it may still be on %s: %v", name, m.Describe(v.Place), err)
			}
			return m.Store.RemoveVolume(ctx, name)
		})
	})
}

// isAttached reports whether a cluster on record has a volume, or may have.
func (m *Manager) isAttached(ctx context.Context, volume string) bool {
	clusters, err := m.Store.Clusters(ctx)
	return err != nil || slices.ContainsFunc(clusters, func(c *store.Cluster) bool {
		return slices.ContainsFunc(c.Request.Volumes, func(a provider.Attachment) bool { return a.Volume.Name == volume })
	})
}

// Volume returns the record of a volume that the caller may use.
func (m *Manager) Volume(ctx context.Context, name string) (store.Volume, error) {
	v, err := m.Store.Volume(ctx, name)
	if errors.Is(err, store.ErrNotFound) || err == nil && !m.sees(v.Workspace) {
		err = fmt.Errorf("there is no volume %q; `aloft volumes ls` lists those there are, and `aloft volumes apply` makes one", name)
	}
	return v, err
}
