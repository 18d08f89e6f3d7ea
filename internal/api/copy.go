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
	if err == nil && client.IsOutdated() {
		if err = c.upgradeAgents(ctx, call, host, events); err == nil {
			client, err = c.Connect(ctx, call, host)
		}
	}
	if err != nil {
		return err
	}
	return client.Push(ctx, filesync.Local(local), wire.PushRequest{Destination: remote, Name: nameInFolder(local)}, events)
}

// upgradeAgents upgrades the cluster that a node's host name belongs to.
func (c *Client) upgradeAgents(ctx context.Context, call Call, host string, events event.Sink) error {
	clusters, err := c.Status(ctx, call, StatusRequest{}, nil)
	for _, found := range clusters {
		for index := range found.NumNodes {
			if wire.HostName(found.Name, index) == host {
				req := StartRequest{OnClusters: OnClusters{Clusters: []string{found.Name}}, How: StartOptions{Force: true}}
				_, err = c.Start(ctx, call, req, events)
				return err
			}
		}
	}
	return err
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
	return client.Pull(ctx, remote, local, receiptsDir(call), events)
}

// receiptsDir is where this machine notes what it has downloaded.
func receiptsDir(call Call) string { return filepath.Join(call.Vars.CacheDir(), "receipts") }

// nameInFolder is the name that a source gets inside a folder. It is empty for
// one such as dir/. whose contents are meant.
func nameInFolder(source string) string {
	if name := path.Base(source); name != "~" && name != "." && filepath.IsLocal(name) {
		return name
	}
	return ""
}
