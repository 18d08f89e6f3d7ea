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

// receipts are those of the latest transfer to one destination.
type receipts struct {
	file   string
	loaded []byte
	set    map[receipt]struct{}
}

func loadReceipts(folder, destination string) receipts {
	if folder == "" {
		return receipts{}
	}
	absolute, _ := filepath.Abs(destination) // the destination has been opened
	r := receipts{file: filepath.Join(folder, fmt.Sprintf("%.16x", sha256.Sum256([]byte(absolute))))}
	r.loaded, _ = os.ReadFile(r.file)
	r.set = make(map[receipt]struct{}, len(r.loaded)/len(receipt{}))
	for one := range slices.Chunk(r.loaded, len(receipt{})) {
		if len(one) == len(receipt{}) {
			r.set[receipt(one)] = struct{}{}
		}
	}
	return r
}

// prove reports whether the file with the stamp is known to hold the entry's contents.
func (r receipts) prove(e Entry, copied stamp) bool {
	_, ok := r.set[receiptFor(e, copied)]
	return ok && e.Version != 0
}

// save replaces the receipts. Copies has the stamp of each entry's copy, or none.
func (r receipts) save(entries []Entry, copies []stamp) {
	if r.file == "" {
		return
	}
	text, now := make([]byte, 0, len(r.loaded)), time.Now()
	for i, copied := range copies {
		if copied != (stamp{}) && entries[i].Version != 0 && copied.isSettled(now) {
			one := receiptFor(entries[i], copied)
			text = append(text, one[:]...)
		}
	}
	if !bytes.Equal(text, r.loaded) && os.MkdirAll(filepath.Dir(r.file), 0o700) == nil {
		_ = os.WriteFile(r.file, text, 0o600)
	}
}

// noteCopy records that the file with the stamp holds an entry's contents.
func (r *receiver) noteCopy(index int, copied stamp, folder descriptor) {
	if r.devices.keepChangeTime(copied, folder) {
		r.copies = append(r.copies, make([]stamp, max(index+1-len(r.copies), 0))...)
		r.copies[index] = copied
	}
}
