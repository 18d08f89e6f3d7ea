package proc

import (
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
)

const (
	// detachTime is how long `setsid server &` on a script's last line has to detach.
	detachTime = time.Second
	// killTime bounds the wait for processes that even SIGKILL does not end at once.
	killTime  = time.Minute
	scanEvery = 25 * time.Millisecond
)

// family is a script and all its descendants.
type family struct {
	script proctree.Process
	adopts bool

	exited    chan struct{} // closed once code is set
	code      int
	childless chan struct{}

	mu sync.Mutex
	// known stands in for adoption where the system has none.
	known []proctree.Process
}

func watchFamily(script proctree.Process, adopts bool) *family {
	f := &family{script: script, adopts: adopts, exited: make(chan struct{}), childless: make(chan struct{})}
	go f.reap()
	if !adopts {
		go func() {
			for range time.Tick(time.Second) {
				f.all()
			}
		}()
	}
	return f
}

func (f *family) reap() {
	defer close(f.childless)
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return
		case pid == f.script.PID:
			f.code = proctree.ExitCode(status)
			close(f.exited)
		}
	}
}

// all lists every running member of the family.
func (f *family) all() []proctree.Info {
	if f.adopts {
		return proctree.Descendants(proctree.Self())
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.known = slices.DeleteFunc(f.known, func(p proctree.Process) bool { return !p.Alive() })
	found := proctree.Descendants(append([]proctree.Process{proctree.Self(), f.script}, f.known...)...)
	for _, info := range found {
		f.known = append(f.known, info.Process)
	}
	members := proctree.Describe(f.known...)
	return append(members, proctree.Describe(f.script)...)
}

// attached lists the members that have not made themselves daemons.
func (f *family) attached() []proctree.Info {
	return slices.DeleteFunc(f.all(), func(p proctree.Info) bool { return p.Session != f.script.PID })
}

// endStragglers ends what an exited script left in its own session, and returns
// how many processes that was.
func (f *family) endStragglers(interrupt <-chan os.Signal) int {
	if f.await(detachTime, f.attached, nil) {
		return 0
	}
	count := len(f.attached())
	f.end(DefaultGrace, f.attached, interrupt)
	return count
}

// end sends the members SIGTERM, and SIGKILL when the grace is over or interrupted.
func (f *family) end(grace time.Duration, members func() []proctree.Info, interrupt <-chan os.Signal) {
	for _, member := range members() {
		member.Signal(syscall.SIGTERM)
		member.Signal(syscall.SIGCONT)
	}
	if f.await(grace, members, interrupt) {
		return
	}
	f.await(killTime, func() []proctree.Info {
		left := members()
		for _, member := range left {
			member.Signal(syscall.SIGKILL)
		}
		return left
	}, nil)
}

// await reports whether the members were all gone within the limit.
func (f *family) await(limit time.Duration, members func() []proctree.Info, interrupt <-chan os.Signal) bool {
	childless := f.childless
	if !f.adopts {
		childless = nil // orphans are no longer children
	}
	deadline := time.After(limit)
	for {
		select {
		case <-childless:
			return true
		case <-deadline:
			return false
		case <-interrupt:
			return false
		case <-time.After(scanEvery):
			if len(members()) == 0 {
				return true
			}
		}
	}
}
