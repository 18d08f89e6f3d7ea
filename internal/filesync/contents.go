package filesync

import (
	"context"
	"crypto/sha256"
	"slices"

	"golang.org/x/sys/unix"
)

// receiveFile reads one file's contents, and puts it in place once it is whole.
func (r *receiver) receiveFile(ctx context.Context, w wanted) error {
	e := &r.in.entries[w.index]
	folder, name, err := r.locate(e.Path)
	if err != nil {
		return r.cannotWrite(e.Path, err)
	}
	above, _ := split(e.Path)
	r.journal.note(above)
	d := &draft{folder: folder, name: name, draftName: r.journal.draftName, mayBeMounted: r.onlyFile != "", file: -1}
	defer d.discard()
	old := oldVersion{file: -1}
	if w.chunked {
		old.file, _ = folder.open(name, unix.O_RDONLY) // without it, every chunk is missed
		defer old.file.Close()
	}

	for err == nil {
		k := r.in.next()
		var data []byte
		switch k {
		case newData:
			data = r.in.bytes(maxBlock)
		case oldChunk:
			if r.in.check(w.chunked); r.in.err == nil {
				data = old.read(r.in.chunk())
			}
		case startOver:
			d.discard()
			old.missed = false
		case fileDone, fileUneven:
			r.in.attributes(e)
			r.in.check(old.missed || e.Size == d.size)
		default:
			r.in.check(k == fileGone)
		}

		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case r.in.err != nil:
			return r.in.err
		case k == fileGone:
			r.gone[e.Path] = true
			r.vanished.add(r.shown(e.Path))
			return nil
		case k != fileDone && k != fileUneven:
			r.progress.add(len(data))
			err = d.write(data)
		case old.missed:
			r.wants = append(r.wants, wanted{index: w.index})
			return nil
		default:
			if k == fileUneven {
				r.uneven.add(r.shown(e.Path))
			}
			if err = d.commit(*e); err == nil {
				return nil
			}
		}
	}
	return r.cannotWrite(e.Path, err)
}

// oldVersion is the file that a draft will replace.
type oldVersion struct {
	file   descriptor
	buffer []byte
	// missed is set once a chunk is no longer what it was, as a job may be writing to the file.
	missed bool
}

func (o *oldVersion) read(c chunk) []byte {
	o.buffer = slices.Grow(o.buffer[:0], int(c.size))[:c.size]
	if n, err := unix.Pread(int(o.file), o.buffer, c.offset); err != nil || n != len(o.buffer) || sha256.Sum256(o.buffer) != c.sum {
		o.missed = true
		return nil
	}
	return o.buffer
}
