package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/artifacts"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/glob"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/wire"
)

// LocalSource returns the files that a path or a pattern names on this machine, and the name that they get inside a folder.
func LocalSource(ctx context.Context, local string) (source filesync.Source, name string, err error) {
	if _, err = os.Stat(local); !errors.Is(err, fs.ErrNotExist) {
		return filesync.Local(local), nameInFolder(local), nil
	} else if !glob.HasWildcard(local) {
		return nil, "", fmt.Errorf("%s does not exist on this machine; a path elsewhere is written NAME:PATH", local)
	}
	folder, pattern := glob.Split(local)
	if source, err = filesync.Matching(ctx, folder, pattern); errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("nothing on this machine matches %s", local)
	}
	return source, "", err
}

// Upload copies a local file or folder to a node, as cp -r would, or the matches of a pattern into a folder there.
func (c *Client) Upload(ctx context.Context, call Call, local, host, remote string, events event.Sink) error {
	source, name, err := LocalSource(ctx, local)
	if err != nil {
		return err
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
	return client.Push(ctx, source, wire.PushRequest{Destination: remote, Name: name}, events)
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

// Download copies a node's file or folder to this machine, as cp -r would, or the matches of a pattern into a folder here.
// A path is a pattern only if no file has that very name.
func (c *Client) Download(ctx context.Context, call Call, host, remote, local string, events event.Sink) error {
	client, err := c.Connect(ctx, call, host)
	if err != nil {
		return err
	}
	destination := local
	if meansFolder(local) {
		if destination, err = filesync.Inside(local, nameInFolder(remote)); err != nil {
			return err
		}
	}
	if err = client.Pull(ctx, remote, destination, receiptsDir(call), events); !IsNoSuchFile(err) || !glob.HasWildcard(remote) {
		return err
	}
	folder, pattern := glob.Split(remote)
	return client.PullMatching(ctx, folder, pattern, local, receiptsDir(call), events)
}

// IsNoSuchFile reports whether Download has failed because the node has nothing at the path.
func IsNoSuchFile(err error) bool { return wire.HasCode(err, wire.NoSuchFile) }

// meansFolder reports whether a source goes inside a local destination, and does not take its name.
func meansFolder(local string) bool {
	info, err := os.Stat(local)
	return err == nil && info.IsDir() || strings.HasSuffix(local, "/")
}

// Fetch says which artifacts of a job to fetch, and where to.
type Fetch struct {
	ArtifactsRequest
	// Destination is a local path, as for Download. If Folder is set, the artifacts go into that folder inside the destination.
	Destination, Folder string
}

// Fetched counts the files that were written.
type Fetched struct {
	Files int
	Bytes int64
}

// FetchArtifacts copies a job's artifacts to this machine. Nothing that the job or the server sends can write outside the destination.
func (c *Client) FetchArtifacts(ctx context.Context, call Call, fetch Fetch, events event.Sink) (Fetched, error) {
	to := artifacts.Destination{Folder: fetch.Destination, Inside: fetch.Folder}
	if fetch.Folder == "" && artifacts.NamesOne(fetch.Path) && !meansFolder(fetch.Destination) {
		to = artifacts.Destination{Folder: filepath.Dir(fetch.Destination), Rename: filepath.Base(fetch.Destination)}
	}
	archive, w := io.Pipe()
	var written wire.FileSet
	var unwritten error
	var extracting sync.WaitGroup
	extracting.Go(func() {
		written, unwritten = artifacts.Extract(archive, to, events)
		archive.CloseWithError(unwritten)
	})
	_, err := c.DownloadArtifacts(ctx, call, DownloadArtifactsRequest{ArtifactsRequest: fetch.ArtifactsRequest}, w, events)
	w.CloseWithError(err)
	extracting.Wait()
	if unwritten != nil && !errors.Is(unwritten, err) {
		err = unwritten
	}
	return Fetched{written.Count, written.Bytes}, err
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
