package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/wire"
)

// Upload copies a local file or folder to a node, as cp -r would.
func (c *Client) Upload(ctx context.Context, call Call, local, host, remote string, events event.Sink) error {
	if _, err := os.Stat(local); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s does not exist on this machine; a path on a node is written CLUSTER:PATH", local)
	}
	client, err := c.Connect(ctx, call, host)
	if err != nil {
		return err
	}
	return client.Push(ctx, filesync.Local(local), wire.PushRequest{Destination: remote, Name: nameInFolder(local)}, events)
}

// Download copies a node's file or folder to this machine, as cp -r would.
func (c *Client) Download(ctx context.Context, call Call, host, remote, local string, events event.Sink) error {
	client, err := c.Connect(ctx, call, host)
	if err != nil {
		return err
	}
	if info, err := os.Stat(local); err == nil && info.IsDir() || strings.HasSuffix(local, "/") {
		if local, err = filesync.Inside(local, nameInFolder(remote)); err != nil {
			return err
		}
	}
	return client.Pull(ctx, remote, local, events)
}

// nameInFolder is the name that a source gets inside a folder. It is empty for
// one such as dir/. whose contents are meant.
func nameInFolder(source string) string {
	if name := path.Base(source); name != "~" && name != "." && filepath.IsLocal(name) {
		return name
	}
	return ""
}
