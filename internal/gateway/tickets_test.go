package gateway

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestPruningDropsWhatHasExpiredAndThenTheOldest(t *testing.T) {
	ts, now := &tickets{dir: filepath.Join(t.TempDir(), "requests")}, time.Now()
	for id, age := range map[string]time.Duration{"new": 0, "older": time.Hour, "oldest": 2 * time.Hour, "expired": ticketLife + time.Minute} {
		if err := ts.save(id, &ticket{Operation: id}); err != nil {
			t.Fatal(err)
		}
		if err := os.Chtimes(filepath.Join(ts.dir, id), now, now.Add(-age)); err != nil {
			t.Fatal(err)
		}
	}
	for _, step := range []struct {
		room int64
		want []string
	}{{maxTicketBytes, []string{"new", "older", "oldest"}}, {2 * blockBytes, []string{"new", "older"}}} {
		ts.prune(now, step.room)
		var left []string
		for _, id := range []string{"new", "older", "oldest", "expired"} {
			if found, err := ts.load(id); err != nil {
				t.Fatal(err)
			} else if found != nil {
				left = append(left, found.Operation)
			}
		}
		if !slices.Equal(left, step.want) {
			t.Errorf("with room for %d bytes, %v are left; want %v", step.room, left, step.want)
		}
	}
}

func TestPruningIsDueByTimeOrByWhatWasWritten(t *testing.T) {
	ts := &tickets{dir: filepath.Join(t.TempDir(), "requests")}
	got := []bool{ts.isDue(1), ts.isDue(1), (&tickets{dir: ts.dir}).isDue(1), ts.isDue(pruneBytes), ts.isDue(1)}
	if want := []bool{true, false, false, true, false}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnIDNamesNoOtherFile(t *testing.T) {
	ts := &tickets{dir: filepath.Join(t.TempDir(), "requests")}
	if err := os.WriteFile(filepath.Join(ts.dir, "..", "login.json"), []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	if found, err := ts.load("../login.json"); found != nil || err != nil {
		t.Errorf("got %v, %v", found, err)
	}
}
