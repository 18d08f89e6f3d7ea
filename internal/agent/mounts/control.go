package mounts

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/aloft-run/aloft/internal/tool/rclone"
)

// controlSocket is rclone's, in the mount's folder, which only the node's user can enter.
const controlSocket = "control.sock"

// startUploads starts the uploads that are waiting out a delay, and returns how many
// bytes rclone has moved. If it does not answer they start by themselves, later.
func (m *mount) startUploads(ctx context.Context) int64 {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	folder, err := os.Open(m.file())
	if err != nil {
		return 0
	}
	defer folder.Close()
	client := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		// The folder's own path may be too long for a socket's address.
		return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), controlSocket))
	}}}
	defer client.CloseIdleConnections()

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

func control[Res any](ctx context.Context, client *http.Client, call string) (answer Res) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://rclone/"+call, nil)
	if err != nil {
		return answer
	}
	if res, err := client.Do(req); err == nil {
		_, _ = json.NewDecoder(res.Body).Decode(&answer), res.Body.Close()
	}
	return answer
}
