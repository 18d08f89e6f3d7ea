package store

import (
	"crypto/rand"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"
)

const (
	reserveSize = 8 << 20
	// reserveStep is enough for SQLite's side files and for many small writes.
	reserveStep = 512 << 10
)

// reserve is a file beside SQLite's that only takes up room. When the disk fills, it gives that room
// to the writes that end jobs and remove machines. It shrinks in steps, as whatever filled the disk may take each one.
type reserve struct {
	dir  string
	used atomic.Bool
	// measure returns the free room and the size of a folder's disk.
	measure func(dir string) (free, size int64, err error)
}

func (r *reserve) path() string { return filepath.Join(r.dir, "reserve") }

func (r *reserve) size() int64 {
	if info, err := os.Stat(r.path()); err == nil {
		return info.Size()
	}
	return 0
}

// spare is the room that the disk would have if the reserve were whole. It is 0 or less on a full disk.
func (r *reserve) spare() int64 {
	free, size, err := r.measure(r.dir)
	if err != nil || size == 0 { // some network file systems do not say
		return reserveSize
	}
	return free - max(0, reserveSize-r.size()) - 2*reserveStep
}

// aboveLow is how much the disk can take before it is down to the room that other programs need:
// 256 MiB, or a tenth of a small disk.
func (r *reserve) aboveLow() int64 {
	free, size, err := r.measure(r.dir)
	if err != nil || size == 0 {
		return math.MaxInt64
	}
	return free - min(256<<20, size/10)
}

// isLow is false for PostgreSQL, which has no reserve.
func (r *reserve) isLow() bool { return r != nil && r.aboveLow() < 0 }

// prepare leaves a step's room on a full disk, and otherwise makes the reserve whole.
func (r *reserve) prepare() {
	if free, size, err := r.measure(r.dir); err == nil && size > 0 && free < reserveStep {
		r.release()
	} else if r.spare() > 0 {
		r.fill()
	}
}

// release gives up one step, and reports whether there was one.
func (r *reserve) release() bool {
	size := r.size()
	r.used.Store(true)
	return size > 0 && os.Truncate(r.path(), max(0, size-reserveStep)) == nil
}

// fill takes what the reserve lacks, or as much of that as the disk has. Its bytes are random, since some file systems compress.
func (r *reserve) fill() {
	size := r.size()
	if size >= reserveSize {
		return
	}
	if file, err := os.OpenFile(r.path(), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		_, _ = io.CopyN(io.NewOffsetWriter(file, size), rand.Reader, reserveSize-size) // a short reserve is better than none
		_ = file.Close()
	}
}
