package daemon

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/wake"
)

const (
	// maxLogBytes is the size past which the log is set aside.
	maxLogBytes  = 16 << 20
	trimEvery    = time.Minute
	logTailBytes = 1 << 10
)

func (r *Runner) logFile() string { return filepath.Join(r.Dir, "resident.log") }

func (r *Runner) logTail() string {
	log, size := r.openLog()
	if log == nil {
		return ""
	}
	defer log.Close()
	tail := make([]byte, logTailBytes)
	n, _ := log.ReadAt(tail, max(0, size-logTailBytes)) // a short log ends sooner
	return string(tail[:n])
}

// openLog returns nil if there is no log.
func (r *Runner) openLog() (log *os.File, size int64) {
	info, err := os.Stat(r.logFile())
	if err != nil {
		return nil, 0
	}
	log, _ = os.Open(r.logFile())
	return log, info.Size()
}

// keepLogShort is for a program that runs for months, on the disk that also holds its state.
func (r *Runner) keepLogShort(ctx context.Context) {
	for wake.After(ctx, trimEvery) == nil {
		r.trimLog()
	}
}

// trimLog copies and empties a long log, as the program would go on writing to one that was renamed.
func (r *Runner) trimLog() {
	log, size := r.openLog()
	if log == nil {
		return
	}
	defer log.Close()
	if size > maxLogBytes {
		_ = atomicfile.Copy(r.logFile()+".old", log, 0o600) // on a full disk, room matters more than the copy
		_ = os.Truncate(r.logFile(), 0)                     // it is tried again
	}
}
