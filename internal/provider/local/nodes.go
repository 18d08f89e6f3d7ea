package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/filelock"
	"github.com/aloft-run/aloft/internal/hardware"
	"github.com/aloft-run/aloft/internal/hardware/claims"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

// Under the root, each cluster has a folder with cluster.json and a folder for
// each node.

const lockTimeout = time.Minute

// tags is the contents of cluster.json.
type tags struct {
	Ref     provider.Ref `json:"ref"`
	Record  []byte       `json:"record"`
	Created time.Time    `json:"created"`
}

func (p *Provider) clusterDir(ref provider.Ref) string { return filepath.Join(p.root, ref.CloudName) }

func (p *Provider) nodeDir(ref provider.Ref, index int) string {
	return filepath.Join(p.clusterDir(ref), wire.NodeName(index))
}

// Ensure implements provider.Provider.
func (p *Provider) Ensure(ctx context.Context, spec provider.Spec, _ event.Sink) ([]provider.Node, error) {
	if len(spec.Request.Mounts) > 0 {
		return nil, honours(spec.Request)
	}
	if err := p.tag(spec); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	lock, err := filelock.Acquire(ctx, filepath.Join(p.root, "nodes.lock"))
	if err != nil {
		return nil, err
	}
	defer lock.Close()

	nodes := make([]provider.Node, spec.Request.NumNodes)
	for index := range nodes {
		dir := p.nodeDir(spec.Ref, index)
		if nodes[index], err = atomicfile.ReadJSON[provider.Node](filepath.Join(dir, "node.json")); err == nil {
			continue
		}
		node := provider.Node{Index: index, ID: spec.Ref.CloudName + "-" + wire.NodeName(index), Instance: rand.Text(), IP: loopback(index)}
		_ = os.Remove(dir + ".ended")
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, fmt.Errorf("making the node's folder: %w", err)
		}
		if node.Devices, err = p.claimGPUs(ctx, spec, dir); err != nil {
			return nil, err
		}
		if err := atomicfile.WriteJSON(filepath.Join(dir, "node.json"), node); err != nil {
			return nil, err
		}
		nodes[index] = node
	}
	return nodes, nil
}

func (p *Provider) tag(spec provider.Spec) error {
	if err := os.MkdirAll(p.clusterDir(spec.Ref), 0o700); err != nil {
		return fmt.Errorf("making the cluster's folder: %w", err)
	}
	path := filepath.Join(p.clusterDir(spec.Ref), "cluster.json")
	t, err := atomicfile.ReadJSON[tags](path)
	if err != nil {
		t.Created = time.Now()
	}
	t.Ref, t.Record = spec.Ref, spec.Record
	return atomicfile.WriteJSON(path, t)
}

// loopback gives each node an address of its own where the system has many.
func loopback(index int) string {
	if runtime.GOOS != "linux" {
		index = 0
	}
	return fmt.Sprintf("127.0.0.%d", index+1)
}

// ledger is the one that SSH pools use, so that neither gives out what the other has.
func (p *Provider) ledger() claims.Ledger {
	return cmp.Or(claims.Ledger(p.env.Vars["ALOFT_GPU_LEDGER"]), claims.Shared)
}

// migrateClaims empties the ledger that the first format kept in the state folder.
func (p *Provider) migrateClaims(ctx context.Context) error {
	return p.ledger().Adopt(ctx, claims.Ledger(filepath.Join(p.root, "gpus.claims")))
}

// claimGPUs takes one node's GPUs from those that no node of any cluster has.
func (p *Provider) claimGPUs(ctx context.Context, spec provider.Spec, dir string) ([]string, error) {
	want := spec.Offer.Accelerator
	if want.Count == 0 {
		return nil, p.ledger().Release(dir)
	}
	if err := p.migrateClaims(ctx); err != nil {
		return nil, err
	}
	gpus, err := p.ledger().Take(ctx, dir, spec.Ref.Name, hardware.Probe(ctx).Matching(want.Name), int(want.Count))
	if _, short := errors.AsType[*claims.ShortageError](err); short {
		return nil, provider.Errorf(provider.ThisProvider, "a node needs %s, but this machine has %w", want, err)
	}
	return gpus, err
}

func readNodes(clusterDir string) ([]provider.Node, error) {
	entries, err := os.ReadDir(clusterDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("listing the cluster's nodes: %w", err)
	}
	var nodes []provider.Node
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		node, err := atomicfile.ReadJSON[provider.Node](filepath.Join(clusterDir, entry.Name(), "node.json"))
		if err == nil {
			nodes = append(nodes, node)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	slices.SortFunc(nodes, func(a, b provider.Node) int { return a.Index - b.Index })
	return nodes, nil
}

// Inspect implements provider.Provider.
func (p *Provider) Inspect(_ context.Context, ref provider.Ref) (provider.Inventory, error) {
	nodes, err := readNodes(p.clusterDir(ref))
	inventory := provider.Inventory{Nodes: nodes}
	if ending, err := atomicfile.ReadJSON[wire.Ending](p.nodeDir(ref, 0) + ".ended"); err == nil && len(nodes) == 0 {
		inventory.Ended = &ending
	}
	return inventory, err
}

// Discover implements provider.Discoverer.
func (p *Provider) Discover(_ context.Context, ownerID string) ([]provider.Found, error) {
	entries, err := os.ReadDir(p.root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("listing local clusters: %w", err)
	}
	var found []provider.Found
	for _, entry := range entries {
		dir := filepath.Join(p.root, entry.Name())
		t, err := atomicfile.ReadJSON[tags](filepath.Join(dir, "cluster.json"))
		if err != nil || ownerID != "" && t.Ref.OwnerID != ownerID {
			continue
		}
		nodes, err := readNodes(dir)
		if err != nil {
			return found, err
		}
		found = append(found, provider.Found{Ref: t.Ref, Record: t.Record, Created: t.Created, Nodes: nodes})
	}
	return found, nil
}

// Terminate implements provider.Provider.
func (p *Provider) Terminate(ctx context.Context, ref provider.Ref, _ event.Sink) error {
	dir := p.clusterDir(ref)
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("listing the cluster's nodes: %w", err)
	}
	var removals errgroup.Group
	for _, entry := range entries {
		if entry.IsDir() {
			removals.Go(func() error {
				nodeDir := filepath.Join(dir, entry.Name())
				// A removal that was cut short would leave the node frozen, with its timer. It has a time limit of its own.
				if _, err := p.runAgent(context.WithoutCancel(ctx), "remove", nodeDir, nil); err != nil {
					return err
				}
				return p.ledger().Release(nodeDir)
			})
		}
	}
	if err := removals.Wait(); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return fmt.Errorf("deleting the cluster's folder: %w", err)
	}
	return nil
}
