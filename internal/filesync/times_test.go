package filesync

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func newYear(year int) unix.Timespec {
	return unix.Timespec{Sec: time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC).Unix(), Nsec: 5}
}

func TestTimesAreClamped(t *testing.T) {
	for year, want := range map[int]string{
		1600: "1901-12-13T20:45:52Z", 2200: "2200-01-01T00:00:00.000000005Z", 2400: "2262-04-11T23:47:16Z",
	} {
		if got := time.Unix(0, clampedTime(newYear(year))).UTC().Format(time.RFC3339Nano); got != want {
			t.Errorf("%d is carried as %s, want %s", year, got, want)
		}
	}
}

func TestFileOfTheFarFutureIsSentOnce(t *testing.T) {
	source, destination := plant(t, t.TempDir(), map[string]string{"f": "x"}), t.TempDir()
	yearIn := func(folder string) int {
		info, err := os.Stat(filepath.Join(folder, "f"))
		must(t, err)
		return info.ModTime().Year()
	}
	must(t, unix.UtimesNano(filepath.Join(source, "f"), []unix.Timespec{newYear(2400), newYear(2400)}))
	if yearIn(source) < 2399 {
		t.Skip("the file system cannot keep so late a time")
	}
	mustSync(t, Local(source), destination)
	first := inodeOf(t, destination+"/f")
	mustSync(t, Local(source), destination)
	if got, again := yearIn(destination), inodeOf(t, destination+"/f") != first; got != 2262 || again {
		t.Errorf("dated %d, want 2262; sent again: %v", got, again)
	}
}
