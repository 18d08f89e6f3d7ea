package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/agent/collect"
	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/filesync/gitrepo"
	"github.com/aloft-run/aloft/internal/wire"
)

// push receives files, and on the head passes them on to the workers.
func (n *node) push(ctx context.Context, req wire.PushRequest, stream io.ReadWriter) (wire.PushResult, error) {
	defer n.releaseMemory()
	if err := n.dir.Relink(n.login.Home); err != nil {
		return wire.PushResult{}, err
	}
	destination, err := n.destination(req)
	if err != nil {
		return wire.PushResult{}, err
	}
	var mirroring filesync.Mirroring
	if req.Repository != "" {
		if err := checkRepository(destination, req.Repository); err != nil {
			return wire.PushResult{}, err
		}
		mirroring = filesync.Mirroring{Ledger: gitrepo.Ledger, Declines: gitrepo.IsNodesOwn, Keeps: gitrepo.KeptIn(destination)}
	}
	if req.Workdir == "" { // a job's own folder is written only once
		mirroring.Receipts, mirroring.Touch = n.dir.Path("receipts"), req.Staged
	}
	received, err := filesync.Mirror(ctx, stream, destination, mirroring, nil)
	if err == nil && req.Repository != "" {
		err = gitrepo.MergeConfig(destination)
	}
	if err == nil && req.Staged {
		err = n.staged.Add(stagedFiles(req.Destination))
	}
	if err != nil {
		return wire.PushResult{}, n.advise(err)
	}
	result := wire.PushResult{Warnings: received.Warnings}
	if !req.FanOut {
		return result, nil
	}

	req.FanOut = false
	var warnings sync.Mutex
	errs := n.workers.Each(ctx, func(index int, conn *wire.Conn) error {
		got, err := wire.Push.Stream(ctx, conn, req, func(stream io.ReadWriter) error {
			return filesync.Send(ctx, stream, received.Source, nil)
		})
		warnings.Lock()
		defer warnings.Unlock()
		for _, warning := range got.Warnings {
			result.Warnings = append(result.Warnings, wire.NodeName(index)+": "+warning)
		}
		return err
	})
	slices.Sort(result.Warnings[len(received.Warnings):])
	return result, errors.Join(errs...)
}

// pushThroughCache fills the folder of a pool's job. The files first go to a cache of
// the last job's, so that only the difference crosses the network, and are copied from there.
func (n *node) pushThroughCache(ctx context.Context, req wire.PushRequest, stream io.ReadWriter) (wire.PushResult, error) {
	n.caching.Lock()
	defer n.caching.Unlock()
	mirroring := filesync.Mirroring{Ledger: ".aloft-cached", Receipts: n.dir.Path("receipts")}
	cached, err := filesync.Mirror(ctx, stream, n.workdirs.Path(".cache"), mirroring, nil)
	if err != nil || n.workdirs.InUse(req.Workdir) { // a controller that took over may repeat the push
		return wire.PushResult{}, n.advise(err)
	}
	sending, receiving := net.Pipe()
	var sender sync.WaitGroup
	var unsent error
	sender.Go(func() {
		defer sending.Close()
		unsent = filesync.Send(ctx, sending, cached.Source, nil)
	})
	result, err := n.push(ctx, req, receiving)
	_ = receiving.Close()
	sender.Wait()
	result.Warnings = append(cached.Warnings, result.Warnings...)
	return result, errors.Join(err, unsent)
}

func stagedFiles(destination string) wire.Staged {
	return wire.Staged{Kind: wire.StagedFiles, Name: filepath.Clean(destination)}
}

func (n *node) destination(req wire.PushRequest) (string, error) {
	if req.Workdir != "" {
		return n.workdirs.Path(req.Workdir), nil
	}
	path := n.login.Resolve(req.Destination)
	if info, err := os.Stat(path); err == nil && info.IsDir() || strings.HasSuffix(req.Destination, "/") {
		if path, err = filesync.Inside(path, req.Name); err != nil {
			return "", err
		}
	}
	if inHome, _ := filepath.Rel(realPath(n.login.Home), realPath(path)); n.identity.Confined && !filepath.IsLocal(inHome) {
		return "", fmt.Errorf("%s is outside the node's home folder, and aloft writes nowhere else on this machine; "+
			"use a path under ~/ that no link leads out of", req.Destination)
	}
	return path, nil
}

// realPath follows the links in as much of an absolute path as exists.
func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(realPath(parent), filepath.Base(path))
	}
	return path
}

func checkRepository(folder, address string) error {
	origin, isClone := gitrepo.Origin(folder)
	if !isClone || gitrepo.Identity(origin) == gitrepo.Identity(address) {
		return nil
	}
	other := "another git repository"
	if origin != "" {
		other = "a clone of " + gitrepo.Identity(origin)
	}
	return fmt.Errorf("%s holds %s, not of %s; move or delete it on the node, or use another cluster",
		folder, other, gitrepo.Identity(address))
}

// advise adds the fix to a failure for want of permission.
func (n *node) advise(err error) error {
	failed, ok := errors.AsType[*filesync.WriteError](err)
	if !ok || !failed.Denied() {
		return err
	}
	if inHome, _ := filepath.Rel(n.login.Home, failed.Path); filepath.IsLocal(inHome) {
		return fmt.Errorf("%w; on the node, make it writable for user %d, or delete it", err, os.Getuid())
	}
	return fmt.Errorf("%w; use a destination under ~/, or one that user %d can write. "+
		"A pod or container gets a writable place for an absolute file mount only when it is created, "+
		"so to add one, run `aloft down` and launch again", err, os.Getuid())
}

func (n *node) pull(ctx context.Context, req wire.PullRequest, stream io.ReadWriter) (wire.None, error) {
	defer n.releaseMemory()
	source := n.login.Resolve(req.Source)
	if _, err := os.Stat(source); errors.Is(err, fs.ErrNotExist) {
		return wire.None{}, wire.Errorf(wire.NoSuchFile, "%s does not exist on the node", source)
	}
	files, err := filesync.Local(source), error(nil)
	if req.Pattern != "" {
		files, err = filesync.Matching(ctx, source, req.Pattern)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return wire.None{}, wire.Errorf(wire.NoSuchFile, "nothing on the node matches %s", filepath.Join(source, req.Pattern))
	} else if err != nil {
		return wire.None{}, err
	}
	return wire.None{}, filesync.Send(ctx, stream, files, nil)
}

func (n *node) sendArtifacts(ctx context.Context, req wire.ArtifactsRequest, stream io.ReadWriter) (wire.ArtifactsResult, error) {
	defer n.releaseMemory()
	folders := map[wire.ArtifactBase]string{wire.InWorkdir: n.login.Workdir(), wire.InHome: n.login.Home, wire.InRoot: "/"}
	if req.Workdir != "" {
		folders[wire.InWorkdir] = n.workdirs.Path(req.Workdir)
	}
	return collect.Write(ctx, stream, req, folders)
}
