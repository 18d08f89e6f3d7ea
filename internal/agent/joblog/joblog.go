// Package joblog merges the output of a job's nodes into one log. A cursor file
// records how much of each source the log holds, so that an agent that was
// killed resumes with no byte lost or repeated.
package joblog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/aloft-run/aloft/internal/base/diskspace"
	"github.com/aloft-run/aloft/internal/base/wake"
)

// commit is the head of the cursor file, and writing it is what makes an append
// count. One offset for each source follows it.
type commit struct {
	Size   int64
	Source int64
	Offset int64
	// MidLine is 1 if the log ends inside a line of that source.
	MidLine int64
}

const commitSize = 4 * 8

// Log is a merged log that is being written.
type Log struct {
	mu      sync.Mutex
	file    *os.File
	cursors *os.File
	last    commit
	scratch []byte
	closed  bool
	// lost counts the bytes that were dropped since the log last said so.
	lost  int
	grown wake.Signal
}

// Open creates the log at path, or resumes it from its last commit.
func Open(path, cursorPath string) (*Log, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("making the log's folder: %w", err)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return nil, fmt.Errorf("opening the job's log: %w", err)
	}
	cursors, err := os.OpenFile(cursorPath, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("opening the log's cursors: %w", err)
	}
	l := &Log{file: file, cursors: cursors}
	if binary.Read(cursors, binary.LittleEndian, &l.last) != nil {
		l.last = commit{}
	}
	if err := errors.Join(file.Truncate(l.last.Size), l.writeCommit(l.last)); err != nil {
		l.Close()
		return nil, fmt.Errorf("resuming the job's log: %w", err)
	}
	return l, nil
}

// Offset is how many bytes of a source the log holds.
func (l *Log) Offset(source int) int64 {
	var slot [8]byte
	if _, err := l.cursors.ReadAt(slot[:], commitSize+8*int64(source)); err != nil {
		return 0
	}
	return int64(binary.LittleEndian.Uint64(slot[:]))
}

// Once appends whole lines as a source of their own, unless the log has them already.
func (l *Log) Once(source int, lines string) {
	if l.Offset(source) == 0 {
		l.Again(source, lines)
	}
}

// Again is Once for a source that may have written before.
func (l *Log) Again(source int, lines string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.write(source, "", []byte(lines+"\n"), 1)
}

// Gap is the line that stands in a log for output that its disk refused, so that nobody takes the rest for the whole.
func Gap(lost int) string {
	return fmt.Sprintf("\naloft: %d bytes of output are missing here, as the node's disk would not take them\n", lost)
}

// append adds data, which takes the source up to offset. If the disk refuses it
// the data is dropped: a job does not fail for want of a copy of its log.
func (l *Log) append(source int, prefix string, data []byte, offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if diskspace.CheckLog(l.file.Name(), l.last.Size) != nil {
		l.lost += len(data)
		return
	}
	l.write(source, prefix, data, offset)
}

// write is append that may use the last of the disk, as aloft's own few lines do. Its caller holds mu.
func (l *Log) write(source int, prefix string, data []byte, offset int64) {
	if l.closed {
		return
	}
	out, midLine := l.scratch[:0], l.last.MidLine == 1
	if l.lost > 0 {
		out, midLine = append(out, Gap(l.lost)...), false
	}
	if midLine && l.last.Source != int64(source) {
		out, midLine = append(out, '\n'), false
	}
	for line := range bytes.Lines(data) {
		if !midLine {
			out = append(out, prefix...)
		}
		out, midLine = append(out, line...), line[len(line)-1] != '\n'
	}
	l.scratch = out

	next := commit{Size: l.last.Size + int64(len(out)), Source: int64(source), Offset: offset}
	if midLine {
		next.MidLine = 1
	}
	_, err := l.file.WriteAt(out, l.last.Size)
	if err == nil {
		err = l.writeCommit(next)
	}
	if err != nil {
		if l.lost == 0 {
			slog.Error("dropping job output", "error", err)
		}
		l.lost += len(data)
		_ = l.file.Truncate(l.last.Size)
		return
	}
	l.last, l.lost = next, 0
	l.grown.Broadcast()
}

func (l *Log) writeCommit(c commit) error {
	var head [commitSize]byte
	for i, field := range []int64{c.Size, c.Source, c.Offset, c.MidLine} {
		binary.LittleEndian.PutUint64(head[8*i:], uint64(field))
	}
	if _, err := l.cursors.WriteAt(head[:], 0); err != nil {
		return err
	}
	_, err := l.cursors.WriteAt(head[16:24], commitSize+8*c.Source)
	return err
}

// Extent returns how much of the log may be read, whether that is all there
// will ever be, and a channel that is closed when either changes.
func (l *Log) Extent() (size int64, complete bool, changed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last.Size, l.closed, l.grown.Next()
}

// Close marks the log complete.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lost > 0 { // no later line will say so
		l.write(int(l.last.Source), "", nil, l.last.Offset)
	}
	l.closed, l.scratch = true, nil
	_, _ = l.file.Close(), l.cursors.Close()
	l.grown.Broadcast()
}
