package jobs_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestAnExpiredLogIsFreedWithNoServerRunning(t *testing.T) {
	t.Parallel()
	u := testenv.NewUser(t)
	chunks := func() int {
		files, _ := os.ReadDir(filepath.Join(u.Vars.StateDir(), "blobs"))
		return len(files)
	}
	u.Must("jobs", "launch", "-y", "--infra", "local", "seq 50000")
	// A job that is not done would have the next server finish it, and that server frees space only ten minutes later.
	user{User: u, t: t}.awaitDone()
	u.Must("api", "stop")
	if chunks() == 0 {
		t.Fatal("the log is not in chunks")
	}
	u.Write("~/.aloft/config.yaml", "jobs: {controller: {task_logs_gc_retention_hours: 0, controller_logs_gc_retention_hours: 0}}\n")
	defer u.Run("api", "stop")
	testenv.Eventually(t, time.Minute, func() error {
		u.Must("jobs", "queue")
		if left := chunks(); left > 0 {
			return fmt.Errorf("%d chunks are left", left)
		}
		return nil
	})
}
