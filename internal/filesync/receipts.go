package filesync

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// receipt says that the file with a certain path and stamp holds a certain version of a source's file.
// That stays true for ever, so a file of receipts that is stale, cut short or lost only costs a comparison.
type receipt [16]byte

func receiptFor(e Entry, copied stamp) receipt {
	sum := copied.sum(e.Path, e.Version)
	return receipt(sum[:len(receipt{})])
}

// receipts holds the receipts of the latest transfer to one destination.
type receipts struct {
	file   string
	loaded []byte
	// They are in the order of the listing, so the one that is wanted mostly comes next in unread. set is made when it does not.
	unread []byte
	set    map[receipt]struct{}
	// proven has the receipts that were found, by the index of their entry, so that save need not hash them again.
	proven []receipt
}

func loadReceipts(folder, destination string) receipts {
	if folder == "" {
		return receipts{}
	}
	absolute, _ := filepath.Abs(destination) // the destination has been opened
	r := receipts{file: filepath.Join(folder, fmt.Sprintf("%.16x", sha256.Sum256([]byte(absolute))))}
	r.loaded, _ = os.ReadFile(r.file)
	r.unread = r.loaded
	return r
}

// prove reports whether the file with the stamp is known to hold the contents of the entry at an index.
func (r *receipts) prove(entries []Entry, index int, copied stamp) bool {
	one := receiptFor(entries[index], copied)
	if entries[index].Version == 0 || !r.has(one) {
		return false
	}
	r.proven = covering(r.proven, entries)
	r.proven[index] = one
	return true
}

func (r *receipts) has(one receipt) (found bool) {
	if r.unread, found = bytes.CutPrefix(r.unread, one[:]); found {
		return true
	}
	if r.set == nil {
		r.set = make(map[receipt]struct{}, len(r.loaded)/len(one))
		for other := range slices.Chunk(r.loaded, len(one)) {
			if len(other) == len(one) {
				r.set[receipt(other)] = struct{}{}
			}
		}
	}
	_, found = r.set[one]
	return found
}

// covering lengthens a slice that is indexed like the entries, of which more may have come.
func covering[T any](byEntry []T, entries []Entry) []T {
	return slices.Grow(byEntry, cap(entries)-len(byEntry))[:len(entries)]
}

// save replaces the receipts. Copies has the stamp of each entry's copy, or none.
func (r *receipts) save(entries []Entry, copies []stamp) {
	if r.file == "" {
		return
	}
	r.proven = covering(r.proven, entries)
	text, now := make([]byte, 0, len(r.loaded)), time.Now()
	for i, copied := range copies {
		if copied != (stamp{}) && entries[i].Version != 0 && copied.isSettled(now) {
			one := r.proven[i]
			if one == (receipt{}) {
				one = receiptFor(entries[i], copied)
			}
			text = append(text, one[:]...)
		}
	}
	if !bytes.Equal(text, r.loaded) && os.MkdirAll(filepath.Dir(r.file), 0o700) == nil {
		_ = os.WriteFile(r.file, text, 0o600)
	}
}

// recordCopy records that the file with the stamp holds an entry's contents.
func (r *receiver) recordCopy(index int, copied stamp, folder descriptor) {
	if r.devices.keepChangeTime(copied, folder) {
		r.copies = covering(r.copies, r.in.entries)
		r.copies[index] = copied
	}
}
