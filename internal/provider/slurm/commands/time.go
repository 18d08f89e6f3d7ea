package commands

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var timeLimit = regexp.MustCompile(`^(?:(\d{1,5})-)?(\d{1,7})(?::(\d{1,7}))?(?::(\d{1,7}))?$`)

// ParseTime reads a time limit in any of Slurm's forms. It returns 0 for no limit.
func ParseTime(text string) (time.Duration, error) {
	if strings.EqualFold(text, "UNLIMITED") || strings.EqualFold(text, "INFINITE") {
		return 0, nil
	}
	parts := timeLimit.FindStringSubmatch(text)
	if parts == nil {
		return 0, fmt.Errorf("%q is no time limit; write minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS", text)
	}
	units := []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second}
	if parts[1] == "" && parts[4] == "" {
		units = []time.Duration{0, time.Minute, time.Second, 0}
	}
	var total time.Duration
	for i, unit := range units {
		n, _ := strconv.Atoi(parts[i+1]) // what is left out is 0
		total += time.Duration(n) * unit
	}
	return total, nil
}

// FormatTime writes a time limit as Slurm does.
func FormatTime(limit time.Duration) string {
	seconds := int(limit.Seconds())
	clock := fmt.Sprintf("%02d:%02d:%02d", seconds/3600%24, seconds/60%60, seconds%60)
	if days := seconds / 86400; days > 0 {
		return strconv.Itoa(days) + "-" + clock
	}
	return clock
}
