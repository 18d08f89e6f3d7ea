package filesync

import (
	"crypto/sha256"
	"encoding/binary"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// stamp is what a file system says of a file without reading it. Two files can have one size and modification time,
// and a program can set that time. But no program can set the change time, which every write moves.
type stamp struct {
	device, inode           uint64
	size, modified, changed int64
}

func stampOf(stat *unix.Stat_t) stamp {
	return stamp{uint64(stat.Dev), stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()} //nolint:unconvert // it has 32 bits on macOS
}

// The clock of a file system moves in ticks, so a second write within one tick leaves a stamp as it was.
const (
	fineTick = 20 * time.Millisecond
	// coarseTick is for the file systems that keep whole seconds.
	coarseTick = 2 * time.Second
)

// SettleTime is how long after a write a file gets a version, on a file system that keeps fractions of a second.
const SettleTime = fineTick + time.Millisecond

// isSettled reports whether any write after the given time would change the stamp.
func (s stamp) isSettled(now time.Time) bool {
	tick := fineTick
	if s.changed%int64(time.Second) == 0 {
		tick = coarseTick
	}
	return now.UnixNano()-s.changed > int64(tick)
}

// sum hashes the stamp with the file's path and a number that says whose it is.
func (s stamp) sum(path string, context uint64) checksum {
	text := make([]byte, 0, 256)
	for _, n := range [...]uint64{context, s.device, s.inode, uint64(s.size), uint64(s.modified), uint64(s.changed)} {
		text = binary.LittleEndian.AppendUint64(text, n)
	}
	return sha256.Sum256(append(text, path...))
}

// devices remembers which file systems keep a change time. The stamps of the others prove nothing.
type devices struct{ known sync.Map }

// keepChangeTime takes an open file on the stamp's file system.
func (d *devices) keepChangeTime(s stamp, on descriptor) bool {
	if keeps, ok := d.known.Load(s.device); ok {
		return keeps.(bool)
	}
	var stat unix.Stat_t
	var system unix.Statfs_t
	if unix.Fstat(int(on), &stat) != nil || stampOf(&stat).device != s.device || unix.Fstatfs(int(on), &system) != nil {
		return false // the file is a mount of its own
	}
	keeps := keepsChangeTime(&system)
	d.known.Store(s.device, keeps)
	return keeps
}

// versioner gives the files of one local source their Entry.Version.
type versioner struct {
	// place tells this source from the same inodes on another machine.
	place   uint64
	devices devices
}

func newVersioner(path string) *versioner {
	host, _ := os.Hostname()
	absolute, _ := filepath.Abs(path) // reading the source reports a failure
	sum := sha256.Sum256([]byte(host + "\x00" + absolute))
	return &versioner{place: binary.LittleEndian.Uint64(sum[:])}
}

// version takes a time from before the stamp was read.
func (v *versioner) version(path string, s stamp, on descriptor, now time.Time) uint64 {
	if !s.isSettled(now) || !v.devices.keepChangeTime(s, on) {
		return 0
	}
	sum := s.sum(path, v.place)
	return binary.LittleEndian.Uint64(sum[:])
}
