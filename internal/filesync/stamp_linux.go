package filesync

import "golang.org/x/sys/unix"

// keepsChangeTime is false for FAT, and for FUSE, where a bucket or sshfs repeats the modification time.
func keepsChangeTime(system *unix.Statfs_t) bool {
	return system.Type != unix.FUSE_SUPER_MAGIC && system.Type != unix.MSDOS_SUPER_MAGIC && system.Type != unix.EXFAT_SUPER_MAGIC
}
