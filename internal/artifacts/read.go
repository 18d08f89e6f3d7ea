package artifacts

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/glob"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/snapshot"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

// File is a file, a folder or a link among a job's artifacts.
type File struct {
	// Entry has the path among all the job's artifacts.
	filesync.Entry
	source filesync.Source
	// inSource is its path in its task's snapshot.
	inSource string
}

// List returns a job's artifacts, with each folder before what it holds. In a job of several tasks, each task has a folder.
func List(ctx context.Context, state *store.Store, job *store.ManagedJob) ([]File, error) {
	var files []File
	for index := range job.Tasks {
		id := job.Tasks[index].Artifacts.Snapshot
		if id == "" {
			continue
		}
		source, folder := snapshot.Open(state, owner(job), id), taskFolder(job, index)
		err := source.Walk(ctx, nil, func(e filesync.Entry) error {
			f := File{Entry: e, source: source, inSource: e.Path}
			if f.Path = path.Join(folder, e.Path); f.Path != "." {
				files = append(files, f)
			}
			return nil
		})
		if snapshot.IsExpired(err) {
			return nil, errcode.Errorf(errcode.NotFound, "the artifacts of job %d have expired, with its logs", job.ID)
		} else if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// taskFolder is the task's name, with its index if that is needed to tell it from another or to make it a folder's name.
func taskFolder(job *store.ManagedJob, index int) string {
	name := job.Tasks[index].Name
	if len(job.Tasks) == 1 {
		return "."
	}
	for other := range job.Tasks {
		if other != index && job.Tasks[other].Name == name {
			return fmt.Sprintf("%s~%d", path.Base(name), index)
		}
	}
	if strings.Contains(name, "/") || strings.Trim(name, ".") == "" {
		return fmt.Sprintf("task~%d", index)
	}
	return name
}

// Selection is the artifacts that a path or a pattern names.
type Selection struct {
	// Base is the folder that the names in an archive are relative to.
	Base  string
	Files []File
}

// Select picks what a path names, with all that is inside it. The path is written as under a task's artifacts, and is empty for all.
// It follows the links in a plain path, and gives a link to a file that is not picked that file's contents.
func Select(files []File, written string) (Selection, error) {
	base, rest := wire.SplitArtifactPath(written)
	pattern, all := base.Name(rest), newTree(files)
	picked, root := Selection{Base: path.Dir(pattern)}, pattern
	isPicked := func(name string) bool { return root == "." || name == root || strings.HasPrefix(name, root+"/") }
	if _, isName := all[pattern]; glob.HasWildcard(pattern) && !isName {
		if err := glob.Check(pattern); err != nil {
			return picked, errcode.Errorf(errcode.Invalid, "%v", err)
		}
		picked.Base, _ = glob.Split(pattern)
		isPicked = func(name string) bool { return glob.Covers(pattern, name) }
	} else if target := all.follow(pattern); target != nil {
		root = target.Path
	} else if isName {
		return picked, errcode.Errorf(errcode.NotFound, "%q is a link to %q, which was not kept; list the link itself under `artifacts:`",
			pattern, all[pattern].Link)
	}
	if strings.HasSuffix(written, "/.") && all[root] != nil {
		picked.Base = pattern
	}
	for _, f := range files {
		if !isPicked(f.Path) {
			continue
		}
		name := f.Path
		if root != pattern {
			name = pattern + strings.TrimPrefix(name, root)
		}
		if f.Mode&fs.ModeSymlink != 0 {
			if target := all.follow(f.Path); target != nil && target.Mode.IsRegular() && !isPicked(target.Path) {
				f = *target
			}
		}
		if name != picked.Base {
			f.Path = name
			picked.Files = append(picked.Files, f)
		}
	}
	return picked, nil
}

// NamesOne reports whether a path can name only one file or folder, which a copy may then give another name.
func NamesOne(written string) bool {
	base, rest := wire.SplitArtifactPath(written)
	return base.Name(rest) != "." && !glob.HasWildcard(rest) && !strings.HasSuffix(written, "/.")
}

// WriteArchive writes the selection as a tar archive. The same selection always gives the same bytes, so a cut stream can be resumed.
func (s Selection) WriteArchive(w io.Writer) error {
	buffered := bufio.NewWriterSize(w, copyBuffer)
	archive, buffer := tar.NewWriter(buffered), make([]byte, copyBuffer)
	for _, f := range s.Files {
		header := &tar.Header{
			Format: tar.FormatPAX, Typeflag: tar.TypeReg, Name: strings.TrimPrefix(f.Path, s.Base+"/"), Size: f.Size,
			Mode: int64(f.Mode.Perm()), ModTime: time.Unix(0, f.ModTime),
		}
		if f.Mode.IsDir() {
			header.Typeflag = tar.TypeDir
		} else if f.Mode&fs.ModeSymlink != 0 {
			header.Typeflag, header.Linkname = tar.TypeSymlink, f.Link
		}
		err := archive.WriteHeader(header)
		if err == nil && f.Size > 0 {
			err = f.copyTo(archive, buffer)
		}
		if err != nil {
			return err
		}
	}
	return cmp.Or(archive.Close(), buffered.Flush())
}

// WriteFile writes the contents of a selection that is one file.
func (s Selection) WriteFile(w io.Writer) error {
	if len(s.Files) != 1 || !s.Files[0].Mode.IsRegular() {
		return errcode.Errorf(errcode.Invalid, "only a single file can be sent as it is; ask for an archive")
	}
	if s.Files[0].Size == 0 {
		_, err := w.Write(nil) // this tells a server that the output is empty, and not absent
		return err
	}
	return s.Files[0].copyTo(w, make([]byte, copyBuffer))
}

const copyBuffer = 256 << 10

func (f File) copyTo(w io.Writer, buffer []byte) error {
	contents, err := f.source.Open(f.inSource)
	if err != nil {
		return fmt.Errorf("reading %q: %w", f.Path, err)
	}
	_, err = io.CopyBuffer(w, contents, buffer)
	return errors.Join(err, contents.Close())
}
