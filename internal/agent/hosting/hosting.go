// Package hosting keeps nodes on a machine that outlives them and that they may
// share: it makes them, brings them back after a reboot, and removes them. It
// needs no root, and nothing of it runs between calls but a container's monitor.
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

	"github.com/aloft-run/aloft/internal/base/atomicfile"
	"github.com/aloft-run/aloft/internal/hardware"
	"github.com/aloft-run/aloft/internal/hardware/claims"
	"github.com/aloft-run/aloft/internal/wire"
)

const ledger = claims.Shared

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
	if survey.Nodes, err = r.revived(ctx); err != nil {
		return survey, err
	}
	var probes sync.WaitGroup
	if req.Hardware {
		probes.Go(func() { survey.Machine = hardware.Probe(ctx) })
		probes.Go(func() { survey.Reboots = lingers() || hasCron(ctx) })
	}
	if req.Docker {
		probes.Go(func() { survey.DockerProblem = dockerProblem(ctx) })
	}
	probes.Wait()
	if req.Hardware {
		survey.Claims, err = ledger.List()
	}
	survey.Ended = r.endings()
	r.sweep()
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

// sweep deletes what has not been used for a week. Nodes have their own links to their agents.
func (r Root) sweep() {
	const unused = 7 * 24 * time.Hour
	if own, err := os.Executable(); err == nil {
		_ = os.Chtimes(filepath.Dir(own), time.Time{}, time.Now())
	}
	for _, folder := range []string{"agents", "called-off"} {
		entries, _ := os.ReadDir(r.path(folder))
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > unused {
				_ = os.RemoveAll(r.path(folder, entry.Name()))
			}
		}
	}
}

// OwnAddress is the address at which sshd was reached or, behind a tunnel, the host's first.
func OwnAddress() string {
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
