package queue_test

import (
	"bytes"
	"context"
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

// FuzzRequests reads the same bytes as each request that the queue serves.
// Whatever they say, the queue must come to rest, and still run a job after a restart.
func FuzzRequests(f *testing.F) {
	for _, seed := range []string{
		`{"token": "a", "run": "1s", "num_nodes": 2, "devices": 0.5, "id": 1, "tail": 3}`,
		`{"name": "../../x", "setup": "1h", "num_nodes": 1, "max_duration": 5, "ids": [1, -1], "follow": true, "id": 1}`,
		`{"run": "1s", "num_nodes": -1, "devices": -1, "id": 1, "offset": -1, "tail": -1}`,
		`{"run": "1s", "num_nodes": 1, "devices": -1}`,
		`{"run": "1s", "num_nodes": 1, "devices": 1e300, "all": true}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, request []byte) {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t, 0)
			serve(t, request, c.Submit)
			serve(t, request, c.Find)
			serve(t, request, func(ctx context.Context, req wire.ReadLogRequest) (wire.Job, error) {
				return c.ReadLog(ctx, req, &bytes.Buffer{})
			})
			serve(t, request, c.Cancel)
			if _, err := c.Cancel(t.Context(), wire.CancelRequest{AllUsers: true}); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Minute)
			c.crash()
			synctest.Wait()
			c.open()
			c.submit(wire.JobSpec{Token: "not " + string(request), Run: "1s", Devices: 1})
			time.Sleep(time.Minute)
			if jobs, _ := c.List(t.Context(), wire.None{}); jobs[0].Status != wire.Succeeded {
				t.Errorf("the jobs are %+v", jobs)
			}
		})
	})
}

func serve[Req, Res any](t *testing.T, request []byte, handler func(context.Context, Req) (Res, error)) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	var req Req
	if json.Unmarshal(request, &req) == nil {
		_, _ = handler(ctx, req)
	}
}
