package ranks

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/wire"
)

func TestTheOddRankStandsOut(t *testing.T) {
	var reports []wire.RankReport
	for node := range 64 {
		stack, use := "all_reduce (train.py:9)", wire.Gauge(100)
		if node == 41 {
			stack, use = "load (train.py:4)", 0
		}
		process := wire.Process{PID: 100 + node, Rank: fmt.Sprint(node), Command: fmt.Sprint("python train.py --rank ", node), Stacks: stack}
		reports = append(reports, wire.RankReport{
			Node: node, Running: true, Processes: []wire.Process{process}, LastLines: []string{fmt.Sprint("hello from ", node)},
			GPUs: []wire.GPUState{{GPUSample: wire.GPUSample{Use: use, Watts: wire.Missing()}}},
		})
	}
	text := Describe(reports)
	rest := text
	for _, want := range []string{
		"1x rank 41 (worker41 pid 141):\n    load (train.py:4)\n  63x rank 0 (head pid 100), ", "and 55 more:\n    all_reduce",
		"1x worker41/0:\n    use 0%, ? of", "63x head/0", "64x head, ", "51 more kinds",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, text)
		}
	}
}
