package api

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/snapshot"
	"github.com/aloft-run/aloft/internal/task"
)

// KeepFiles keeps the files of tasks, as they are now, until ReleaseFiles is given the same holder,
// such as "job/7". The bundle may hold secrets. OpenFiles opens it on any server of the same database.
func (s *Service) KeepFiles(ctx context.Context, owner Caller, holder string, tasks []*task.Task, files Files) (Bundle, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	uploaded, ok := files.(bundleFiles)
	bundle := uploaded.bundle
	if !ok {
		bundle, err = NewBundle(ctx, tasks, files, func(key string, source filesync.Source) (string, error) {
			return s.takeSnapshot(ctx, owner, key, source)
		}, nil)
	}
	for key, entry := range bundle {
		if err := state.HoldSnapshot(ctx, holder, s.uploader(owner), entry.Snapshot); err != nil {
			return nil, fmt.Errorf("keeping the upload of %s: %w", key, err)
		}
	}
	return bundle, err
}

// noteUnusedBucket is for a config that names a bucket to keep a controller's files in.
func noteUnusedBucket(call Call, kind ControllerKind, events event.Sink) {
	if key := string(kind) + ".bucket"; slices.Contains(call.Config.Keys, key) {
		events.Warnf("%s has no effect: aloft keeps the task's files in its own database, and writes nothing to that bucket.", key)
	}
}

// ReleaseFiles undoes KeepFiles.
func (s *Service) ReleaseFiles(ctx context.Context, holder string) error {
	state, err := s.Store(ctx)
	if err != nil {
		return err
	}
	return state.ReleaseSnapshots(ctx, holder)
}

func (s *Service) takeSnapshot(ctx context.Context, owner Caller, key string, source filesync.Source) (string, error) {
	base, err := s.UploadBase(ctx, Call{Caller: owner}, UploadRequest{Source: key}, nil)
	if err != nil {
		return "", err
	}
	upload, err := snapshot.Prepare(ctx, source, base, nil)
	if err != nil {
		return "", err
	}
	archive, w := io.Pipe()
	defer archive.Close()
	go func() { w.CloseWithError(upload.Write(w, nil)) }()
	return s.SaveUpload(ctx, owner, key, base.ID, archive)
}

// UploadRequest names a tree as its owner knows it.
type UploadRequest struct {
	Source string `json:"source"`
}

// UploadBase says what the next upload of a tree may leave out.
func (s *Service) UploadBase(ctx context.Context, call Call, req UploadRequest, _ event.Sink) (snapshot.Base, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return snapshot.Base{}, err
	}
	base, err := snapshot.FindBase(ctx, state, s.uploader(call.Caller), sourceName(req.Source))
	base.MaxBytes = s.MaxUploadBytes()
	return base, err
}

// SaveUpload stores a tar archive, and returns its snapshot's ID.
func (s *Service) SaveUpload(ctx context.Context, owner Caller, source, baseID string, archive io.Reader) (string, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return "", err
	}
	return snapshot.Save(ctx, state, snapshot.Destination{OwnerID: s.uploader(owner), Source: sourceName(source), BaseID: baseID, MaxBytes: s.MaxUploadBytes()}, archive)
}

// sourceName is a hash, as a secret may have been filled into a path.
func sourceName(key string) string { return hash(key) }

// MaxUploadBytes is the most that one tree may hold.
func (s *Service) MaxUploadBytes() int64 {
	if s.hosting != nil && s.hosting.Config().Server.MaxUploadMB > 0 {
		return int64(s.hosting.Config().Server.MaxUploadMB) << 20
	}
	return defaultMaxUploadMB << 20
}
