package snapshot

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path"
	"time"

	"github.com/aloft-run/aloft/internal/store"
)

// ErrNameTaken means that a Builder has an entry of that name, or has a file or a link where the entry needs a folder.
var ErrNameTaken = errors.New("the name is taken")

// Builder makes a snapshot one entry at a time, in any order. Unlike Save, it keeps what it has when an entry cannot be read.
type Builder struct {
	contents *contentWriter
	files    []file
	// isFolder has the path of every entry.
	isFolder  map[string]bool
	nameBytes int
}

// NewBuilder starts a snapshot of an owner's. The caller must bound its size, and close the builder.
func NewBuilder(ctx context.Context, state *store.Store, ownerID string) (*Builder, error) {
	batch, err := state.NewBatch(ctx, ownerID, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	b := &Builder{contents: newContentWriter(ctx, batch), isFolder: map[string]bool{}}
	b.addFolder(".")
	return b, nil
}

// Add adds an entry, and the folders above it that are missing.
func (b *Builder) Add(ctx context.Context, header *tar.Header, contents io.Reader) error {
	f, err := describe(header, &listing{})
	if err != nil {
		return err
	}
	if isFolder, taken := b.isFolder[f.Path]; isFolder && f.Mode.IsDir() {
		return nil
	} else if taken {
		return ErrNameTaken
	}
	var missing []string
	for above := path.Dir(f.Path); !b.isFolder[above]; above = path.Dir(above) {
		if _, taken := b.isFolder[above]; taken {
			return ErrNameTaken
		}
		missing = append(missing, above)
	}
	if len(b.files)+len(missing) >= MaxEntries || b.nameBytes > maxNameBytes {
		return fmt.Errorf("they are over the limit of %d entries or %d MiB of names", MaxEntries, maxNameBytes>>20)
	}
	if f.Size > 0 {
		if err := b.contents.add(ctx, &f, contents); err != nil {
			return fmt.Errorf("copying %q: %w", f.Path, err)
		}
	}
	for _, folder := range missing {
		b.addFolder(folder)
	}
	b.addEntry(f)
	return nil
}

func (b *Builder) addFolder(name string) {
	var f file
	f.Path, f.Mode, f.ModTime = name, fs.ModeDir|0o755, time.Now().UnixNano()
	b.addEntry(f)
}

func (b *Builder) addEntry(f file) {
	b.files, b.isFolder[f.Path] = append(b.files, f), f.Mode.IsDir()
	b.nameBytes += len(f.Path) + len(f.Link)
}

// Save records the snapshot, and returns its ID.
func (b *Builder) Save(ctx context.Context, source string) (string, error) {
	if err := b.contents.shared.Close(); err != nil {
		return "", err
	}
	files, err := sortAndCheck(b.files)
	if err != nil {
		return "", err
	}
	return b.contents.addSnapshot(ctx, source, files, &listing{})
}

// Close gives back the space of whatever was not saved.
func (b *Builder) Close(ctx context.Context) { b.contents.batch.Close(ctx) }
