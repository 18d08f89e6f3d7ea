package agent

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/agent/mounts"
	"github.com/aloft-run/aloft/internal/agent/nodedir"
	"github.com/aloft-run/aloft/internal/agent/proc"
	"github.com/aloft-run/aloft/internal/agent/queue"
	"github.com/aloft-run/aloft/internal/agent/shell"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/tool/rclone"
	"github.com/aloft-run/aloft/internal/wire"
)

// directRunner is a worker with no network before it.
type directRunner struct {
	queue.Runner
	worker *node
}

func (r directRunner) Prepare(ctx context.Context, spec wire.ProcSpec) error {
	return r.worker.prepareStep(ctx, spec)
}

func TestANewWorkerRunsNothingWithoutTheHeadsMounts(t *testing.T) {
	head := &mounts.Manager{Dir: nodedir.Dir(t.TempDir())}
	record := head.Dir.Path("mounts", "one", "mount.json")
	if err := os.MkdirAll(filepath.Dir(record), 0o700); err != nil {
		t.Fatal(err)
	}
	bucket := wire.Bucket{Remote: rclone.Remote{URI: "s3://results", Path: "results"}, Destination: "~/out", Mode: wire.Mount}
	if err := atomicfile.WriteJSON(record, bucket); err != nil {
		t.Fatal(err)
	}
	dir := nodedir.Dir(t.TempDir())
	worker := &node{
		dir: dir, login: shell.Login{Home: t.TempDir()}, mounts: &mounts.Manager{Dir: dir}, foundRclone: rclone.Program{Path: "false"},
	}
	worker.procs = proc.NewTable(dir.Path("procs"), worker.login, []string{"false"})

	spec := wire.ProcSpec{ID: wire.ProcID{Job: 1, Step: "run"}, Script: "true"}
	err := workerRunner{directRunner{worker: worker}, head}.Prepare(t.Context(), spec)
	if err == nil || !strings.HasPrefix(err.Error(), "mounting s3://results at ~/out") {
		t.Errorf("got %v", err)
	}
}
