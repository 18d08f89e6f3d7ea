// Package workdirs gives each job of a pool a folder of its own, since several share a worker.
// The folder holds the job's files, over what the worker's setup left in ~/sky_workdir.
package workdirs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/glob"
	"github.com/aloft-run/aloft/internal/wire"
)

// Folders are those of one node.
type Folders struct {
	// Home is the node's home, and Shared is ~/sky_workdir.
	Home, Shared string
	// Root holds the jobs' folders, and Records a file about each that has been completed.
	Root, Records string

	mu sync.Mutex
}

// manifest lists what a folder held when its job began.
type manifest struct {
	Script wire.ProcID `json:"script"`
	Files  []file      `json:"files"`
}

type file struct {
	Path    string      `json:"path"`
	Mode    fs.FileMode `json:"mode"`
	Size    int64       `json:"size"`
	ModTime int64       `json:"mod_time"`
}

func describe(path string, info fs.FileInfo) file {
	if info.IsDir() {
		return file{Path: path, Mode: fs.ModeDir}
	}
	return file{path, info.Mode(), info.Size(), info.ModTime().UnixNano()}
}

// Path is the folder with a name.
func (f *Folders) Path(name string) string { return filepath.Join(f.Root, filepath.Base(name)) }

// A folder's record is in Records/open until the folder has been cleaned, and then in Records/done.
func (f *Folders) record(state, name string) string {
	return filepath.Join(f.Records, state, filepath.Base(name))
}

// InUse reports whether a folder has been handed to its job, after which aloft must not write to it.
func (f *Folders) InUse(name string) bool {
	return exists(f.record("open", name)) || exists(f.record("done", name))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Complete adds what the worker has to the files of a script's folder. It can be repeated.
func (f *Folders) Complete(spec wire.ProcSpec) error {
	if f.InUse(spec.Workdir) {
		return nil
	}
	folder := f.Path(spec.Workdir)
	err := errors.Join(os.MkdirAll(folder, 0o755), os.MkdirAll(f.record("open", "."), 0o700), os.MkdirAll(f.record("done", "."), 0o700))
	if err == nil && exists(f.Shared) {
		err = (&underlay{mountPoints: mountPoints()}).merge(f.Shared, folder, false)
	}
	if err == nil {
		err = f.redirectFiles(folder)
	}
	listed := manifest{Script: spec.ID}
	if err == nil {
		err = filepath.Walk(folder, func(path string, info fs.FileInfo, err error) error {
			if err == nil && !isArtifact(spec, folder, path) {
				listed.Files = append(listed.Files, describe(path, info))
			}
			return err
		})
	}
	if err == nil {
		err = atomicfile.WriteJSON(f.record("open", spec.Workdir), listed)
	}
	if err != nil {
		return fmt.Errorf("making the job's own workdir: %w", err)
	}
	return nil
}

// isArtifact reports whether the job's controller will ask for a path in the job's folder, after the job has ended.
func isArtifact(spec wire.ProcSpec, folder, path string) bool {
	name, _ := filepath.Rel(folder, path) // both are absolute
	return slices.ContainsFunc(spec.Artifacts, func(written string) bool {
		base, pattern := wire.SplitArtifactPath(written)
		// A link above the artifact, such as one to a mount, must stay too.
		return base == wire.InWorkdir && (glob.Covers(pattern, name) || strings.HasPrefix(glob.UnescapeBrackets(pattern), name+"/"))
	})
}

// Clean deletes, from the folders of the scripts that have ended, all that the job did not write or change.
func (f *Folders) Clean(hasEnded func(wire.ProcID) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	records, _ := os.ReadDir(f.record("open", "."))
	for _, record := range records {
		open := f.record("open", record.Name())
		listed, err := atomicfile.ReadJSON[manifest](open)
		if err != nil || !hasEnded(listed.Script) {
			continue
		}
		for _, was := range slices.Backward(listed.Files) {
			if info, err := os.Lstat(was.Path); err == nil && describe(was.Path, info) == was {
				_ = os.Remove(was.Path) // a folder that holds results stays
			}
		}
		if os.WriteFile(f.record("done", record.Name()), nil, 0o600) == nil {
			_ = os.Remove(open)
		}
	}
}
