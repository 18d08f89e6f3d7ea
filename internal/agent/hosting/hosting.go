// Package hosting keeps nodes on a machine that outlives them and that they may
// share: it makes them, brings them back after a reboot, and removes them. It
// needs no root, and nothing of it runs between calls but a container's keeper.
package hosting

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/atomicfile"
	"github.com/aloft-run/aloft/internal/claims"
	"github.com/aloft-run/aloft/internal/hardware"
	"github.com/aloft-run/aloft/internal/wire"
)

// ledger is where every login of the machine finds it, and where it survives a reboot.
const ledger claims.Ledger = "/var/tmp/aloft-claims"

// Root is the folder of one login on one host. It holds agents/DIGEST, and
// nodes/NAME for each node. Its name is the host's, as homes can be shared.
type Root string

func (r Root) path(names ...string) string {
	return filepath.Join(append([]string{string(r)}, names...)...)
}

func (r Root) node(name string) (Node, error) {
	if name == "" || strings.ContainsAny(name, "/.") {
		return "", fmt.Errorf("%q cannot name a node", name)
	}
	return Node(r.path("nodes", name)), nil
}

// Survey answers wire.SurveyHost.
func (r Root) Survey(ctx context.Context, req wire.SurveyRequest) (survey wire.Survey, err error) {
	// Cloned machines can have one name, but not one boot.
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	survey.ID = filepath.Base(string(r)) + "/" + strings.TrimSpace(string(boot))
	var probes sync.WaitGroup
	if req.Hardware {
		probes.Go(func() { survey.Machine = hardware.Probe(ctx) })
		probes.Go(func() { survey.Reboots = lingers() || hasCron(ctx) })
	}
	if req.Docker {
		probes.Go(func() { survey.DockerProblem = dockerProblem(ctx) })
	}
	survey.Nodes, err = r.revived(ctx)
	probes.Wait()
	if err == nil && req.Hardware {
		survey.Claims, err = ledger.List()
	}
	survey.Ended = r.endings()
	r.dropOldAgents()
	return survey, err
}

// revived lists the nodes, once each has been started if it should be running.
func (r Root) revived(ctx context.Context) ([]wire.HostedNode, error) {
	entries, err := os.ReadDir(r.path("nodes"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("listing the host's nodes: %w", err)
	}
	var nodes []wire.HostedNode
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		node := Node(r.path("nodes", entry.Name()))
		problem := node.Revive(ctx)
		state, err := node.read()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if problem != nil {
			state.Problem = problem.Error()
		}
		nodes = append(nodes, state.HostedNode)
	}
	return nodes, nil
}

func (r Root) endings() map[string]wire.Ending {
	endings := map[string]wire.Ending{}
	entries, _ := os.ReadDir(r.path("nodes"))
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), endedSuffix); ok {
			if ending, err := atomicfile.ReadJSON[wire.Ending](r.path("nodes", entry.Name())); err == nil {
				endings[name] = ending
			}
		}
	}
	return endings
}

// dropOldAgents deletes the versions that no client has used for a week. Nodes have links of their own.
func (r Root) dropOldAgents() {
	const unused = 7 * 24 * time.Hour
	if own, err := os.Executable(); err == nil {
		_ = os.Chtimes(filepath.Dir(own), time.Time{}, time.Now())
	}
	entries, _ := os.ReadDir(r.path("agents"))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > unused {
			_ = os.RemoveAll(r.path("agents", entry.Name()))
		}
	}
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
	_, _ = os.Remove(r.path("nodes.lock")), os.Remove(r.path("nodes"))
	if err := os.RemoveAll(r.path("agents")); err != nil && !onlyHeldOpen(r.path("agents")) {
		return wire.None{}, fmt.Errorf("deleting the agent: %w", err)
	}
	_, _ = os.Remove(string(r)), os.Remove(filepath.Dir(string(r)))
	return wire.None{}, nil
}

// onlyHeldOpen reports whether all that is left is what NFS keeps of this running program until it exits.
func onlyHeldOpen(agents string) bool {
	left, _ := filepath.Glob(filepath.Join(agents, "*", "[^.]*"))
	return len(left) == 0
}

// ownAddress is the address at which sshd was reached or, behind a tunnel, the host's first.
func ownAddress() string {
	if fields := strings.Fields(os.Getenv("SSH_CONNECTION")); len(fields) == 4 {
		if address, err := netip.ParseAddr(fields[2]); err == nil && address.IsGlobalUnicast() {
			return address.Unmap().String()
		}
	}
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			return prefix.Addr().String()
		}
	}
	return "127.0.0.1"
}
