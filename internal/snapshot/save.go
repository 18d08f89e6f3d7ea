package snapshot

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft-run/aloft/internal/base/glob"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// quotaFactor is how many uploads of the largest size one owner may keep.
	quotaFactor = 10
	// LargeFile is the size from which a file gets a blob of its own.
	LargeFile = 4 << 20
)

// Destination says whose an upload is, and what it builds on.
type Destination struct {
	OwnerID, Source, BaseID string
	MaxBytes                int64
}

// Save stores an archive, and returns its snapshot's ID.
func Save(ctx context.Context, state *store.Store, to Destination, archive io.Reader) (string, error) {
	base := &listing{}
	used, err := state.UploadedBytes(ctx, to.OwnerID)
	if err == nil && to.BaseID != "" {
		base, err = load(ctx, state, to.OwnerID, to.BaseID)
	}
	if err != nil {
		return "", err
	}
	batch, err := state.NewBatch(ctx, to.OwnerID, quotaFactor*to.MaxBytes-used)
	if err != nil {
		return "", err
	}
	defer batch.Close(ctx)
	id, err := saveInBatch(ctx, batch, to, base, archive)
	if errors.Is(err, store.ErrOverQuota) {
		return "", &TooLargeError{fmt.Sprintf("%d MiB for all of one user's recent uploads", quotaFactor*to.MaxBytes>>20)}
	}
	return id, err
}

func saveInBatch(ctx context.Context, batch *store.Batch, to Destination, base *listing, archive io.Reader) (string, error) {
	const headerRoom = MaxEntries*2048 + 2*maxNameBytes
	contents := newContentWriter(ctx, batch)
	files, err := readArchive(ctx, tar.NewReader(io.LimitReader(archive, to.MaxBytes+headerRoom)), base, contents, to.MaxBytes)
	if err == nil {
		err = contents.shared.Close()
	}
	if err == nil {
		files, err = sortAndCheck(files)
	}
	if err != nil {
		return "", err
	}
	if slices.Equal(files, base.Files) {
		return to.BaseID, nil
	}
	return contents.addSnapshot(ctx, to.Source, files, base)
}

// addSnapshot records a listing of files, whose contents are in the writer's blobs or in those of base.
func (w *contentWriter) addSnapshot(ctx context.Context, source string, files []file, base *listing) (string, error) {
	saved := listing{Files: files, PackSizes: map[string]int64{}}
	for _, f := range files {
		if f.Pack != "" {
			saved.PackSizes[f.Pack] = cmp.Or(w.sizes[f.Pack], base.PackSizes[f.Pack])
		}
	}
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(saved); err != nil {
		return "", fmt.Errorf("encoding the upload's listing: %w", err)
	}
	blobIDs := slices.Collect(maps.Keys(saved.PackSizes))
	return w.batch.AddSnapshot(ctx, store.Snapshot{Source: source, Listing: encoded.Bytes(), Blobs: blobIDs})
}

// contentWriter puts the contents of uploaded files into blobs.
type contentWriter struct {
	batch *store.Batch
	// shared holds all the small files, so that they do not cost a chunk each.
	shared store.BlobWriter
	// sizes has the size of each blob, by its ID.
	sizes  map[string]int64
	buffer [32 << 10]byte
}

func newContentWriter(ctx context.Context, batch *store.Batch) *contentWriter {
	return &contentWriter{batch: batch, shared: batch.NewBlob(ctx), sizes: map[string]int64{}}
}

// add saves a file's contents, and sets its Pack and Offset. A large file gets a blob of its own,
// so that its chunks do not depend on its neighbours, and its space is freed when it goes.
func (w *contentWriter) add(ctx context.Context, f *file, contents io.Reader) error {
	blob := w.shared
	if f.Size >= LargeFile {
		blob = w.batch.NewBlob(ctx)
	}
	f.Pack, f.Offset = blob.ID, blob.Size()
	_, err := io.CopyBuffer(blob, contents, w.buffer[:])
	w.sizes[blob.ID] = blob.Size()
	if err == nil && f.Size >= LargeFile {
		return blob.Close()
	}
	return err
}

