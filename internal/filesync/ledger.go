package filesync

import (
	"slices"
)

// Mirroring says what Mirror may change. With the zero value it deletes nothing.
type Mirroring struct {
	// Ledger is the path, inside the destination, of the list of what was delivered.
	Ledger string
	// Declines names what is neither received nor passed on. With a folder, it must name all that is in it.
	Declines PathSet
	// Keeps names what may be updated, but never deleted.
	Keeps PathSet
	// Receipts is a folder, outside the destination, in which to note what was delivered.
	// Without one, every file that looks unchanged is read on both sides.
	Receipts string
	// Touch gives a file that replaces another the present time. Python's cache and make
	// go by times, and would otherwise take what they made from the old file to be current.
	Touch bool
}

// PathSet reports whether a path inside the destination is in a set. A nil PathSet is empty.
type PathSet func(path string) bool

func (s PathSet) has(path string) bool { return s != nil && s(path) }

// prune deletes what the ledger lists and the source does not, and then lists
// the source there. So the ledger covers all that was delivered, wherever a transfer stops.
func (r *receiver) prune(ledger string) error {
	listed := make(map[string]bool, len(r.in.entries))
	var text []byte
	for _, e := range r.in.entries[1:] {
		listed[e.Path] = true
		text = append(append(text, e.Path...), 0)
	}
	if file, err := r.openOld(ledger); err == nil {
		for _, path := range slices.Backward(readPaths(file)) {
			if listed[path] || r.mirroring.Keeps.has(path) {
				continue
			}
			// A folder in which a job has left something stays.
			if folder, name, err := r.tree.parent(path); err == nil && folder.remove(name) != nil {
				_ = folder.removeEmptyFolder(name)
			}
		}
		_ = file.Close()
	}

	above, _ := split(ledger)
	if above != "." {
		parent, name, err := r.tree.parent(above)
		if err == nil {
			err = makeFolder(parent, name, 0o755)
		}
		if err != nil {
			return err
		}
	}
	folder, name, err := r.tree.parent(ledger)
	if err != nil {
		return err
	}
	r.journal.note(above)
	r.touched[above] = true
	d := &draft{folder: folder, name: name, draftName: r.journal.draftName, file: -1}
	defer d.discard()
	if err := d.write(text); err != nil {
		return err
	}
	return d.commit(Entry{Mode: 0o644, ModTime: r.in.entries[0].ModTime})
}
