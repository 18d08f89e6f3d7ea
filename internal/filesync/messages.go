package filesync

import (
	"io/fs"
	"math"
)

// kind is the first byte of a message.
type kind byte

const (
	endOfTurn kind = iota + 1

	// The listing. An entry has a depth and one name, so no path can lead out of the tree.
	listFile
	listFolder
	listLink

	// The receiver's answer, in the order of the listing.
	wantFile  // the entry's index
	haveChunk // a chunk of the receiver's version of that file

	// The contents of each wanted file, up to one of the last three.
	newData    // bytes
	oldChunk   // a chunk that the receiver has
	startOver  // the file changed, and follows again
	fileDone   // its mode, size and time
	fileUneven // the same, for a file that would not hold still
	fileGone

	// fileVersion comes before the listFile or fileDone of a file that has a version.
	fileVersion
)

func (e *encoder) version(entry Entry) {
	if entry.Version != 0 {
		e.begin(fileVersion)
		e.number(int64(entry.Version))
	}
}

// nextWithVersion is next for a message that a version may come before.
func (d *decoder) nextWithVersion() (k kind, version uint64) {
	if k = d.next(); k != fileVersion {
		return k, 0
	}
	version = uint64(d.number(math.MinInt64, math.MaxInt64))
	return d.next(), version
}

func (e *encoder) entry(entry Entry) {
	switch {
	case entry.Mode.IsDir():
		e.begin(listFolder)
	case entry.isLink():
		e.begin(listLink)
		e.bytes([]byte(entry.Link))
	default:
		e.version(entry)
		e.begin(listFile)
	}
	_, name := split(entry.Path)
	e.number(int64(entry.depth()))
	e.bytes([]byte(name))
	e.attributes(entry)
}

func (e *encoder) attributes(entry Entry) {
	e.number(int64(entry.Mode.Perm()))
	e.number(entry.Size)
	e.number(entry.ModTime)
}

func (d *decoder) attributes(entry *Entry) {
	entry.Mode = entry.Mode.Type() | fs.FileMode(d.number(0, int64(fs.ModePerm)))
	entry.Size = d.number(0, math.MaxInt64)
	entry.ModTime = d.number(math.MinInt64, math.MaxInt64)
}

// listingReader rebuilds paths from depths and names.
type listingReader struct {
	*decoder
	listing
	// folders are the paths of the folders around the next entry.
	folders []string
}

// readEntry adds an entry to the listing. It reports false at the end, and after an error.
func (r *listingReader) readEntry() bool {
	k, version := r.nextWithVersion()
	e := Entry{Version: version}
	switch k {
	case endOfTurn:
		r.check(len(r.entries) > 0)
		return false
	case listFolder:
		e.Mode = fs.ModeDir
	case listLink:
		e.Mode, e.Link = fs.ModeSymlink, string(r.bytes(MaxPathLength))
	default:
		r.check(k == listFile)
	}
	depth := r.number(0, int64(len(r.folders)))
	e.Path = string(r.bytes(MaxPathLength))
	r.attributes(&e)
	if len(r.entries) == 0 {
		r.check(e.Path == "." && !e.isLink())
	} else {
		r.check(depth > 0 && isName(e.Path))
		if r.err == nil {
			e.Path = join(r.folders[depth-1], e.Path)
		}
	}
	r.folders = r.folders[:depth]
	if e.Mode.IsDir() {
		r.folders = append(r.folders, e.Path)
	}
	if r.err == nil {
		r.err = r.add(e)
	}
	return r.err == nil
}

func (e *encoder) chunk(k kind, c chunk) {
	e.begin(k)
	e.number(c.offset)
	e.number(c.size)
	e.bytes(c.sum[:])
}

func (d *decoder) chunk() chunk {
	c := chunk{offset: d.number(0, math.MaxInt64), size: d.number(1, maxChunk)}
	d.check(copy(c.sum[:], d.bytes(int64(len(c.sum)))) == len(c.sum))
	return c
}
