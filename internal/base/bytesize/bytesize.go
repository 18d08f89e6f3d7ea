// Package bytesize writes sizes for people to read.
package bytesize

import (
	"fmt"
	"strconv"
)

// Format writes a size in powers of 1024.
func Format(n int64) string {
	if n < 1024 {
		return strconv.FormatInt(n, 10) + " B"
	}
	size, unit := float64(n)/1024, 0
	for ; size >= 1024 && unit < 4; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTP"[unit])
}
