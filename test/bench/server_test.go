//go:build bench

package bench_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/server/client"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/upload"
)

func serverMiB(server *testenv.APIServer) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.PID))
	return peakMiB(string(status))
}

func TestIdleServer(t *testing.T) {
	server := testenv.NewUser(t).StartAPIServer()
	server.Admin.Must("status")
	time.Sleep(10 * time.Second)
	mib := serverMiB(server)
	verdict(t, 0 < mib && mib <= 60, "%-46s %.1f MiB (limit 60)", "an idle server", mib)
}

// firstWrite keeps a log, and says when it begins.
type firstWrite struct {
	log   bytes.Buffer
	begun func()
}

func (w *firstWrite) Write(p []byte) (int, error) {
	w.begun()
	return w.log.Write(p)
}

// TestBusyServer has 200 clients each launch a cluster with a workdir, while 200 follow a log and one asks for status.
// The clusters are on this machine, as the lab has no room for so many, so they compete with the server for its cores.
func TestBusyServer(t *testing.T) {
	const clients = 200
	user := testenv.NewUser(t)
	server, ctx := user.StartAPIServer("--single-user"), t.Context()
	connect := func() *api.Client {
		c, err := client.New(client.Login{Endpoint: server.Endpoint, Token: server.Token})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(c.Close)
		return api.NewClient(c)
	}
	user.Must("launch", "-y", "-d", "-c", "dev", "--infra", "local", "n=0; until [ -e stop ]; do echo line $((n += 1)); sleep 0.5; done")
	watcher := connect()
	// It asks about one cluster, so that its answer is as long when the server is busy as when it is idle.
	slowestStatus := func(ctx context.Context) time.Duration {
		var times []time.Duration
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			start := time.Now()
			if _, err := watcher.Status(t.Context(), api.Call{}, api.StatusRequest{Patterns: []string{"dev"}}, nil); err != nil {
				t.Errorf("status: %v", err)
			}
			times = append(times, time.Since(start))
		}
		return slices.Sorted(slices.Values(times))[len(times)*99/100]
	}
	quiet, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	idle := slowestStatus(quiet)

	var following, followers, launchers sync.WaitGroup
	logs := make([]firstWrite, clients)
	for i := range logs {
		following.Add(1)
		logs[i].begun = sync.OnceFunc(following.Done)
		c := connect()
		followers.Go(func() {
			defer logs[i].begun()
			if _, err := c.Logs(ctx, api.Call{}, api.LogsRequest{Cluster: "dev", JobID: 1, Follow: true}, &logs[i], nil); err != nil {
				t.Errorf("logs: %v", err)
			}
		})
	}
	following.Wait()
	user.Write("project/train.py", strings.Repeat("print('hello')\n", 1000))
	start := time.Now()
	for i := range clients {
		c := connect()
		launchers.Go(func() {
			job := &task.Task{NumNodes: 1, Run: "true", Workdir: task.Workdir{Path: user.Dir}, Resources: []task.Resources{{Cloud: "local"}}}
			req := api.LaunchRequest{Cluster: fmt.Sprint("c", i), Task: job}
			_, err := c.Plan(ctx, api.Call{}, req, upload.LocalFiles{}, nil)
			if err == nil {
				_, err = c.Launch(ctx, api.Call{}, req, upload.LocalFiles{}, nil)
			}
			if err != nil {
				t.Errorf("launch: %v", err)
			}
		})
	}
	loaded, done := context.WithCancel(ctx)
	go func() {
		launchers.Wait()
		done()
	}()
	busy, took := slowestStatus(loaded), time.Since(start)
	user.Must("ssh", "dev", "touch sky_workdir/stop")
	followers.Wait()
	if whole := user.Must("logs", "dev", "1", "--tail", "0"); slices.ContainsFunc(logs, func(w firstWrite) bool {
		return w.log.String() != whole
	}) {
		t.Error("a followed log is not the whole log")
	}

	mib := serverMiB(server)
	verdict(t, 0 < mib && mib <= 500, "%-46s %.1f MiB (limit 500), done in %.1f s", "a server with 200 launches and 200 logs",
		mib, took.Seconds())
	verdict(t, busy <= 10*idle, "%-46s idle %.1f ms   busy %.1f ms   ratio %.1f (limit 10)", "its status, at the 99th percentile",
		idle.Seconds()*1000, busy.Seconds()*1000, float64(busy)/float64(idle))
}
