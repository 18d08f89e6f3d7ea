package resident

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
	maxLogBytes   = 16 << 20
	trimEvery     = time.Minute
	lastWordBytes = 1 << 10
)

func (k *Keeper) logFile() string { return filepath.Join(k.Dir, "resident.log") }

func (k *Keeper) lastWords() string {
	log, size := k.openLog()
	if log == nil {
		return ""
	}
	defer log.Close()
	tail := make([]byte, lastWordBytes)
	n, _ := log.ReadAt(tail, max(0, size-lastWordBytes)) // a short log ends sooner
	return string(tail[:n])
}

// openLog returns nil if there is no log.
func (k *Keeper) openLog() (log *os.File, size int64) {
	info, err := os.Stat(k.logFile())
	if err != nil {
		return nil, 0
	}
	log, _ = os.Open(k.logFile())
	return log, info.Size()
}

// keepLogShort is for a program that runs for months, on the disk that also holds its state.
func (k *Keeper) keepLogShort(ctx context.Context) {
	for wake.After(ctx, trimEvery) == nil {
		k.trimLog()
	}
}

// trimLog copies and empties a long log, as the program would go on writing to one that was renamed.
func (k *Keeper) trimLog() {
	log, size := k.openLog()
	if log == nil {
		return
	}
	defer log.Close()
	if size > maxLogBytes {
		_ = atomicfile.Copy(k.logFile()+".old", log, 0o600) // on a full disk, room matters more than the copy
		_ = os.Truncate(k.logFile(), 0)                     // it is tried again
	}
}
