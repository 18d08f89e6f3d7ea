package hardware

import "golang.org/x/sys/unix"

// MemoryBytes is the size of this machine's memory.
func MemoryBytes() uint64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 0
	}
	return info.Totalram * uint64(info.Unit)
}
