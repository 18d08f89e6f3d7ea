package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/bucket"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/tool/rclone"
	"github.com/aloft-run/aloft/internal/wire"
)

// provideBucket makes a named bucket unless it exists, and uploads its sources.
func (m *Manager) provideBucket(ctx context.Context, program rclone.Program, b *taskBucket, files Files, events event.Sink) error {
	if !b.HasKey() {
		return fmt.Errorf("no key for %s was found; %s", b.Remote.URI, b.Advice)
	}
	record, err := m.Store.Bucket(ctx, b.Remote.URI)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	isOurs := err == nil && record.Endpoint == b.Endpoint()
	hasSource := b.Bucket.Folder != "" || len(b.Bucket.Paths) > 0
	_, missing := program.Probe(ctx, b.Remote)
	switch {
	case missing != nil && !errors.Is(missing, rclone.ErrMissing):
		return missing
	case missing != nil && !hasSource && (b.Bucket.Mode == string(wire.Copy) || b.Bucket.ReadOnly):
		return fmt.Errorf("%s does not exist, so there is nothing to read; check its name, or give it a source", b.Remote.URI)
	case missing != nil && err == nil && !isOurs:
		return fmt.Errorf("aloft has made a %s at another endpoint, %s; choose another name",
			record.URI, cmp.Or(record.Endpoint, "the vendor's own"))
	case missing != nil:
		record = store.Bucket{
			URI: b.Remote.URI, Name: b.Bucket.Name, Store: b.Store, Endpoint: b.Endpoint(), Mark: rand.Text(), Status: store.BucketInit,
			Persistent: b.Bucket.Persistent, OwnerID: m.Caller.ID, OwnerName: m.Caller.Name, LastUse: m.Command,
		}
		if err := m.makeBucket(ctx, program, b.placed, record); err != nil {
			return err
		}
		isOurs = true
		events.Notef("Made the bucket %s.", record.URI)
	case isOurs && record.Status == store.BucketInit:
		// A launch ended between making it and marking it, unless someone else has made and filled it since.
		if isOurs = program.Remove(ctx, b.Remote) == nil; isOurs {
			err = m.makeBucket(ctx, program, b.placed, record)
		}
		if err != nil {
			return err
		}
	}

	failure := uploadSources(ctx, program, b, files, events)
	if !isOurs || record.OwnerID != m.Caller.ID {
		if !b.Bucket.Persistent {
			events.Warnf("aloft did not make %s for you, so it will not delete it.", b.Remote.URI)
		}
		return failure
	}
	record.Status, record.Persistent, record.LastUse = store.BucketReady, b.Bucket.Persistent, m.Command
	if failure != nil {
		record.Status = store.BucketUploadFailed
	}
	return errors.Join(failure, m.Store.SaveBucket(context.WithoutCancel(ctx), record))
}

func (m *Manager) makeBucket(ctx context.Context, program rclone.Program, remote rclone.Remote, record store.Bucket) error {
	if err := m.Store.SaveBucket(ctx, record); err != nil {
		return err
	}
	if err := program.Make(ctx, remote); err != nil {
		if _, missing := program.Probe(ctx, remote); errors.Is(missing, rclone.ErrMissing) {
			err = errors.Join(err, m.Store.RemoveBucket(ctx, record.URI))
		}
		return fmt.Errorf("making %w", err)
	}
	if err := program.SetMark(ctx, remote, record.Mark); err != nil {
		return err
	}
	record.Status = store.BucketReady
	return m.Store.SaveBucket(ctx, record)
}

func uploadSources(ctx context.Context, program rclone.Program, b *taskBucket, files Files, events event.Sink) error {
	for _, source := range slices.Concat([]string{b.Bucket.Folder}, b.Bucket.Paths) {
		to := b.Remote
		if source == "" {
			continue
		} else if source != b.Bucket.Folder {
			to = to.Below(filepath.Base(source))
		}
		events.Progressf("uploading %s", source)
		sent, err := bucket.Upload(ctx, program, files.Source(source), to, events)
		if err != nil {
			return fmt.Errorf("uploading %s: %w", source, err)
		}
		events.Notef("Uploaded %d new or changed file(s) from %s to %s.", sent, source, to.URI)
	}
	return nil
}
