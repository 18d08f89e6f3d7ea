package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/bucket"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/tool/rclone"
)

// BucketUsers lists the clusters that were given a bucket, or a path in it.
func BucketUsers(clusters []*store.Cluster, uri string) (names []string) {
	for _, c := range clusters {
		if slices.ContainsFunc(c.Request.Buckets, func(used string) bool { return strings.HasPrefix(used+"/", uri+"/") }) {
			names = append(names, c.Name)
		}
	}
	return names
}

// DeleteBucket deletes a bucket that aloft made and that no cluster has. Given holds credentials, as a task's secrets would.
func (m *Manager) DeleteBucket(ctx context.Context, uri string, given environ.Vars, events event.Sink) error {
	err := m.withLease(ctx, "bucket "+uri, "storage delete", events, func(ctx context.Context) error {
		record, err := m.Store.Bucket(ctx, uri)
		if errors.Is(err, store.ErrNotFound) {
			return fmt.Errorf("aloft did not make %s, so it will not delete it", uri)
		} else if err != nil {
			return err
		}
		clusters, err := m.Store.Clusters(ctx)
		if err != nil {
			return err
		}
		if users := m.HideUsers(BucketUsers(clusters, uri), clusters); len(users) > 0 {
			return fmt.Errorf("%s is in use by %s; remove that first, with `aloft down`", uri, strings.Join(users, ", "))
		}
		access, err := bucket.Finder{Sources: m.sources(given), Config: m.Config}.Find(ctx, &task.Bucket{URI: uri, Store: record.Store})
		switch {
		case err != nil:
			return err
		case !access.HasKey():
			return fmt.Errorf("no key for %s was found; pass one to `aloft storage delete` with --secret", uri)
		case access.Endpoint() != record.Endpoint:
			const usual = "the vendor's own endpoint"
			return fmt.Errorf("%s is at %s, and your credentials are now for %s; set them as they were",
				uri, cmp.Or(record.Endpoint, usual), cmp.Or(access.Endpoint(), usual))
		}
		return events.Step("Deleting the bucket "+uri, func() error {
			if err := m.purge(ctx, record, access.Remote, events); err != nil && !errors.Is(err, rclone.ErrMissing) {
				return err
			}
			return m.Store.RemoveBucket(ctx, uri)
		})
	})
	return errcode.WithKind(errcode.StorageFailed, err)
}

// purge deletes a bucket, unless it turns out to be another of the same name.
func (m *Manager) purge(ctx context.Context, record store.Bucket, remote rclone.Remote, events event.Sink) error {
	program, err := m.rclone(ctx, events)
	if err != nil {
		return err
	}
	mark, err := program.Mark(ctx, remote)
	switch {
	case err != nil:
		return err
	case mark == record.Mark, mark == "" && record.Status == store.BucketDeleting:
		record.Status = store.BucketDeleting
		if err := m.Store.SaveBucket(ctx, record); err != nil {
			return err
		}
		return program.Purge(ctx, remote)
	case record.Status != store.BucketInit || program.Remove(ctx, remote) != nil:
		events.Warnf("%s lacks the %s that aloft put there, so it may be someone else's now. aloft leaves it, and forgets it.",
			record.URI, rclone.MarkFile)
	}
	return nil
}

// dropBuckets deletes those of the buckets that are not persistent, and that no cluster has any longer.
func (m *Manager) dropBuckets(ctx context.Context, uris []string, given environ.Vars, events event.Sink) {
	if len(uris) == 0 || m.KeepBuckets {
		return
	}
	records, listErr := m.Store.Buckets(ctx)
	clusters, err := m.Store.Clusters(ctx)
	if err = cmp.Or(listErr, err); err != nil {
		events.Warnf("%v", err)
		return
	}
	for _, b := range records {
		wasUsed := slices.ContainsFunc(uris, func(used string) bool { return strings.HasPrefix(used+"/", b.URI+"/") })
		if wasUsed && !b.Persistent && len(BucketUsers(clusters, b.URI)) == 0 {
			if err := m.DeleteBucket(ctx, b.URI, given, events); err != nil {
				events.Warnf("%s is still there, and `aloft storage delete %s` tries again: %v", b.URI, b.Name, err)
			}
		}
	}
}
