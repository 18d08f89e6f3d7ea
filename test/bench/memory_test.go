//go:build bench

package bench_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// peakMiB reads the highest resident size from the text of a /proc/PID/status.
func peakMiB(status string) float64 { return statusMiB(status, "VmHWM") }

func statusMiB(status, field string) (mib float64) {
	_, rest, _ := strings.Cut(status, field+":")
	_, _ = fmt.Sscan(rest, &mib)
	return mib / 1024
}

type byteCounter int64

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}

func TestHugeLogCostsNoMemory(t *testing.T) {
	const size = 2_000_000_000
	user := userOnTheLab(t)
	user.Must("launch", "-y", "-c", "dev")
	var streamed byteCounter
	cmd := user.Command("exec", "dev", fmt.Sprintf(
		"seq -s ' ' 40 | xargs yes | head -n 10000 > part; while cat part; do :; done | dd bs=1000000 count=%d iflag=fullblock", size/1_000_000))
	cmd.Stdout = &streamed
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	var client float64
	for running := true; running; {
		select {
		case err := <-ended:
			running = false
			if err != nil || streamed < size {
				t.Fatalf("%d bytes were streamed: %v", streamed, err)
			}
		case <-time.After(20 * time.Millisecond):
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			client = max(client, statusMiB(string(status), "RssAnon")) // the rest is the binary, which all aloft processes share
		}
	}
	agent := peakMiB(user.Must("ssh", "dev", "cat /proc/$PPID/status"))
	verdict(t, 0 < client && client < 50 && 0 < agent && agent < 50,
		"%-46s client %.1f MiB   agent %.1f MiB (limit 50)", "peak memory for a 2 GB log", client, agent)
}
