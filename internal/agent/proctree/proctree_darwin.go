package proctree

import "golang.org/x/sys/unix"

// AdoptOrphans reports false: macOS gives every orphan to launchd.
func AdoptOrphans() bool { return false }

func list() []Info {
	procs, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	all := make([]Info, len(procs))
	for i := range procs {
		all[i] = describe(&procs[i])
	}
	return all
}

func pids() (all []int) {
	for _, info := range list() {
		all = append(all, info.PID)
	}
	return all
}

func inspect(pid int) (Info, bool) {
	proc, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil || int(proc.Proc.P_pid) != pid {
		return Info{}, false
	}
	return describe(proc), true
}

func describe(proc *unix.KinfoProc) Info {
	const zombieState = 5
	pid := int(proc.Proc.P_pid)
	session, _ := unix.Getsid(pid)
	return Info{
		Process:     Process{PID: pid, Start: uint64(proc.Proc.P_starttime.Nano())},
		Parent:      int(proc.Eproc.Ppid),
		Session:     session,
		zombie:      proc.Proc.P_stat == zombieState,
		hasTerminal: proc.Eproc.Tdev != -1,
	}
}

// environment returns a process's arguments and variables, each ended by a NUL.
func environment(pid int) []byte {
	variables, _ := unix.SysctlRaw("kern.procargs2", pid)
	return variables
}
