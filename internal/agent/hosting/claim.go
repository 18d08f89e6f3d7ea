package hosting

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/aloft-run/aloft/internal/hardware"
	"github.com/aloft-run/aloft/internal/hardware/claims"
	"github.com/aloft-run/aloft/internal/wire"
)

// Claim answers wire.ClaimHost.
func (r Root) Claim(ctx context.Context, order wire.NodeOrder) (wire.HostedNode, error) {
	node, err := r.node(order.Name)
	if err != nil {
		return wire.HostedNode{}, err
	}
	if order.Image == "" {
		if order.Whole {
			openFolders(ctx, order.Folders)
		}
		if err := checkWritable(order.Folders); err != nil {
			return wire.HostedNode{}, err
		}
	}
	if err := os.MkdirAll(r.path("nodes"), 0o700); err != nil {
		return wire.HostedNode{}, fmt.Errorf("making the folder for nodes: %w", err)
	}
	s, err := node.reserve(ctx, order)
	if err != nil || s.Image == "" {
		return s.HostedNode, err
	}
	// The pull is not under the lock, so that a removal need not wait for it.
	if !s.HasContainer {
		if err := pull(ctx, s.Image, order.Login, string(node)); err != nil {
			return s.HostedNode, err
		}
	}
	err = node.locked(ctx, func(now *state) error {
		defer func() { s = *now }()
		return node.ensureContainer(ctx, now, order)
	})
	return s.HostedNode, err
}

// reserve records the node and takes its GPUs, unless that has been done.
func (n Node) reserve(ctx context.Context, order wire.NodeOrder) (state, error) {
	lock, err := n.lock(ctx)
	if err != nil {
		return state{}, err
	}
	defer lock.Close()
	s, err := n.read()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Stat(n.root().cancelledOrder(order.Instance)); err == nil {
			return s, &wire.HostFailure{Message: "the launch was called off", Declined: true}
		}
		if s, err = n.create(ctx, order); err != nil {
			return s, errors.Join(err, n.erase(ctx, state{}))
		}
	case err != nil:
		return s, err
	case s.isRivalOf(order.Launch):
		return s, &wire.HostFailure{Message: "it has a node of that name from another launch", Taken: true}
	case s.Index != order.Index:
		return s, &wire.HostFailure{Message: "it has the cluster's " + wire.NodeName(s.Index) + " already", Declined: true}
	case s.Leaving:
		return s, errors.New("the node is half removed; finish that with `aloft down`")
	}
	s.Tags, s.Ruleset = order.Tags, ruleset(order.Firewall)
	return s, errors.Join(n.write(s), applyFirewall(ctx, s))
}

func (n Node) create(ctx context.Context, order wire.NodeOrder) (state, error) {
	s := state{HostedNode: wire.HostedNode{
		Name: order.Name, Index: order.Index, Holder: order.Holder, Image: order.Image,
		Instance: order.Instance, Launch: order.Launch, Created: time.Now(), IP: OwnAddress(),
	}, Whole: order.Whole}
	_ = os.Remove(string(n) + endedSuffix)
	if err := os.MkdirAll(string(n.agentDir()), 0o700); err != nil {
		return s, fmt.Errorf("making the node's folder: %w", err)
	}
	var candidates []hardware.GPU
	var err error
	if order.Whole { // whatever their maker, and whether or not the image has a driver
		for index := range order.GPUCount {
			candidates = append(candidates, hardware.GPU{ID: strconv.Itoa(index)})
		}
	} else if order.GPUCount > 0 {
		candidates = hardware.Probe(ctx).Matching(order.GPUType)
	}
	s.GPUs, err = ledger.Take(ctx, string(n), s.Holder, candidates, order.GPUCount)
	if _, short := errors.AsType[*claims.ShortageError](err); short {
		return s, &wire.HostFailure{Message: fmt.Sprintf("too few %s GPUs: %v", order.GPUType, err), Declined: true}
	} else if err != nil {
		return s, err
	}
	return s, n.install()
}

// install gives the node its own link to the running executable.
func (n Node) install() error {
	own, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding the agent: %w", err)
	}
	link := n.binary() + ".new"
	_ = os.Remove(link)
	defer os.Remove(link) // renaming a link onto the same file leaves it
	if os.Link(own, link) != nil {
		program, err := os.ReadFile(own)
		if err == nil {
			err = os.WriteFile(link, program, 0o700)
		}
		if err != nil {
			return fmt.Errorf("copying the agent: %w", err)
		}
	}
	return os.Rename(link, n.binary())
}

func nearestExisting(folder string) string {
	for unix.Access(folder, unix.F_OK) != nil && folder != "/" {
		folder = filepath.Dir(folder)
	}
	return folder
}

// checkWritable tests that the login can write in each folder, or make it.
func checkWritable(folders []string) error {
	for _, folder := range folders {
		if existing := nearestExisting(folder); unix.Access(existing, unix.W_OK) != nil {
			return &wire.HostFailure{Message: fmt.Sprintf(
				"file_mounts: writing in %s needs root, as this login cannot write to %s; "+
					"mount it under ~/, or run in a container with image_id: docker:IMAGE",
				folder, existing)}
		}
	}
	return nil
}
