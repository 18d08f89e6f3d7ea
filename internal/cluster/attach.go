package cluster

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// attachments looks up a task's volumes, and checks that all its nodes can have them.
func (m *Manager) attachments(ctx context.Context, t *task.Task) ([]provider.Attachment, error) {
	var all []provider.Attachment
	for _, wanted := range t.Volumes {
		a := provider.Attachment{Path: wanted.Path, SubPath: wanted.SubPath, Volume: provider.Volume{VolumeSpec: wanted.Ephemeral}}
		if wanted.Name != "" {
			record, err := m.Volume(ctx, wanted.Name)
			if err != nil {
				return nil, err
			}
			a.Volume = record.Volume
		}
		if mode := a.Volume.AccessMode; mode.IsExclusive() && t.NumNodes > 1 {
			return nil, fmt.Errorf("the volume at %s is %s, which %d nodes cannot share; use one with `config: {access_mode: ReadWriteMany}`",
				a.Path, mode, t.NumNodes)
		}
		all = append(all, a)
	}
	_, dockerCaches := m.Config.Volumes()
	for _, name := range dockerCaches {
		record, err := m.Volume(ctx, name)
		if err != nil {
			return nil, fmt.Errorf("enable_docker.cache_volume: %w", err)
		}
		if slices.ContainsFunc(t.Resources, func(r task.Resources) bool { return r.Cloud == "" || r.Cloud == record.Place.Provider }) {
			all = append(all, provider.Attachment{Volume: record.Volume, DockerCache: true})
		}
	}
	return all, nil
}

// pin narrows requests to where their named volumes are.
func (m *Manager) pin(reqs []provider.Request, volumes []provider.Attachment) ([]provider.Request, error) {
	for _, a := range volumes {
		if a.IsEphemeral() {
			continue
		}
		place := a.Volume.Place
		reqs = slices.DeleteFunc(reqs, func(req provider.Request) bool {
			r := req.Resources
			return r.Cloud != "" && r.Cloud != place.Provider || r.Region != "" && r.Region != place.Region
		})
		if len(reqs) == 0 {
			return nil, fmt.Errorf(
				"the volume %s is on %s, and the task's infra or another of its volumes is elsewhere; a task runs where its volumes are",
				a.Volume.Name, m.Describe(place))
		}
		for i := range reqs {
			reqs[i].Resources.Cloud, reqs[i].Resources.Region = place.Provider, place.Region
		}
	}
	return reqs, nil
}

// checkAttached refuses volumes that an existing cluster was made without.
func checkAttached(c *store.Cluster, t *task.Task) error {
	for _, wanted := range t.Volumes {
		if !slices.ContainsFunc(c.Request.Volumes, func(a provider.Attachment) bool {
			return a.Path == wanted.Path && a.SubPath == wanted.SubPath && a.Volume.Name == wanted.Name &&
				(!a.IsEphemeral() || reflect.DeepEqual(a.Volume.VolumeSpec, wanted.Ephemeral))
		}) {
			return fmt.Errorf(
				"%s was made without that volume at %s, and its nodes cannot gain one; launch under another name, or run `aloft down %[1]s` first",
				c.Name, wanted.Path)
		}
	}
	return nil
}

func (m *Manager) noteVolumeUse(ctx context.Context, c *store.Cluster) {
	for _, a := range c.Request.Volumes {
		_ = m.Store.RecordVolumeUse(ctx, a.Volume.Name) // it is only shown
	}
}
