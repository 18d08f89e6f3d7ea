package joblog

import (
	"fmt"
	"io"
)

// TailOffset returns the offset at which the last lines of a log of that size start.
func TailOffset(log io.ReaderAt, size int64, lines int) (int64, error) {
	block := make([]byte, 64<<10)
	// The final byte ends the last line whether or not it is a newline.
	for end := size - 1; end > 0; {
		start := max(end-int64(len(block)), 0)
		chunk := block[:end-start]
		if _, err := log.ReadAt(chunk, start); err != nil {
			return 0, fmt.Errorf("reading the log: %w", err)
		}
		for i := len(chunk) - 1; i >= 0; i-- {
			if chunk[i] != '\n' {
				continue
			}
			if lines--; lines == 0 {
				return start + int64(i) + 1, nil
			}
		}
		end = start
	}
	return 0, nil
}
