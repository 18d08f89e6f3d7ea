package proctree

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// AdoptOrphans makes the caller the parent of any descendant whose own parent
// dies, so that none escapes Descendants. It reports whether the system allows that.
func AdoptOrphans() bool {
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == nil
}

func pids() (all []int) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			all = append(all, pid)
		}
	}
	return all
}

func list() (all []Info) {
	for _, pid := range pids() {
		if info, ok := inspect(pid); ok {
			all = append(all, info)
		}
	}
	return all
}

func inspect(pid int) (Info, bool) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return Info{}, false
	}
	// The command's name, in parentheses, may itself hold spaces and parentheses.
	text := string(stat)
	nameEnd := strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[nameEnd+1:])
	const state, parent, session, terminal, firstTime, lastTime, threads, start = 0, 1, 3, 4, 11, 14, 17, 19
	if len(fields) <= start {
		return Info{}, false
	}
	// A process whose first thread has ended shows as a zombie while the others run.
	info := Info{Process: Process{PID: pid}, zombie: fields[state] == "Z" && fields[threads] == "1"}
	_, info.Name, _ = strings.Cut(text[:max(nameEnd, 0)], "(")
	info.hasTerminal = fields[terminal] != "0"
	info.Parent, _ = strconv.Atoi(fields[parent])
	info.Session, _ = strconv.Atoi(fields[session])
	info.Start, _ = strconv.ParseUint(fields[start], 10, 64)
	for _, field := range fields[firstTime : lastTime+1] {
		ticks, _ := strconv.ParseInt(field, 10, 64)
		info.CPU += time.Duration(ticks) * 10 * time.Millisecond // the kernel shows 100 a second on every architecture
	}
	return info, true
}

// environment returns a process's variables, each ended by a NUL.
func environment(pid int) []byte {
	variables, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return variables
}
