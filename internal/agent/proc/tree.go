package proc

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proctree"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// detachTime is how long `setsid server &` on a script's last line has to detach.
	detachTime = time.Second
	// killTime bounds the wait for processes that even SIGKILL does not end at once.
	killTime  = time.Minute
	scanEvery = 25 * time.Millisecond
)

// processTree is a script and all its descendants.
type processTree struct {
	script proctree.Process
	adopts bool

	exited    chan struct{} // closed once code is set
	code      int
	childless chan struct{}
	// largest is the most memory that a process which has ended ever had, in the system's units.
	largest atomic.Int64

	mu sync.Mutex
	// known stands in for adoption where the system has none.
	known []proctree.Process
}

func watchTree(script proctree.Process, adopts bool) *processTree {
	p := &processTree{script: script, adopts: adopts, exited: make(chan struct{}), childless: make(chan struct{})}
	go p.reap()
	if !adopts {
		go func() {
			for range time.Tick(time.Second) {
				p.all()
			}
		}()
	}
	return p
}

func (p *processTree) reap() {
	defer close(p.childless)
	for {
		var status syscall.WaitStatus
		var used syscall.Rusage
		pid, err := syscall.Wait4(-1, &status, 0, &used)
		p.largest.Store(max(p.largest.Load(), used.Maxrss))
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return
		case pid == p.script.PID:
			p.code = proctree.ExitCode(status)
			close(p.exited)
		}
	}
}

// usage knows of a peak of memory that falls between the agent's samples.
func (p *processTree) usage() *wire.Usage {
	largest := wire.Gauge(p.largest.Load()) / 1024
	if runtime.GOOS == "darwin" { // which counts in bytes
		largest /= 1024
	}
	return &wire.Usage{PeakMemoryMiB: largest, PeakGPUMemoryMiB: wire.Missing()}
}

// all lists every running member of the tree.
func (p *processTree) all() []proctree.Info {
	if p.adopts {
		return proctree.Descendants(proctree.Self())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.known = slices.DeleteFunc(p.known, func(known proctree.Process) bool { return !known.Alive() })
	found := proctree.Descendants(append([]proctree.Process{proctree.Self(), p.script}, p.known...)...)
	for _, info := range found {
		p.known = append(p.known, info.Process)
	}
	members := proctree.Describe(p.known...)
	return append(members, proctree.Describe(p.script)...)
}

// attached lists the members that have not made themselves daemons.
func (p *processTree) attached() []proctree.Info {
	return slices.DeleteFunc(p.all(), func(member proctree.Info) bool { return member.Session != p.script.PID })
}

// endLeftovers ends what an exited script left in its own session, and returns
// how many processes that was.
func (p *processTree) endLeftovers(interrupt <-chan os.Signal) int {
	if p.await(detachTime, p.attached, nil) {
		return 0
	}
	count := len(p.attached())
	p.end(DefaultGrace, p.attached, interrupt)
	return count
}

// end sends the members SIGTERM, and SIGKILL when the grace is over or interrupted.
func (p *processTree) end(grace time.Duration, members func() []proctree.Info, interrupt <-chan os.Signal) {
	all := members()
	for _, member := range all {
		if member.Name == srun {
			go terminateStep(member, all)
			continue
		}
		member.Signal(syscall.SIGTERM)
		member.Signal(syscall.SIGCONT)
	}
	if p.await(grace, members, interrupt) {
		return
	}
	p.await(killTime, func() []proctree.Info {
		left := members()
		for _, member := range left {
			member.Signal(syscall.SIGKILL)
		}
		return left
	}, nil)
}

// await reports whether the members were all gone within the limit.
func (p *processTree) await(limit time.Duration, members func() []proctree.Info, interrupt <-chan os.Signal) bool {
	childless := p.childless
	if !p.adopts {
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
