package api

import (
	"context"
	"slices"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/controller"
	"github.com/aloft-run/aloft/internal/snapshot"
	"github.com/aloft-run/aloft/internal/task"
)

// noteUnusedBucket is for a config that names a bucket to keep a controller's files in.
func noteUnusedBucket(call Call, kind controller.Kind, events event.Sink) {
	if key := string(kind) + ".bucket"; slices.Contains(call.Config.Keys, key) {
		events.Warnf("%s has no effect: aloft keeps the task's files in its own database, and writes nothing to that bucket.", key)
	}
}

// UploadRequest names a tree as its owner knows it.
type UploadRequest struct {
	Source string `json:"source"`
}

// Uploading is a request with tasks, whose files must reach wherever the operation runs.
type Uploading interface{ Tasks() []*task.Task }

// UploadBase says what the next upload of a tree may leave out.
func (s *Service) UploadBase(ctx context.Context, call Call, req UploadRequest, _ event.Sink) (snapshot.Base, error) {
	return s.Uploads.Base(ctx, call.Caller, req.Source)
}