func readArchive(ctx context.Context, archive *tar.Reader, base *listing, contents *contentWriter, maxBytes int64) ([]file, error) {
	var files []file
	var size int64
	for nameBytes := 0; ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading the upload as a tar archive: %w", err)
		}
		if keep, isCorrection := header.PAXRecords[correctionRecord]; isCorrection {
			var freed int64
			if files, freed, err = shortenLast(files, keep); err != nil {
				return nil, err
			}
			size -= freed
			continue
		}
		f, err := describe(header, base)
		if err != nil {
			return nil, err
		}
		if nameBytes += len(f.Path) + len(f.Link); nameBytes > maxNameBytes {
			return nil, &TooLargeError{fmt.Sprintf("%d MiB of names", maxNameBytes>>20)}
		}
		size += f.Size
		if err := checkSize(len(files)+1, size, maxBytes); err != nil {
			return nil, err
		}
		if f.Pack == "" && f.Size > 0 {
			if err := contents.add(ctx, &f, archive); err != nil {
				return nil, fmt.Errorf("uploading %q: %w", f.Path, err)
			}
		}
		files = append(files, f)
	}
}

// shortenLast applies a correctionRecord, and returns how many bytes the files lose.
func shortenLast(files []file, keep string) (_ []file, freed int64, err error) {
	if len(files) == 0 {
		return nil, 0, errors.New("the upload corrects a file before it has any")
	}
	last := &files[len(files)-1]
	if keep == dropped {
		return files[:len(files)-1], last.Size, nil
	}
	size, err := strconv.ParseInt(keep, 10, 64)
	if err != nil || size < 0 || size > last.Size {
		return nil, 0, fmt.Errorf("the upload corrects %.80q to a size that it never had", last.Path)
	}
	freed = last.Size - size
	last.Size, last.Version = size, 0
	return files, freed, nil
}

func describe(header *tar.Header, base *listing) (file, error) {
	var f file
	f.Path, f.Mode, f.ModTime = path.Clean(header.Name), fs.FileMode(header.Mode).Perm(), header.ModTime.UnixNano()
	leadsOut := path.IsAbs(f.Path) || f.Path == ".." || strings.HasPrefix(f.Path, "../")
	if leadsOut || max(len(f.Path), len(header.Linkname)) > filesync.MaxPathLength {
		return f, fmt.Errorf("the upload's path %.80q leads out of it, or is over %d bytes", header.Name, filesync.MaxPathLength)
	}
	switch unchanged, isUnchanged := header.PAXRecords[unchangedRecord]; {
	case header.Typeflag == tar.TypeDir:
		f.Mode |= fs.ModeDir
	case header.Typeflag == tar.TypeSymlink && f.Path != ".":
		f.Mode, f.Link = f.Mode|fs.ModeSymlink, header.Linkname
	case header.Typeflag != tar.TypeReg:
		return f, fmt.Errorf("%.80q is not a file, a folder or a symbolic link, which is all that an upload may hold", header.Name)
	case !isUnchanged:
		f.Size = header.Size
		f.Version, _ = strconv.ParseUint(header.PAXRecords[versionRecord], 10, 64) // a plain tar archive has none
	default:
		old, ok := base.find(f.Path)
		if !ok || old.Pack == "" || strconv.FormatInt(old.Size, 10) != unchanged {
			return f, fmt.Errorf("%.80q is marked as unchanged, but is not in the earlier upload", header.Name)
		}
		f.Size, f.Version, f.Pack, f.Offset = old.Size, old.Version, old.Pack, old.Offset
	}
	return f, nil
}

// sortAndCheck sorts entries for Walk, and checks that they form a tree.
func sortAndCheck(files []file) ([]file, error) {
	slices.SortFunc(files, func(a, b file) int { return glob.Compare(a.Path, b.Path) })
	if len(files) == 0 || files[0].Path != "." {
		return nil, errors.New("the upload lacks its root; make the archive with `tar -C FOLDER -c .`")
	}
	isFolder := map[string]bool{".": files[0].Mode.IsDir()}
	for i, f := range files[1:] {
		if f.Path == files[i].Path || !isFolder[path.Dir(f.Path)] {
			return nil, fmt.Errorf("the upload has %.80q twice, or lacks the folder that holds it", f.Path)
		}
		if f.Mode.IsDir() {
			isFolder[f.Path] = true
		}
	}
	return files, nil
}
