package ui

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/bytesize"
)

// Ago writes how long before now a time was, as in "5 mins ago". It is empty for the zero time.
func Ago(t, now time.Time) string {
	const day = 24 * time.Hour
	age := now.Sub(t)
	switch {
	case t.IsZero():
		return ""
	case age < time.Second:
		return "just now"
	case age < time.Minute:
		return Count(int(age/time.Second), "sec") + " ago"
	case age < time.Hour:
		return Count(int(age/time.Minute), "min") + " ago"
	case age < day:
		return Count(int(age/time.Hour), "hr") + " ago"
	case age < 7*day:
		return Count(int(age/day), "day") + " ago"
	case age < 60*day:
		return Count(int(age/(7*day)), "week") + " ago"
	}
	return Count(int(age/(30*day)), "month") + " ago"
}

// Duration writes a length of time as in "2h 47m 18s".
func Duration(d time.Duration) string {
	if d < time.Second {
		return "< 1s"
	}
	var parts []string
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}} {
		if d >= unit.size {
			parts = append(parts, strconv.Itoa(int(d/unit.size))+unit.name)
			d %= unit.size
		}
	}
	return strings.Join(parts, " ")
}

// Count writes a number of things, as in "1 cluster" or "2 clusters".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}

// Bytes writes a size in powers of 1024.
func Bytes(n int64) string { return bytesize.Format(n) }

// Shorten cuts text to a number of characters, ending it with an ellipsis.
func Shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:max(limit-1, 0)]) + "…"
	}
	return text
}

// Rough is Duration to two units, and from a minute on without the seconds.
func Rough(d time.Duration) string {
	switch {
	case d >= 24*time.Hour:
		d = d.Truncate(time.Hour)
	case d >= time.Minute:
		d = d.Truncate(time.Minute)
	}
	return Duration(d)
}

// Sparkline draws shares from 0 to 1 as bars. A value that is NaN leaves a gap, which is not the same as 0.
func Sparkline(shares []float64) string {
	bars := []rune("▁▂▃▄▅▆▇█")
	line := make([]rune, len(shares))
	for i, share := range shares {
		line[i] = ' '
		if !math.IsNaN(share) {
			line[i] = bars[int(math.Round(min(max(share, 0), 1)*float64(len(bars)-1)))]
		}
	}
	return string(line)
}
