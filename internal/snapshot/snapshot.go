// Package snapshot keeps uploaded file trees in the store, where every server can read them.
// No name in an upload ever reaches a server's own file system.
//
// An upload is a tar archive. A file that has not changed since an earlier snapshot
// comes without its contents, and points into that snapshot's blobs.
package snapshot

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/glob"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// MaxEntries bounds one upload, whose listing a server holds in memory.
	MaxEntries   = 200_000
	maxNameBytes = 32 << 20
	// cachedChunks bounds the memory of one reader of a snapshot.
	cachedChunks = 8
)

// listing is a snapshot's entries, in the order of filesync's Walk. The names of the fields are stored, and call a blob a pack.
type listing struct {
	Files []file
	// PackSizes is the whole size of each blob that holds one of the files.
	PackSizes map[string]int64
}

type file struct {
	filesync.Entry
	// Pack is the ID of the blob that holds the contents, from Offset on.
	Pack   string
	Offset int64
}

// versioned returns the file's entry. If the file came without a version, its place in a blob, which never changes, serves as one.
func (f file) versioned() filesync.Entry {
	if f.Version == 0 && f.Pack != "" {
		sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %d", f.Pack, f.Offset, f.Size))
		f.Version = binary.LittleEndian.Uint64(sum[:])
	}
	return f.Entry
}

func (l *listing) find(path string) (file, bool) {
	i, found := slices.BinarySearchFunc(l.Files, path, func(f file, path string) int { return glob.Compare(f.Path, path) })
	if !found {
		return file{}, false
	}
	return l.Files[i], true
}

type expiredError struct{ id string }

func (e *expiredError) Error() string {
	return fmt.Sprintf("you have no upload %q, or it has expired; run the command again", e.id)
}

// IsExpired reports whether an error is that of a snapshot which is gone.
func IsExpired(err error) bool {
	_, expired := errors.AsType[*expiredError](err)
	return expired
}

func load(ctx context.Context, state *store.Store, ownerID, id string) (*listing, error) {
	data, err := state.UseSnapshot(ctx, ownerID, id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, &expiredError{id}
	} else if err != nil {
		return nil, err
	}
	var l listing
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&l); err != nil {
		return nil, fmt.Errorf("the upload %s is damaged: %w", id, err)
	}
	return &l, nil
}

// Base is what an upload may build on.
type Base struct {
	// ID is empty if there is no earlier snapshot.
	ID string `json:"id,omitempty"`
	// Fingerprints has 16 bytes for each file that need not be sent again.
	Fingerprints []byte `json:"fingerprints,omitempty"`
	// MaxBytes is the most that a tree may hold.
	MaxBytes int64 `json:"max_bytes"`
}

type fingerprint [16]byte

func fingerprintOf(e filesync.Entry) fingerprint {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %s", e.Version, e.Size, e.ModTime, e.Path))
	return fingerprint(sum[:16])
}

// FindBase returns an owner's latest snapshot of a source.
func FindBase(ctx context.Context, state *store.Store, ownerID, source string) (Base, error) {
	id, err := state.LatestSnapshot(ctx, ownerID, source)
	if errors.Is(err, store.ErrNotFound) {
		return Base{}, nil
	} else if err != nil {
		return Base{}, err
	}
	l, err := load(ctx, state, ownerID, id)
	if IsExpired(err) {
		return Base{}, nil // a server prunes as it starts, which is often just before an upload
	} else if err != nil {
		return Base{}, err
	}
	live := map[string]int64{}
	for _, f := range l.Files {
		live[f.Pack] += f.Size
	}
	base := Base{ID: id}
	for _, f := range l.Files {
		// The last files that use a mostly unused blob are sent again, so that the blob can be freed.
		if f.Pack != "" && f.Version != 0 && 2*live[f.Pack] >= l.PackSizes[f.Pack] {
			sum := fingerprintOf(f.Entry)
			base.Fingerprints = append(base.Fingerprints, sum[:]...)
		}
	}
	return base, nil
}

// Open returns an owner's snapshot as a source, for one transfer at a time.
func Open(state *store.Store, ownerID, id string) filesync.Source {
	return &source{state: state, ownerID: ownerID, id: id}
}

type source struct {
	state       *store.Store
	ownerID, id string

	// These are set by Walk.
	listing   *listing
	readChunk func(blobID string, offset int64) (store.Chunk, error)
	// recent has the last chunk that was read of a few blobs, latest first. Files are read in the order in which they were saved.
	recent []cachedChunk
}

type cachedChunk struct {
	blobID string
	store.Chunk
}

// bytesAt returns some of a blob's bytes, from an offset on.
func (s *source) bytesAt(blobID string, offset int64) ([]byte, error) {
	found := cachedChunk{blobID: blobID}
	if i := slices.IndexFunc(s.recent, func(c cachedChunk) bool { return c.blobID == blobID }); i >= 0 {
		found = s.recent[i]
		s.recent = slices.Delete(s.recent, i, i+1)
	}
	if offset < found.Offset || offset >= found.End() {
		var err error
		found.Chunk, err = s.readChunk(blobID, offset)
		if errors.Is(err, io.EOF) || errors.Is(err, store.ErrNotFound) {
			// The cause is not wrapped, as io.EOF would pass for the end of the file.
			return nil, fmt.Errorf("the upload %s has expired or lost some of its contents (%s); run the command again", s.id, err.Error())
		} else if err != nil {
			return nil, err
		}
	}
	s.recent = slices.Insert(s.recent[:min(len(s.recent), cachedChunks-1)], 0, found)
	return found.Data[offset-found.Offset:], nil
}

func (s *source) Walk(ctx context.Context, _ event.Sink, visit func(filesync.Entry) error) (err error) {
	if s.listing, err = load(ctx, s.state, s.ownerID, s.id); err != nil {
		return err
	}
	s.readChunk = func(blobID string, offset int64) (store.Chunk, error) { return s.state.BlobChunk(ctx, blobID, offset) }
	for _, f := range s.listing.Files {
		if err := visit(f.versioned()); err != nil {
			return err
		}
	}
	return nil
}

func (s *source) Open(path string) (filesync.File, error) {
	if s.listing != nil {
		if f, ok := s.listing.find(path); ok && f.Mode.IsRegular() {
			return &reader{source: s, file: f}, nil
		}
	}
	return nil, fs.ErrNotExist
}

type reader struct {
	source *source
	file   file
	read   int64
}

func (r *reader) Read(p []byte) (int, error) {
	left, at := r.file.Size-r.read, r.file.Offset+r.read
	if left == 0 {
		return 0, io.EOF
	}
	data, err := r.source.bytesAt(r.file.Pack, at)
	if err != nil {
		return 0, err
	}
	n := copy(p, data[:min(left, int64(len(data)))])
	r.read += int64(n)
	return n, nil
}

func (r *reader) Stat() (filesync.Entry, error) { return r.file.versioned(), nil }
func (r *reader) Close() error                  { return nil }
