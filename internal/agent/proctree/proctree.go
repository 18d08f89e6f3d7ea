// Package proctree finds and signals processes without trusting a bare process
// ID, which the kernel reuses.
package proctree

import (
	"bytes"
	"os"
	"slices"
	"syscall"
	"time"
)

// Process identifies a process for as long as the machine runs.
type Process struct {
	PID int `json:"pid"`
	// Start is when it started, in the kernel's own units.
	Start uint64 `json:"start"`
}

// Info is a process and its place among the others.
type Info struct {
	Process
	Parent  int
	Session int
	// Name is the start of its program's name. Only Linux gives it.
	Name string
	// CPU is the time that it and the children that it has waited for have run.
	CPU         time.Duration
	zombie      bool
	hasTerminal bool
}

// Identify returns the process that has this ID now, which may have exited already.
func Identify(pid int) Process {
	info, _ := inspect(pid)
	return Process{PID: pid, Start: info.Start}
}

// Self is the calling process.
func Self() Process { return Identify(os.Getpid()) }

// Alive reports whether the process is still running.
func (p Process) Alive() bool { return len(Describe(p)) > 0 }

// Signal signals the process if it is still running.
func (p Process) Signal(signal syscall.Signal) {
	if p.Alive() {
		_ = syscall.Kill(p.PID, signal) // it may end at any moment
	}
}

// Descendants lists the running processes below any of the roots, and those in
// a session that a root leads or led. It leaves out the roots and the caller.
func Descendants(roots ...Process) []Info {
	all := list()
	byPID := make(map[int]Info, len(all))
	children := make(map[int][]Info)
	for _, info := range all {
		byPID[info.PID] = info
		children[info.Parent] = append(children[info.Parent], info)
	}

	seen := map[int]bool{}
	var next []Info
	for _, root := range roots {
		// An ID is not reused while a session bears it, so orphans can be found by session.
		now, exists := byPID[root.PID]
		if root.PID <= 0 || exists && now.Start != root.Start {
			continue
		}
		seen[root.PID] = true
		next = append(next, children[root.PID]...)
		for _, info := range all {
			if info.Session == root.PID && info.Start >= root.Start {
				next = append(next, info)
			}
		}
	}

	var found []Info
	for ; len(next) > 0; next = next[1:] {
		info := next[0]
		if seen[info.PID] {
			continue
		}
		seen[info.PID] = true
		next = append(next, children[info.PID]...)
		if !info.zombie && info.PID != os.Getpid() {
			found = append(found, info)
		}
	}
	return found
}

// ExitCode returns an exit status as a shell reports it.
func ExitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// Describe lists those of the processes that are still running.
func Describe(processes ...Process) []Info {
	var running []Info
	for _, p := range processes {
		if info, ok := inspect(p.PID); ok && p.PID > 0 && info.Start == p.Start && !info.zombie {
			running = append(running, info)
		}
	}
	return running
}

// Marked lists the running processes that started with a variable which begins
// with mark, as in NAME=VALUE, and their descendants.
func Marked(mark string) []Info {
	var roots []Process
	for _, info := range list() {
		if isMarked(info.PID, mark) {
			roots = append(roots, info.Process)
		}
	}
	return append(Describe(roots...), Descendants(roots...)...)
}

// AnyMarkedOnTerminal reports whether a process that started with such a variable has a controlling terminal.
func AnyMarkedOnTerminal(mark string) bool {
	return slices.ContainsFunc(list(), func(info Info) bool { return info.hasTerminal && !info.zombie && isMarked(info.PID, mark) })
}

func isMarked(pid int, mark string) bool {
	return bytes.Contains(append([]byte{0}, environment(pid)...), []byte("\x00"+mark))
}
