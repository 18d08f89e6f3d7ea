// Package limits raises the resource limits that a node's jobs and terminals inherit.
package limits

import "golang.org/x/sys/unix"

// OpenFiles is as high as that limit is raised. Some containers allow a billion, which stalls programs that close every descriptor.
const OpenFiles = 1 << 20

// Raise lifts this process's limits on open files, locked memory and processes as far as it may.
// Stack and core sizes stay as they are, since a higher one changes how programs behave.
func Raise() {
	raise(unix.RLIMIT_NOFILE, OpenFiles)
	raise(unix.RLIMIT_MEMLOCK, unix.RLIM_INFINITY)
	raise(unix.RLIMIT_NPROC, unix.RLIM_INFINITY)
}

func raise(resource int, want uint64) {
	var now unix.Rlimit
	if unix.Getrlimit(resource, &now) != nil {
		return
	}
	// The last changes nothing, but a call that succeeds is what stops Go from lowering the limit on open files again in children.
	for _, limit := range []unix.Rlimit{{Cur: want, Max: max(want, now.Max)}, {Cur: min(want, now.Max), Max: now.Max}, now} {
		if unix.Setrlimit(resource, &limit) == nil {
			return
		}
	}
}

// AreFull reports whether this process may have OpenFiles files, and lock any amount of memory.
func AreFull() bool {
	var files, memory unix.Rlimit
	return unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil && files.Max >= OpenFiles &&
		unix.Getrlimit(unix.RLIMIT_MEMLOCK, &memory) == nil && memory.Max == unix.RLIM_INFINITY
}
