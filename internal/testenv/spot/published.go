package spot

import (
	"os"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/deadline/replay"
	"github.com/aloft-run/aloft/internal/testenv"
)

// Window is the deadline in the published results, whose six windows follow each other.
const Window = 186_600 * time.Second

// H100 returns the trace that SkyNomad's authors published, whole and in the six zones of their results.
// It skips the test if the corpus is not there.
func H100(t testing.TB) (all, six replay.Trace) {
	t.Helper()
	file, err := os.Open(testenv.Corpus(t, "spot/h100.csv"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if all, err = replay.Read(file); err == nil {
		six, err = all.Only([]string{"us-central1-a", "us-west1-a", "europe-west1-c", "europe-west3-c", "asia-southeast1-b", "asia-south2-b"})
	}
	if err != nil {
		t.Fatal(err)
	}
	return all, six
}

// Job is that of the published results, for a ratio of deadline to work.
func Job(start time.Duration, ratio float64) replay.Job {
	work := time.Duration(float64(Window) / ratio).Round(time.Second)
	return replay.Job{Start: start, Deadline: Window, Duration: work, Restart: 12 * time.Minute, MoveCost: 1}
}
