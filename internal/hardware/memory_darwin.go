package hardware

import "golang.org/x/sys/unix"

func memoryBytes() uint64 {
	size, _ := unix.SysctlUint64("hw.memsize")
	return size
}
