package snapshot

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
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

	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/store"
)

// quotaFactor is how many uploads of the largest size one owner may keep.
const quotaFactor = 10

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
	p := &packer{id: rand.Text(), room: quotaFactor*to.MaxBytes - used}
	p.store = func(seq int64, block []byte) error { return state.AddBlock(ctx, to.OwnerID, p.id, seq, block) }
	const headerRoom = MaxEntries*2048 + 2*maxNameBytes
	files, err := readArchive(tar.NewReader(io.LimitReader(archive, to.MaxBytes+headerRoom)), base, p, to.MaxBytes)
	if err == nil {
		err = p.flush()
	}
	if err == nil {
		files, err = arrange(files)
	}
	if err != nil {
		return "", err
	}
	if slices.Equal(files, base.Files) {
		return to.BaseID, nil
	}

	saved := listing{Files: files, PackSizes: map[string]int64{}}
	for _, f := range files {
		if f.Pack == p.id {
			saved.PackSizes[f.Pack] = p.size
		} else if f.Pack != "" {
			saved.PackSizes[f.Pack] = base.PackSizes[f.Pack]
		}
	}
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(saved); err != nil {
		return "", fmt.Errorf("encoding the upload's listing: %w", err)
	}
	id := rand.Text()
	return id, state.AddSnapshot(ctx, store.Snapshot{
		ID: id, OwnerID: to.OwnerID, Source: to.Source, Listing: encoded.Bytes(), Packs: slices.Collect(maps.Keys(saved.PackSizes)),
	})
}

func readArchive(archive *tar.Reader, base *listing, p *packer, maxBytes int64) ([]file, error) {
	var files []file
	var size int64
	for nameBytes := 0; ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading the upload as a tar archive: %w", err)
		}
		if keep, isUneven := header.PAXRecords[unevenRecord]; isUneven {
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
			f.Pack, f.Offset = p.id, p.size
			if p.size+f.Size > p.room {
				return nil, &TooLargeError{fmt.Sprintf("%d MiB for all of one user's recent uploads", quotaFactor*maxBytes>>20)}
			}
			if _, err := io.Copy(p, archive); err != nil {
				return nil, fmt.Errorf("uploading %q: %w", f.Path, err)
			}
		}
		files = append(files, f)
	}
}

// shortenLast applies an unevenRecord, and returns how many bytes the files lose.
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
	f := file{Entry: filesync.Entry{Path: path.Clean(header.Name), Mode: fs.FileMode(header.Mode).Perm(), ModTime: header.ModTime.UnixNano()}}
	if path.IsAbs(f.Path) || f.Path == ".." || strings.HasPrefix(f.Path, "../") || len(f.Path) > filesync.MaxPathLength || len(header.Linkname) > filesync.MaxPathLength {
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

// arrange sorts entries for Walk, and checks that they form a tree.
func arrange(files []file) ([]file, error) {
	slices.SortFunc(files, func(a, b file) int { return inWalkOrder(a.Path, b.Path) })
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

// packer cuts what is written to it into blocks.
type packer struct {
	id         string
	size, room int64
	store      func(seq int64, block []byte) error
	block      []byte
}

func (p *packer) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := min(len(rest), blockSize-len(p.block))
		p.block, p.size, rest = append(p.block, rest[:n]...), p.size+int64(n), rest[n:]
		if len(p.block) == blockSize {
			if err := p.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(data), nil
}

func (p *packer) flush() error {
	if len(p.block) == 0 {
		return nil
	}
	block := p.block
	p.block = p.block[:0]
	return p.store((p.size-1)/blockSize, block)
}
