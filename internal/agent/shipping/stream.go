package shipping

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aloft-run/aloft/internal/wire"
)

// With every byte escaped, a line still fits the 256 KB that stores allow an entry.
const (
	maxLine       = 32 << 10
	maxBatchBytes = 256 << 10
	maxBatchLines = 2000
)

// stream is the log of one step on this node, and how much of it the store has.
type stream struct {
	ID      wire.ProcID `json:"id"`
	JobName string      `json:"job_name,omitempty"`
	Rank    int         `json:"rank"`
	Log     string      `json:"log"`
	Offset  int64       `json:"offset"`
}

// batch is some lines of one stream.
type batch struct {
	name   string
	labels map[string]string
	time   time.Time
	lines  []line
}

// timeOf keeps lines in order in a store that sorts by time.
func (b batch) timeOf(index int) time.Time { return b.time.Add(time.Duration(index)) }

// line has its place in the log, by which a reader can tell a repeat.
type line struct {
	text   string
	offset int64
}

// read returns the next lines, the offset after them, and whether more may be there already.
func (st stream) read(ended bool) (b batch, next int64, full bool, err error) {
	log, err := os.Open(st.Log)
	if err != nil {
		return b, st.Offset, false, err
	}
	defer log.Close()
	data, err := io.ReadAll(io.NewSectionReader(log, st.Offset, maxBatchBytes))
	b.time, next, full = time.Now(), st.Offset, len(data) == maxBatchBytes
	for len(data) > 0 {
		size := lineSize(data, ended && !full)
		if size == 0 {
			break
		} else if len(b.lines) == maxBatchLines {
			return b, next, true, err
		}
		text := strings.TrimSuffix(strings.TrimSuffix(string(data[:size]), "\n"), "\r")
		b.lines = append(b.lines, line{strings.ToValidUTF8(text, "\ufffd"), next})
		data, next = data[size:], next+int64(size)
	}
	return b, next, full, err
}

// lineSize is the length of the first line, or 0 if its end is yet to come. A long one is cut between characters.
func lineSize(data []byte, isLast bool) int {
	if end := bytes.IndexByte(data[:min(len(data), maxLine+1)], '\n'); end >= 0 {
		return end + 1
	}
	switch {
	case len(data) > maxLine:
		size := maxLine
		for size > maxLine-utf8.UTFMax && !utf8.RuneStart(data[size]) {
			size--
		}
		return size
	case isLast:
		return len(data)
	}
	return 0
}

// end is an offset that the cursor will reach without any more output.
func (st stream) end(ended bool) int64 {
	log, err := os.Open(st.Log)
	if err != nil {
		return 0
	}
	defer log.Close()
	size, _ := log.Seek(0, io.SeekEnd)
	if ended {
		return size
	}
	start, tail := max(size-maxLine, 0), make([]byte, min(size, maxLine))
	if _, err := log.ReadAt(tail, start); err != nil && !errors.Is(err, io.EOF) {
		return 0
	}
	return start + int64(bytes.LastIndexByte(tail, '\n')+1)
}
