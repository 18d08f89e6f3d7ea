package hosting

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/aloft-run/aloft/internal/agent/supervise"
	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/wire"
)

// Release answers wire.ReleaseHost.
func (r Root) Release(ctx context.Context, req wire.ReleaseRequest) (wire.None, error) {
	n, err := r.node(req.Name)
	if err != nil {
		return wire.None{}, err
	}
	// A killed client's order can still be in some process on this host.
	if _, err := n.read(); err != nil && req.Instance != "" {
		if err := os.MkdirAll(r.cancelledOrder(req.Instance), 0o700); err != nil && !errors.Is(err, syscall.ENOSPC) {
			return wire.None{}, fmt.Errorf("calling off the launch: %w", err)
		}
	}
	if err := n.remove(ctx, req.Launch); err != nil {
		return wire.None{}, err
	}
	_ = os.Remove(string(n) + endedSuffix)
	return wire.None{}, nil
}

func (r Root) cancelledOrder(instance string) string { return r.path("called-off", instance) }

// End is how a node removes itself. It leaves the reason in a file.
func (n Node) End(ctx context.Context, ending wire.Ending) error {
	if ending.PowerOff {
		return n.powerOff(ctx, ending)
	}
	_ = atomicfile.WriteJSON(string(n)+endedSuffix, ending) // a full disk must not keep a node alive
	return n.remove(ctx, "")
}

// remove spares the node if a launch is given, and another made it.
func (n Node) remove(ctx context.Context, launch string) error {
	lock, err := n.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	s, err := n.read()
	if s.isRivalOf(launch) {
		return nil
	} else if err == nil {
		s.Leaving = true
		_ = n.write(s) // a full disk must not keep a node alive
	}
	return n.erase(ctx, s)
}

// erase gives up the GPUs only once nothing can be using them, and node.json last of all.
func (n Node) erase(ctx context.Context, s state) error {
	if s.Image != "" {
		if err := n.removeContainer(ctx, s); err != nil {
			return err
		}
	}
	if err := supervise.Remove(ctx, n.agentDir()); err != nil {
		return err
	}
	if err := errors.Join(n.forgetAtBoot(ctx), ledger.Release(string(n))); err != nil {
		return err
	}
	// On NFS a file that is still open, such as this program, keeps its folder from being deleted.
	if err := os.RemoveAll(string(n)); err != nil {
		if _, stays := n.read(); stays == nil {
			return fmt.Errorf("deleting the node's folder: %w", err)
		}
	}
	return nil
}

// Vacate answers wire.VacateHost.
func (r Root) Vacate(ctx context.Context, _ wire.None) (wire.None, error) {
	nodes, err := r.revived(ctx)
	if err != nil {
		return wire.None{}, err
	}
	if len(nodes) > 0 {
		var holders []string
		for _, node := range nodes {
			holders = append(holders, node.Holder)
		}
		return wire.None{}, fmt.Errorf("it still has nodes of %s; remove them first with `aloft down`", strings.Join(holders, ", "))
	}
	// Not RemoveAll on nodes: a launch may have begun since they were listed.
	for name := range r.endings() {
		_ = os.Remove(r.path("nodes", name+endedSuffix))
	}
	_, _, _ = os.Remove(r.path("nodes")), os.Remove(r.path("nodes.lock")), os.RemoveAll(r.path("called-off"))
	return wire.None{}, nil
}
