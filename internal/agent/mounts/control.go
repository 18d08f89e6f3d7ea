package mounts

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/aloft-run/aloft/internal/base/minihttp"
	"github.com/aloft-run/aloft/internal/tool/rclone"
)

// controlSocket is rclone's, in the mount's folder, which only the node's user can enter.
const controlSocket = "control.sock"

// maxControlAnswer leaves room for a queue of a million uploads.
const maxControlAnswer = 256 << 20

// hurry starts the uploads that are waiting out a delay, and returns how many
// bytes rclone has moved. If it does not answer they start by themselves, later.
func (m *mount) hurry(ctx context.Context) int64 {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	folder, err := os.Open(m.file())
	if err != nil {
		return 0
	}
	defer folder.Close()
	client := &minihttp.Client{MaxBody: maxControlAnswer, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		// The folder's own path may be too long for a socket's address.
		return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), controlSocket))
	}}

	type queue struct {
		Queue []struct {
			ID     int
			Expiry float64
		}
	}
	for _, upload := range control[queue](ctx, client, "vfs/queue").Queue {
		if upload.Expiry > 0 {
			control[struct{}](ctx, client, fmt.Sprintf("vfs/queue-set-expiry?id=%d&expiry=-1", upload.ID))
		}
	}
	return control[rclone.Stats](ctx, client, "core/stats?short=true").Bytes
}

func control[Res any](ctx context.Context, client *minihttp.Client, call string) (answer Res) {
	if res, err := client.Do(ctx, minihttp.Request{Method: "POST", URL: "http://rclone/" + call}); err == nil {
		_ = json.Unmarshal(res.Body, &answer)
	}
	return answer
}
