package lifecycle

import (
	"context"
	"errors"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/aloft-run/aloft/internal/agent/proc"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	probePrimariesEvery = 5 * time.Minute
	probeTimeout        = 3 * time.Second
)

// Answers reports whether a machine is there. The SSH port is the one that firewalls leave open, and a refusal is an answer too.
func Answers(ctx context.Context, ip string) bool {
	if net.ParseIP(ip).IsLoopback() { // this machine's answer says nothing about another node on it
		return false
	}
	conn, err := (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, "tcp", net.JoinHostPort(ip, "22"))
	if err == nil {
		_ = conn.Close()
	}
	return err == nil || errors.Is(err, syscall.ECONNREFUSED)
}

// setPrimaries watches the addresses only if they all answer now, since otherwise their silence would prove nothing.
func (m *Manager) setPrimaries(ctx context.Context, ips []string) (wire.None, error) {
	if slices.ContainsFunc(ips, func(ip string) bool { return !m.node.Answers(ctx, ip) }) {
		ips = nil
	}
	return wire.None{}, m.update(func() { m.state.Primaries = ips })
}

// watchPrimaries stops an auxiliary task whose primaries have gone while its controller is away. Nothing else would.
func (m *Manager) watchPrimaries(ctx context.Context) {
	for needed := time.Now(); wake.After(ctx, probePrimariesEvery) == nil; {
		m.mu.Lock()
		ips, held := m.state.Primaries, m.holds > 0
		m.mu.Unlock()
		if held || len(ips) == 0 || slices.ContainsFunc(ips, func(ip string) bool { return m.node.Answers(ctx, ip) }) {
			needed = time.Now()
		} else if time.Since(needed) >= wire.OrphanedAfter {
			m.node.Procs.StopJobs(ctx, proc.DefaultGrace, "the primary tasks of its group, and its controller, were gone for an hour")
			_ = m.update(func() { m.state.Primaries = nil }) // at worst, a new agent finds nothing to stop
		}
	}
}
