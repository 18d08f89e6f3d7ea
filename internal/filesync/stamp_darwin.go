package filesync

import (
	"slices"

	"golang.org/x/sys/unix"
)

// keepsChangeTime is false for FAT, and for FUSE under any of its names.
func keepsChangeTime(system *unix.Statfs_t) bool {
	return slices.Contains([]string{"apfs", "hfs", "nfs", "smbfs"}, unix.ByteSliceToString(system.Fstypename[:]))
}
