// Package diskspace measures the room on a disk, and keeps logs from taking the last of it.
package diskspace

import (
	"errors"
	"fmt"
	"syscall"
)

// SmallLog is how much of a log is kept even on a disk that is low on room.
const SmallLog = 1 << 20

// Free returns the bytes that a user can still write to the disk of a path, and the disk's size.
func Free(path string) (free, size int64, err error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(path, &disk); err != nil {
		return 0, 0, fmt.Errorf("measuring the disk of %s: %w", path, err)
	}
	block := uint64(disk.Bsize)
	return int64(disk.Bavail * block), int64(disk.Blocks * block), nil
}

var errNearlyFull = errors.New("the disk is nearly full")

// CheckLog refuses more output for a log file of a size, if that is over SmallLog and its disk is down to its last 16 MiB.
// The margin is narrower than the store's, as such a file cannot give up its start to keep its end.
func CheckLog(path string, size int64) error {
	if size < SmallLog {
		return nil
	}
	if free, total, err := Free(path); err == nil && total > 0 && free < 16<<20 {
		return errNearlyFull
	}
	return nil
}
