package upload

import (
	"context"
	"fmt"
	"io"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/snapshot"
	"github.com/aloft-run/aloft/internal/task"
)

// The most that one tree may hold, unless api_server.max_upload_mb is set.
const (
	teamMaxBytes       = 2 << 30
	singleUserMaxBytes = 100 << 30
)

// Store holds a server's uploads.
type Store struct{ Accounts *auth.Accounts }

// Open returns the files of an owner's bundle.
func (s *Store) Open(ctx context.Context, owner auth.Caller, bundle Bundle) (cluster.Files, error) {
	state, err := s.Accounts.State.Open(ctx)
	return bundleFiles{bundle, state, s.ownerID(owner), !s.Accounts.IsTeam()}, err
}

// ownerID is the ID under which a caller's uploads are kept. On a single user's server, that is always the server's owner.
func (s *Store) ownerID(caller auth.Caller) string {
	if s.Accounts.Hosting != nil && !s.Accounts.IsTeam() {
		return s.Accounts.Hosting.OwnerID
	}
	return caller.ID
}

// Keep keeps the files of tasks, as they are now, until Release is given the same holder,
// such as "job/7". The bundle may hold secrets. Open opens it on any server of the same database.
func (s *Store) Keep(ctx context.Context, owner auth.Caller, holder string, tasks []*task.Task, files cluster.Files) (Bundle, error) {
	state, err := s.Accounts.State.Open(ctx)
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
		if err := state.HoldSnapshot(ctx, holder, s.ownerID(owner), entry.Snapshot); err != nil {
			return nil, fmt.Errorf("keeping the upload of %s: %w", key, err)
		}
	}
	return bundle, err
}

// Release undoes Keep.
func (s *Store) Release(ctx context.Context, holder string) error {
	state, err := s.Accounts.State.Open(ctx)
	if err != nil {
		return err
	}
	return state.ReleaseSnapshots(ctx, holder)
}

func (s *Store) takeSnapshot(ctx context.Context, owner auth.Caller, key string, source filesync.Source) (string, error) {
	base, err := s.Base(ctx, owner, key)
	if err != nil {
		return "", err
	}
	prepared, err := snapshot.Prepare(ctx, source, base, nil)
	if err != nil {
		return "", err
	}
	archive, w := io.Pipe()
	defer archive.Close()
	go func() { w.CloseWithError(prepared.Write(w, nil)) }()
	return s.Save(ctx, owner, key, base.ID, archive)
}

// Save stores a tar archive, and returns its snapshot's ID.
func (s *Store) Save(ctx context.Context, owner auth.Caller, source, baseID string, archive io.Reader) (string, error) {
	state, err := s.Accounts.State.Open(ctx)
	if err != nil {
		return "", err
	}
	to := snapshot.Destination{OwnerID: s.ownerID(owner), Source: sourceName(source), BaseID: baseID, MaxBytes: s.MaxBytes()}
	return snapshot.Save(ctx, state, to, archive)
}

// sourceName is a hash, as a secret may have been filled into a path.
func sourceName(key string) string { return auth.HashSecret(key) }

// MaxBytes is the most that one tree may hold.
func (s *Store) MaxBytes() int64 {
	if s.Accounts.Hosting != nil && s.Accounts.Hosting.Config().Server.MaxUploadMB > 0 {
		return int64(s.Accounts.Hosting.Config().Server.MaxUploadMB) << 20
	}
	if s.Accounts.IsTeam() {
		return teamMaxBytes
	}
	return singleUserMaxBytes
}

// Base says what the next upload of a tree may leave out.
func (s *Store) Base(ctx context.Context, owner auth.Caller, source string) (snapshot.Base, error) {
	state, err := s.Accounts.State.Open(ctx)
	if err != nil {
		return snapshot.Base{}, err
	}
	base, err := snapshot.FindBase(ctx, state, s.ownerID(owner), sourceName(source))
	base.MaxBytes = s.MaxBytes()
	return base, err
}
