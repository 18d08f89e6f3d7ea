//go:build bench

package bench_test

import ("testing";"fmt";"time"
"github.com/aloft-run/aloft/internal/scheduler")
func TestX(t *testing.T) {
 for seed := range uint64(1) {
  w, jobs := generateWeek(seed); s:=time.Now()
  r := w.Run(jobs, week, scheduler.Decide)
  fmt.Printf("busy %.2f unfair %.1f broken %d %s:", 100*r.Busy, 100*unfairness(w, r.GPUHours), len(r.Broken), time.Since(s))
  for i := range 12 { u := fmt.Sprint("user", i); fmt.Printf(" %.0f", r.GPUHours[u]/w.Users[u].Weight) }
  fmt.Println()
 }
}
