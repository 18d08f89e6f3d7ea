//go:build bench

package bench_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/testenv"
)

// mapProgram prints the seconds from the call to the end of the iteration, and then its /proc/self/status.
const mapProgram = `import sys, time
import aloft

def double(number):
    return 2 * number

if __name__ == "__main__":
    count, began = int(sys.argv[1]), time.monotonic()
    total = sum(aloft.map(double, range(count), pool="warm", progress=False))
    assert total == count * (count - 1)
    print(time.monotonic() - began, open("/proc/self/status").read())
`

func TestMapOfTrivialItems(t *testing.T) {
	python, user := testenv.NewVenv(t, "aloft").Python, testenv.NewUser(t)
	user.Vars["PATH"] = filepath.Dir(python) + string(filepath.ListSeparator) + user.Vars["PATH"] // the workers' python3
	t.Cleanup(func() {
		user.Must("jobs", "pool", "down", "-ay")
		awaitJobs(t, user, store.JobFilter{Open: true}, 0)
		user.Must("api", "stop")
	})
	user.Must("jobs", "pool", "apply", "-y", "-p", "warm", user.Write("pool.yaml", "pool: {workers: 4}\nresources: {infra: local}\n"))
	user.Must("jobs", "launch", "-y", "-d", "-p", "warm", "--num-jobs", "4", "touch "+user.Dir+"/up-$SKYPILOT_JOB_RANK; "+
		"until [ $(ls "+user.Dir+" | grep -c up-) = 4 ]; do sleep 0.1; done")
	awaitJobs(t, user, store.JobFilter{Open: true}, 0) // they can end only on four workers at once

	program := user.Write("double.py", mapProgram)
	measure := func(count int) (perSecond, mib float64) {
		var seconds float64
		output := succeed(t, user.Program(python, program, fmt.Sprint(count)))
		if _, err := fmt.Sscan(output, &seconds); err != nil {
			t.Fatal(err)
		}
		return float64(count) / seconds, peakMiB(output)
	}
	measure(1) // Python compiles the SDK
	rate, small := measure(10_000)
	steady, large := measure(300_000)
	verdict(t, rate >= 1000, "%-46s %.0f a second with the start (at least 1000)   300,000: %.0f a second",
		"aloft.map of 10,000 items on 4 warm workers", rate, steady)
	verdict(t, 0 < large && large <= small+3,
		"%-46s 10,000 items %.1f MiB   300,000 items %.1f MiB (at most 3 more)", "aloft.map's peak memory", small, large)
}
