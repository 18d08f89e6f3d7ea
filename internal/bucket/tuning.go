package bucket

import (
	"fmt"
	"strings"

	"github.com/aloft-run/aloft/internal/task"
)

// Tuning is the flags of rclone mount that a task's cache settings stand for.
func Tuning(c task.Cache) (flags []string) {
	add := func(flag string, isSet bool, value string) {
		if isSet {
			flags = append(flags, "--"+flag+"="+value)
		}
	}
	size := func(flag, text string) {
		if text = strings.ToUpper(text); strings.ContainsAny(text, "KMGTP") {
			text = strings.TrimRight(text, "IB") // rclone knows 64M, but not 64MB
		}
		add(flag, text != "", text)
	}
	add("transfers", c.Transfers > 0, fmt.Sprint(c.Transfers))
	add("vfs-read-chunk-streams", c.ReadStreams > 0, fmt.Sprint(c.ReadStreams))
	add("vfs-cache-max-age", c.MaxAge > 0, c.MaxAge.String())
	size("buffer-size", c.BufferSize)
	size("vfs-cache-max-size", c.MaxSize)
	size("vfs-read-ahead", c.ReadAhead)
	size("vfs-read-chunk-size", c.ReadChunkSize)
	if c.WriteBack != nil {
		add("vfs-write-back", true, max(*c.WriteBack, 1).String()) // with 0, rclone would not try a failed upload again
	}
	return flags
}
