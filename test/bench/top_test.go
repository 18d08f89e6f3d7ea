//go:build bench

package bench_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

// The figure is all that the agent does, on a machine of eight GPUs with a job on each.
func TestSampling(t *testing.T) {
	const span, ticksPerSecond = time.Minute, 100
	user := testenv.NewUser(t)
	driver := user.Vars.ExpandHome("~/driver")
	testenv.WriteDriver(t, driver, slices.Repeat([]string{"NVIDIA H100"}, 8)...)
	user.Vars["PATH"] += ":" + driver + "/bin"
	user.Must("launch", "-y", "-c", "dev", "--gpus", "H100:8")
	for range 8 {
		user.Must("exec", "-d", "dev", "--gpus", "H100", "for i in 1 2 3 4; do sleep 600 & done; wait")
	}
	agent := strings.TrimSpace(user.Must("ssh", "dev", "echo $PPID"))
	ticks := func() float64 {
		stat, err := os.ReadFile("/proc/" + agent + "/stat")
		if err != nil {
			t.Fatal(err)
		}
		var own, kernel float64
		if _, err := fmt.Sscan(strings.Join(strings.Fields(string(stat))[13:], " "), &own, &kernel); err != nil {
			t.Fatal(err)
		}
		return own + kernel
	}
	before := ticks()
	time.Sleep(span)
	percent := 100 * (ticks() - before) / ticksPerSecond / span.Seconds()
	testenv.Match(t, user.Must("top", "dev"), `^head/7 +H100.* 71W`)
	verdict(t, percent < 0.5, "%-46s %.2f%% of a core (limit 0.5)", "an agent that samples 8 GPUs and 8 jobs", percent)
}

func TestTopOfSixtyFourNodes(t *testing.T) {
	user := userOnTheLab(t)
	user.Must("launch", "-y", "-d", "-c", "wide", "--num-nodes", "64", "sleep 3600")
	time.Sleep(10 * time.Second)
	compare(t, "top -o json, 64 nodes", 21, 2, contender{run: func(int) { user.Must("queue", "wide") }}, contender{run: func(int) {
		if nodes := strings.Count(user.Must("top", "wide", "-o", "json"), `"now"`); nodes != 64 {
			t.Errorf("%d nodes had a sample", nodes)
		}
	}})
}
