package balancer

import (
	"encoding/json"
	"math"
	"net/http"
	"testing"
	"time"
)

func TestPercentilesAreWithinFivePercent(t *testing.T) {
	for least := 100 * time.Microsecond; least < 10*time.Minute; least = least * 21 / 20 {
		var b Balancer
		latency := func(i int) time.Duration { return least + least*time.Duration(i)/230 } // 24 of them, over a tenth
		for i := range 24 {
			b.meter.answer(http.StatusOK, latency(i))
		}
		var stored, sum Traffic
		text, _ := json.Marshal(b.Take())
		if err := json.Unmarshal(text, &stored); err != nil {
			t.Fatal(err)
		}
		sum.Add(stored)
		for share, want := range map[float64]time.Duration{0.5: latency(11), 0.99: latency(23)} {
			if got := sum.Spread.Quantile(share); math.Abs(float64(got)/float64(want)-1) > 0.05 {
				t.Errorf("the quantile %v is %s, want %s", share, got, want)
			}
		}
	}
}
