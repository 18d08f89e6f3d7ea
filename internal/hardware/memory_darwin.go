package hardware

import "golang.org/x/sys/unix"

// MemoryBytes is the size of this machine's memory.
func MemoryBytes() uint64 {
	size, _ := unix.SysctlUint64("hw.memsize")
	return size
}
