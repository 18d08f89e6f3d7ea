package filesync

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aloft-run/aloft/internal/base/event"
)

// Received is the outcome of Mirror.
type Received struct {
	// Source is what the sender listed, as it now lies at the destination.
	Source   Source
	Warnings []string
}

// WriteError means that the destination could not be written.
type WriteError struct {
	Path string
	Err  error
}

func (e *WriteError) Error() string {
	text := fmt.Sprintf("cannot write %q: %v", e.Path, e.Err)
	if errors.Is(e.Err, unix.ENOSPC) || errors.Is(e.Err, unix.EDQUOT) {
		text += "; free some space there, or send less"
	}
	return text
}

func (e *WriteError) Unwrap() error { return e.Err }

// Denied reports whether permissions or a read-only file system stood in the way.
func (e *WriteError) Denied() bool { return isDenied(e.Err) }

// Mirror puts a sent folder's contents, or a sent file, at destination.
// With a ledger, it first deletes what an earlier Mirror delivered and the source no longer has.
func Mirror(ctx context.Context, stream io.ReadWriter, destination string, mirroring Mirroring, events event.Sink) (Received, error) {
	r := &receiver{
		destination: filepath.Clean(destination), mirroring: mirroring, out: newEncoder(stream),
		in: listingReader{decoder: &decoder{stream: stream}}, progress: progress{events: events},
		touched: map[string]bool{}, gone: map[string]bool{},
	}
	if !r.in.readEntry() {
		return Received{}, r.in.err
	}
	if err := r.openRoot(); err != nil {
		return Received{}, r.cannotWrite(".", err)
	}
	defer r.tree.close()
	sweep(r.tree)
	r.receipts = loadReceipts(mirroring.Receipts, r.destination)
	r.journal = newJournal(r.tree)
	err := r.exchange(ctx)
	r.journal.close()
	unsettled := r.finishFolders()
	if err == nil {
		err = unsettled
	}
	if err == nil {
		r.receipts.save(r.in.entries, r.copies)
		err = r.out.endTurn()
	}
	if err != nil {
		return Received{}, err
	}
	r.progress.finish()
	return Received{Source: r.delivered(), Warnings: r.warnings()}, nil
}

type receiver struct {
	destination string
	mirroring   Mirroring
	in          listingReader
	out         *encoder
	progress    progress
	tree        *tree
	journal     *journal
	// onlyFile is the name of the destination in the tree, if the source is a single file.
	onlyFile string

	receipts receipts
	copies   []stamp // by the index of the entry whose contents the file holds
	devices  devices
	chunker  chunker

	wants   []wanted
	folders []Entry         // with the modes and times that they are to end with
	touched map[string]bool // the folders that may no longer have them
	gone    map[string]bool

	conflicts, vanished, uneven examples
}

type wanted struct {
	index int
	// chunked is set if the destination has an earlier version worth building on.
	chunked bool
	// candidate is set if that version may be the right one already.
	candidate *candidate
}

// candidate is a file that stays if the sender's has the same chunks.
type candidate struct {
	stamp   stamp
	settled bool
	chunks  checksum
}

// exchange does all but the last turn, in which the receiver wants nothing.
func (r *receiver) exchange(ctx context.Context) error {
	more := true
	if ledger := r.mirroring.Ledger; ledger != "" && r.onlyFile == "" {
		for more {
			more = r.in.readEntry()
		}
		if r.in.err != nil {
			return r.in.err
		}
		if err := r.prune(ledger); err != nil {
			return r.cannotWrite(ledger, err)
		}
	}
	for i := 0; i < len(r.in.entries) || more && r.in.readEntry(); i++ {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := r.compare(i); err != nil {
			return r.cannotWrite(r.in.entries[i].Path, err)
		}
	}
	// A second round fetches, whole, the files whose earlier version changed during the first.
	for r.in.err == nil && len(r.wants) > 0 {
		round := r.wants
		r.wants = nil
		if err := r.ask(ctx, round); err != nil {
			return err
		}
		for _, w := range round {
			if err := r.receiveFile(ctx, w); err != nil {
				return err
			}
		}
		r.in.check(r.in.next() == endOfTurn)
	}
	return r.in.err
}

func (r *receiver) ask(ctx context.Context, wants []wanted) error {
	chunkCount := 0
	for _, w := range wants {
		r.out.begin(wantFile)
		r.out.number(int64(w.index))
		r.progress.total += r.in.entries[w.index].Size
		if !w.chunked {
			continue
		}
		old, err := r.openOld(r.in.entries[w.index].Path)
		if err != nil {
			continue // the file comes whole
		}
		found, now := candidate{}, time.Now()
		_, found.stamp, _ = old.stat() // without it, the file is replaced
		found.settled = found.stamp.isSettled(now)
		var offset int64
		for scanner := r.chunker.scan(old); chunkCount < maxChunks && ctx.Err() == nil && scanner.Scan(); chunkCount++ {
			c := chunk{offset, int64(len(scanner.Bytes())), sha256.Sum256(scanner.Bytes())}
			r.out.chunk(haveChunk, c)
			offset, found.chunks = offset+c.size, found.chunks.then(c)
		}
		if w.candidate != nil {
			*w.candidate = found
		}
		_ = old.Close()
	}
	return r.out.endTurn()
}

// locate returns the folder that holds an entry, and its name there.
func (r *receiver) locate(path string) (descriptor, string, error) {
	if r.onlyFile != "" {
		return r.tree.top(), r.onlyFile, nil
	}
	return r.tree.parent(path)
}

func (r *receiver) openOld(path string) (descriptor, error) {
	folder, name, err := r.locate(path)
	if err != nil {
		return -1, err
	}
	return folder.open(name, unix.O_RDONLY)
}

func (r *receiver) cannotWrite(path string, err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	return &WriteError{filepath.Join(r.destination, path), err}
}

func (r *receiver) shown(path string) string {
	return fmt.Sprintf("%q", filepath.Join(r.destination, path))
}

func (r *receiver) warnings() []string {
	var warnings []string
	add := func(paths examples, format string) {
		if paths.count > 0 {
			warnings = append(warnings, fmt.Sprintf(format, paths))
		}
	}
	add(r.conflicts, "Kept a folder that is not empty where the source has a file or link: %s. Move or delete the folder, and sync again.")
	add(r.vanished, "Not sent, as the source's file vanished meanwhile: %s.")
	add(r.uneven, "The source's file kept changing while it was sent, so its copy may be out of step: %s. Sync again once it is still.")
	return warnings
}
