package vmtest

import "time"

// TokenBucket is a rate limit of a fake. It starts full.
type TokenBucket struct {
	Size, PerSecond float64

	spent float64
	at    time.Time
}

// Take reports whether a request is within the limit, and counts it if so.
func (b *TokenBucket) Take() bool {
	b.spent, b.at = max(0, b.spent-time.Since(b.at).Seconds()*b.PerSecond), time.Now()
	if b.spent+1 > b.Size {
		return false
	}
	b.spent++
	return true
}
