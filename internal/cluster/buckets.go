package cluster

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/bucket"
	"github.com/aloft-run/aloft/internal/credentials"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/tool/mamba"
	"github.com/aloft-run/aloft/internal/tool/rclone"
)

// taskBucket is one of a task's buckets.
type taskBucket struct {
	task.FileMount
	bucket.Access
	isObject bool
	// placed is the remote by which it is made, if it is missing.
	placed rclone.Remote
}

// sources is where the credentials that may go to a node are looked for.
func (m *Manager) sources(given environ.Vars) credentials.Sources {
	if m.Env.Team {
		return credentials.Sources{Given: given}
	}
	return credentials.Sources{Given: given, Own: m.Env.Vars}
}

// nodesMayHaveIdentity reports whether a node may get where the client, for want of a key, cannot.
func (m *Manager) nodesMayHaveIdentity() bool { return m.Env.Team || m.Config.SetsIdentity() }

func (m *Manager) withholdsKeys(c *store.Cluster, cloud string) bool {
	return m.Config.Withholds(cloud, c.Offer.Provider, c.Offer.Region, c.Name)
}

// rclone returns this machine's. Its environment holds no credentials, so that it has only those of each remote.
func (m *Manager) rclone(ctx context.Context, events event.Sink) (rclone.Program, error) {
	vars := environ.Vars{"HOME": m.Env.StateDir}
	for _, name := range []string{"PATH", "TMPDIR", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy",
		"https_proxy", "no_proxy"} {
		if value := m.Env.Vars[name]; value != "" {
			vars[name] = value
		}
	}
	return rclone.FindWithProxy(ctx, vars, m.installer(), m.bucketProxy(), events)
}

// installer supplies this machine. A team server uses no mirror: any caller may name one, and so choose what it runs.
func (m *Manager) installer() mamba.Installer {
	tools := m.Config.Tools
	installer := mamba.Installer{Cache: filepath.Join(m.Env.Vars.CacheDir(), "tools"), Off: tools.Supply != nil && !*tools.Supply}
	if !m.Env.Team {
		installer.Channel, installer.URL = tools.CondaChannel, tools.MicromambaURL
	}
	return installer
}

// findBuckets settles where a task's buckets are, and with what keys. It does not reach them.
func (m *Manager) findBuckets(ctx context.Context, t *task.Task) (found []taskBucket, err error) {
	finder := bucket.Finder{Sources: m.sources(jobEnv(t)), Config: m.Config}
	for _, mount := range t.FileMounts {
		if mount.Bucket == nil {
			continue
		}
		b := taskBucket{FileMount: mount}
		if b.Bucket = new(*mount.Bucket); b.Bucket.Store == "" {
			b.Bucket.Store, err = m.storeOf(ctx, finder, b.Bucket.Name, t.Resources[0].Cloud)
		}
		if err == nil {
			b.Access, err = finder.Find(ctx, b.Bucket)
		}
		if err != nil {
			return nil, errcode.WithKind(errcode.StorageFailed, fmt.Errorf("file_mounts: %s: %w", mount.Destination, err))
		}
		found = append(found, b)
	}
	return found, nil
}

func (m *Manager) storeOf(ctx context.Context, finder bucket.Finder, name, cloud string) (string, error) {
	records, err := m.Store.Buckets(ctx)
	if i := slices.IndexFunc(records, func(b store.Bucket) bool { return b.Name == name }); i >= 0 {
		return records[i].Store, nil
	}
	return finder.DefaultStore(ctx, name, cloud), err
}

// prepareBuckets checks, makes and fills a task's buckets. It comes before the nodes, so that a wrong key or name costs none.
func (m *Manager) prepareBuckets(ctx context.Context, l *Launch, events event.Sink) (err error) {
	if l.buckets, err = m.findBuckets(ctx, l.Task); err != nil || len(l.buckets) == 0 {
		return err
	}
	place := m.likelyPlace(ctx, l)
	return events.Step("Preparing buckets", func() error {
		program, err := m.rclone(ctx, events)
		for i := 0; err == nil && i < len(l.buckets); i++ {
			b := &l.buckets[i]
			b.placed = b.Placed(place.Provider, place.Region)
			switch {
			case b.Repository != nil:
				err = m.resolveRepository(ctx, b, events)
			case b.Bucket.URI != "", !b.HasKey() && b.Bucket.Folder == "" && len(b.Bucket.Paths) == 0 && m.nodesMayHaveIdentity():
				err = m.checkBucket(ctx, program, b)
			default:
				err = m.withLease(ctx, "bucket "+b.Remote.URI, "upload", events, func(ctx context.Context) error {
					return m.provideBucket(ctx, program, b, l.Files, events)
				})
			}
		}
		return errcode.WithKind(errcode.StorageFailed, err)
	})
}

// likelyPlace is where a launch's cluster is, or else where it will be tried first.
func (m *Manager) likelyPlace(ctx context.Context, l *Launch) provider.Place {
	if c, err := m.record(ctx, l.Name); err == nil && c.EverUp {
		return c.Offer.Place
	} else if len(l.Choices) > 0 {
		return l.Choices[0].Offer.Place
	}
	return provider.Place{Provider: l.Task.Resources[0].Cloud, Region: l.Task.Resources[0].Region}
}

func (m *Manager) checkBucket(ctx context.Context, program rclone.Program, b *taskBucket) (err error) {
	b.isObject, err = program.Probe(ctx, b.Remote)
	switch {
	case err == nil || b.HasKey():
		return err
	case m.nodesMayHaveIdentity():
		b.isObject = false
		return nil // the nodes will say
	case errors.Is(err, rclone.ErrDenied):
		return fmt.Errorf("%s is not public, and no key for it was found; %s", b.Remote.URI, b.Advice)
	}
	return err
}

// complete gives requests what is known only once the buckets have been reached,
// and gives the choices that the user agreed to all that the task says about its data.
func (l *Launch) complete(reqs []provider.Request) {
	mounts := slices.Clone(reqs[0].Mounts)
	var uris []string
	for _, b := range l.buckets {
		uris = append(uris, b.Remote.URI)
		if i := slices.IndexFunc(mounts, func(m provider.Mount) bool { return m.Path == path.Clean(b.Destination) }); i >= 0 {
			mounts[i].IsFile = b.isObject
		}
	}
	l.Choices = slices.Clone(l.Choices)
	apply := func(req *provider.Request) { req.Mounts, req.Buckets, req.Volumes = mounts, uris, reqs[0].Volumes }
	for i := range reqs {
		apply(&reqs[i])
	}
	for i := range l.Choices {
		apply(&l.Choices[i].Request)
	}
}
