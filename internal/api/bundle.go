package api

import (
	"context"
	"fmt"
	"io"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/event"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/snapshot"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

const defaultMaxUploadMB = 2048

// Bundle stands for the files that tasks name, once they have been uploaded.
// Its keys are workdir:PATH, mount:PATH and git:URL#REF.
type Bundle map[string]Uploaded

// Uploaded is one tree, or one file.
type Uploaded struct {
	// Snapshot is empty for an operation that only plans.
	Snapshot string `json:"snapshot,omitempty"`
	IsFile   bool   `json:"is_file,omitempty"`
	// These describe the commit of a git workdir.
	Commit  string            `json:"commit,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Secrets map[string]string `json:"secrets,omitempty"`
}

func workdirKey(path string) string { return "workdir:" + path }
func mountKey(path string) string   { return "mount:" + path }
func gitKey(w task.Workdir) string  { return "git:" + task.MaskURL(w.URL) + "#" + w.Ref }

// localSources lists the paths of a task's file mounts and buckets.
func localSources(t *task.Task) (paths []*string) {
	for i := range t.FileMounts {
		mount := &t.FileMounts[i]
		if mount.Source != "" {
			paths = append(paths, &mount.Source)
		}
		if bucket := mount.Bucket; bucket != nil {
			if bucket.Folder != "" {
				paths = append(paths, &bucket.Folder)
			}
			for j := range bucket.Paths {
				paths = append(paths, &bucket.Paths[j])
			}
		}
	}
	return paths
}

// Uploader makes a snapshot of a tree that its owner knows by a key, and returns its ID.
type Uploader func(key string, source filesync.Source) (string, error)

// NewBundle uploads all that tasks name. Without an uploader it only describes their mounts.
func NewBundle(ctx context.Context, tasks []*task.Task, files Files, upload Uploader, events event.Sink) (Bundle, error) {
	b := Bundle{}
	add := func(key, title string, entry Uploaded, source filesync.Source) (err error) {
		if _, done := b[key]; upload != nil && !done {
			err = events.Step("Uploading "+title, func() (err error) {
				entry.Snapshot, err = upload(key, source)
				return err
			})
		} else if done {
			return nil
		}
		b[key] = entry
		return err
	}
	for _, t := range tasks {
		if t == nil {
			continue
		}
		var err error
		if path := t.Workdir.Path; path != "" {
			err = add(workdirKey(path), "the workdir", Uploaded{}, files.Workdir(path))
		} else if t.Workdir.URL != "" && upload != nil {
			var checkout *cluster.Checkout
			if checkout, err = files.Fetch(ctx, t); err == nil {
				entry := Uploaded{Commit: checkout.Commit, Env: checkout.Env, Secrets: checkout.Secrets}
				err = checkout.Use(ctx, func(source filesync.Source) error { return add(gitKey(t.Workdir), "the git workdir", entry, source) })
			}
		}
		for _, path := range localSources(t) {
			var isFile bool
			if err == nil {
				isFile, err = files.IsFile(*path)
			}
			if err == nil {
				err = add(mountKey(*path), "a file mount", Uploaded{IsFile: isFile}, files.Source(*path))
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return b, nil
}

// bundleFiles is Files on a server, whose own file system no task can name.
type bundleFiles struct {
	bundle  Bundle
	state   *store.Store
	ownerID string
	// onOwnMachine is set on a single user's server, which may look at their scripts before it runs them there.
	onOwnMachine bool
}

// OpenFiles returns the files of an owner's bundle.
func (s *Service) OpenFiles(ctx context.Context, owner Caller, bundle Bundle) (Files, error) {
	state, err := s.Store(ctx)
	return bundleFiles{bundle, state, s.uploader(owner), !s.isTeam()}, err
}

// uploader is whose uploads a caller's are. A single user has them under any name that they go by.
func (s *Service) uploader(caller Caller) string {
	if s.hosting != nil && !s.isTeam() {
		return s.hosting.OwnerID
	}
	return caller.ID
}

func (f bundleFiles) lookUp(key string) (Uploaded, error) {
	entry, ok := f.bundle[key]
	if !ok {
		return entry, errorf(Invalid, "%s was not uploaded with the request, and a server reads none of its own files", key)
	}
	return entry, nil
}

func (f bundleFiles) open(key string) filesync.Source {
	entry, err := f.lookUp(key)
	if err != nil {
		return absentSource{err}
	}
	return snapshot.Open(f.state, f.ownerID, entry.Snapshot)
}

func (f bundleFiles) Workdir(path string) filesync.Source { return f.open(workdirKey(path)) }
func (f bundleFiles) Source(path string) filesync.Source  { return f.open(mountKey(path)) }

func (f bundleFiles) IsFile(path string) (bool, error) {
	entry, err := f.lookUp(mountKey(path))
	return entry.IsFile, err
}

func (f bundleFiles) Peek(path string) string {
	if f.onOwnMachine {
		return LocalFiles{}.Peek(path)
	}
	return ""
}

func (f bundleFiles) Fetch(_ context.Context, t *task.Task) (*cluster.Checkout, error) {
	key := gitKey(t.Workdir)
	entry, err := f.lookUp(key)
	use := func(_ context.Context, use func(filesync.Source) error) error { return use(f.open(key)) }
	return &cluster.Checkout{Commit: entry.Commit, Env: entry.Env, Secrets: entry.Secrets, Use: use}, err
}

type absentSource struct{ err error }

func (a absentSource) Walk(context.Context, event.Sink, func(filesync.Entry) error) error {
	return a.err
}
func (a absentSource) Open(string) (filesync.File, error) { return nil, a.err }

// checkUploaded refuses, before anything is made, a task that names what its bundle lacks.
func checkUploaded(t *task.Task, files Files) error {
	uploaded, ok := files.(bundleFiles)
	if !ok {
		return nil
	}
	var keys []string
	if t.Workdir.Path != "" {
		keys = append(keys, workdirKey(t.Workdir.Path))
	}
	for _, path := range localSources(t) {
		keys = append(keys, mountKey(*path))
	}
	for _, key := range keys {
		if _, err := uploaded.lookUp(key); err != nil {
			return err
		}
	}
	return nil
}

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
