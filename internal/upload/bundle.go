// Package upload brings the files that tasks name from a client to a server, and keeps them there for work that runs later.
package upload

import (
	"context"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/mask"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/snapshot"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// Bundle maps the local paths that tasks name to their uploads.
// Its keys are workdir:PATH, mount:PATH and git:URL#REF.
type Bundle map[string]Entry

// Entry is one tree, or one file.
type Entry struct {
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
func gitKey(w task.Workdir) string  { return "git:" + mask.URL(w.URL) + "#" + w.Ref }

// LocalSources lists the paths of a task's file mounts and buckets.
func LocalSources(t *task.Task) (paths []*string) {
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

// Func uploads the tree that has a key in a Bundle, and returns the snapshot's ID.
type Func func(key string, source filesync.Source) (string, error)

// NewBundle uploads all that tasks name. Without an uploader it only describes their mounts.
func NewBundle(ctx context.Context, tasks []*task.Task, files cluster.Files, upload Func, events event.Sink) (Bundle, error) {
	b := Bundle{}
	add := func(key, title string, entry Entry, source filesync.Source) (err error) {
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
			err = add(workdirKey(path), "the workdir", Entry{}, files.Workdir(path))
		} else if t.Workdir.URL != "" && upload != nil {
			var checkout *cluster.Checkout
			if checkout, err = files.Fetch(ctx, t); err == nil {
				entry := Entry{Commit: checkout.Commit, Env: checkout.Env, Secrets: checkout.Secrets}
				err = checkout.Use(ctx, func(source filesync.Source) error { return add(gitKey(t.Workdir), "the git workdir", entry, source) })
			}
		}
		for _, path := range LocalSources(t) {
			var isFile bool
			if err == nil {
				isFile, err = files.IsFile(*path)
			}
			if err == nil {
				err = add(mountKey(*path), "a file mount", Entry{IsFile: isFile}, files.Source(*path))
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return b, nil
}

// bundleFiles is cluster.Files on a server, whose own file system no task can name.
type bundleFiles struct {
	bundle  Bundle
	state   *store.Store
	ownerID string
	// onOwnMachine is set on a single user's server, which may look at their scripts before it runs them there.
	onOwnMachine bool
}

func (f bundleFiles) lookUp(key string) (Entry, error) {
	entry, ok := f.bundle[key]
	if !ok {
		return entry, errcode.Errorf(errcode.Invalid, "%s was not uploaded with the request, and a server reads none of its own files", key)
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

// Check refuses, before anything is made, a task that names what its bundle lacks.
func Check(t *task.Task, files cluster.Files) error {
	uploaded, ok := files.(bundleFiles)
	if !ok {
		return nil
	}
	var keys []string
	if t.Workdir.Path != "" {
		keys = append(keys, workdirKey(t.Workdir.Path))
	}
	for _, path := range LocalSources(t) {
		keys = append(keys, mountKey(*path))
	}
	for _, key := range keys {
		if _, err := uploaded.lookUp(key); err != nil {
			return err
		}
	}
	return nil
}
