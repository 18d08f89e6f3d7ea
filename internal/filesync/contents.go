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

	// While the sender only names chunks of a candidate, nothing is written.
	var deferred []chunk
	writeDeferred := func() (err error) {
		for ; len(deferred) > 0 && err == nil; deferred = deferred[1:] {
			err = d.write(old.read(deferred[0]))
		}
		w.candidate = nil
		return err
	}
	for err == nil {
		k, version := r.in.nextWithVersion()
		var data []byte
		switch k {
		case newData:
			data = r.in.bytes(maxBlock)
		case oldChunk:
			c := r.in.chunk()
			r.in.check(w.chunked)
			if r.in.err == nil && w.candidate != nil && len(deferred) < maxChunks {
				deferred = append(deferred, c)
				r.progress.add(int(c.size))
				continue
			} else if r.in.err == nil {
				err = writeDeferred() // first, as it uses the same buffer
				data = old.read(c)
			}
		case startOver:
			d.discard()
			deferred, old.missed = nil, false
		case fileDone, fileUneven:
			r.in.attributes(e)
			e.Version = version
		default:
			r.in.check(k == fileGone)
		}

		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case r.in.err != nil:
			return r.in.err
		case err != nil:
		case k == fileGone:
			r.gone[e.Path] = true
			r.vanished.add(r.shown(e.Path))
			return nil
		case k != fileDone && k != fileUneven:
			r.progress.add(len(data))
			if err = writeDeferred(); err == nil {
				err = d.write(data)
			}
		case k == fileDone && r.keepCandidate(w, deferred, folder, name):
			return nil
		default:
			if err = writeDeferred(); err == nil {
				return r.finishFile(w, d, old.missed, k == fileUneven)
			}
		}
	}
	return r.cannotWrite(e.Path, err)
}

// keepCandidate reports whether the file at the destination is the sender's, which has the given chunks.
func (r *receiver) keepCandidate(w wanted, chunks []chunk, folder descriptor, name string) bool {
	if w.candidate == nil {
		return false
	}
	var sum checksum
	for _, c := range chunks {
		sum = sum.then(c)
	}
	e := r.in.entries[w.index]
	old, now, err := folder.inspect(name)
	if err != nil || sum != w.candidate.chunks || now != w.candidate.stamp || !r.looksSame(old, e) || keepFile(folder, name, old, e) != nil {
		return false
	}
	if w.candidate.settled {
		r.recordCopy(w.index, now, folder)
	}
	return true
}

// finishFile puts a draft in place, or asks for the file again if part of it was missed.
func (r *receiver) finishFile(w wanted, d *draft, missed, uneven bool) error {
	e := r.in.entries[w.index]
	if missed {
		r.wants = append(r.wants, wanted{index: w.index})
		return nil
	}
	r.in.check(e.Size == d.size)
	if r.in.err != nil {
		return r.in.err
	}
	if uneven {
		r.uneven.add(r.shown(e.Path))
	}
	if r.mirroring.Touch {
		if old, _, err := d.folder.inspect(d.name); err == nil && old.Mode.IsRegular() {
			e.ModTime = timeAfter(old, e)
		}
	}
	if err := d.commit(e); err != nil {
		return r.cannotWrite(e.Path, err)
	}
	// Another transfer may have replaced the file already.
	if now, copied, err := d.folder.inspect(d.name); err == nil && copied.inode == d.inode && r.looksSame(now, e) {
		r.recordCopy(w.index, copied, d.folder)
	}
	return nil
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
