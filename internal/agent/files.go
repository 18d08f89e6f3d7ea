package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/aloft-run/aloft/internal/filesync"
	"github.com/aloft-run/aloft/internal/wire"
)

// push receives files, and on the head passes them on to the workers.
func (n *node) push(ctx context.Context, req wire.PushRequest, stream io.ReadWriter) (wire.PushResult, error) {
	destination := n.login.Resolve(req.Destination)
	if info, err := os.Stat(destination); err == nil && info.IsDir() {
		destination = filepath.Join(destination, req.Name)
	}
	if inHome, _ := filepath.Rel(n.login.Home, destination); n.identity.Confined && !filepath.IsLocal(inHome) {
		return wire.PushResult{}, fmt.Errorf("%s is outside the node's home folder, and aloft writes nowhere else on this machine; use a path under ~/", req.Destination)
	}
	received, err := filesync.Receive(ctx, stream, destination, nil)
	if err != nil {
		return wire.PushResult{}, err
	}
	result := wire.PushResult{Warnings: received.Warnings}
	if !req.FanOut {
		return result, nil
	}

	var warnings sync.Mutex
	errs := n.workers.Each(ctx, func(index int, conn *wire.Conn) error {
		got, err := wire.Push.Stream(ctx, conn, wire.PushRequest{Destination: req.Destination}, func(stream io.ReadWriter) error {
			return filesync.Send(ctx, stream, received.Source, nil)
		})
		warnings.Lock()
		defer warnings.Unlock()
		for _, warning := range got.Warnings {
			result.Warnings = append(result.Warnings, wire.NodeName(index)+": "+warning)
		}
		return err
	})
	return result, errors.Join(errs...)
}

func (n *node) pull(ctx context.Context, req wire.PullRequest, stream io.ReadWriter) (wire.None, error) {
	source := n.login.Resolve(req.Source)
	if _, err := os.Stat(source); errors.Is(err, fs.ErrNotExist) {
		return wire.None{}, wire.Errorf(wire.NoSuchFile, "%s does not exist on the node", source)
	}
	return wire.None{}, filesync.Send(ctx, stream, filesync.Local(source), nil)
}
