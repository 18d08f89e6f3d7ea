package proc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/joblog"
	"github.com/aloft-run/aloft/internal/base/diskspace"
)

// maxPipeSize is the most that a pipe can hold unless root allows more.
const maxPipeSize = 1 << 20

// output copies a script's output to its log. The script gets a pipe and not
// the file itself, because `echo >/dev/stdout` would truncate a file.
type output struct {
	pipe   *os.File // the script's end
	source *os.File
	log    *os.File
	notify func()
	buffer []byte

	stopped chan struct{}
	notes   []string
	midLine bool
	copied  int64
	// lost counts the bytes that were dropped since the log last said so.
	lost int
	err  error
}

func newOutput(path string, notify func()) (*output, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("making the log's folder: %w", err)
	}
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, fmt.Errorf("opening the log: %w", err)
	}
	source, pipe, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("making a pipe: %w", err)
	}
	o := &output{pipe: pipe, source: source, log: log, notify: notify, buffer: make([]byte, 64<<10), stopped: make(chan struct{})}
	go func() {
		defer close(o.stopped)
		o.pump()
	}()
	return o, nil
}

func (o *output) pump() {
	for {
		n, err := o.source.Read(o.buffer)
		if err != nil {
			return
		}
		o.copy(o.buffer[:n])
	}
}

// copy is write for the script's own output, which must not take the last of the disk.
func (o *output) copy(data []byte) {
	if err := diskspace.CheckLog(o.log.Name(), o.copied); err != nil {
		o.lost, o.err = o.lost+len(data), err
		return
	}
	o.copied += int64(len(data))
	o.write(data)
}

// write drops what a full disk will not take, so that the script is never blocked. The log says so once it has room.
func (o *output) write(data []byte) {
	o.markGap()
	if o.lost > 0 {
		o.lost += len(data)
	} else if n, err := o.log.Write(data); err != nil {
		o.lost, o.err = len(data)-n, err
	}
	o.midLine = data[len(data)-1] != '\n'
	o.notify()
}

func (o *output) markGap() {
	if o.lost == 0 {
		return
	}
	if _, err := o.log.WriteString(joblog.Gap(o.lost)); err == nil {
		o.lost, o.midLine = 0, false
	}
}

// note adds a line of aloft's own after the script's output.
func (o *output) note(line string) { o.notes = append(o.notes, line) }

// drain returns once all that was written so far is in the log. It does not
// wait for the end of the pipe, which a daemon may hold open.
func (o *output) drain() error {
	_ = o.source.SetReadDeadline(time.Now())
	<-o.stopped
	_ = o.source.SetReadDeadline(time.Time{})
	raw, err := o.source.SyscallConn()
	if err != nil {
		return err
	}
	err = raw.Read(func(fd uintptr) bool {
		for left := maxPipeSize; left > 0; {
			n, _ := syscall.Read(int(fd), o.buffer)
			if n <= 0 {
				break
			}
			o.copy(o.buffer[:n])
			left -= n
		}
		return true
	})
	o.markGap()
	for _, line := range o.notes {
		o.say(line)
	}
	return errors.Join(o.err, err)
}

// say adds a line of aloft's own to a log that has been drained.
func (o *output) say(line string) {
	if o.midLine {
		line = "\n" + line
	}
	o.write([]byte(line + "\n"))
}

// logRemaining logs what daemons write, until the last of them lets go of the pipe.
func (o *output) logRemaining() {
	o.notify = func() {}
	o.pump()
}

// outOfMemoryKills counts the processes that the kernel has killed in this
// container for lack of memory, under either version of cgroups.
func outOfMemoryKills() int {
	for _, path := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} {
		data, _ := os.ReadFile(path)
		for line := range strings.Lines(string(data)) {
			if count, ok := strings.CutPrefix(line, "oom_kill "); ok {
				n, _ := strconv.Atoi(strings.TrimSpace(count))
				return n
			}
		}
	}
	return 0
}
