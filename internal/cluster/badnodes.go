package cluster

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// A machine is avoided for long enough to be seen to. On the word of a job's output alone, that is much shorter.
	avoidConfirmedFor = 24 * time.Hour
	avoidReportedFor  = time.Hour
	// longestFault bounds a text that comes from a node.
	longestFault = 300
)

// ReportOf returns the report of a cluster's faulty GPU. It has no site or machine yet.
func ReportOf(c *store.Cluster, found wire.Finding, job int) store.BadNode {
	now := time.Now()
	report := store.BadNode{
		OwnerID: c.OwnerID, OwnerName: c.OwnerName, Workspace: c.Workspace, Job: job, Found: now, Expires: now.Add(avoidReportedFor),
		Fault: strings.ToValidUTF8(found.Text[:min(len(found.Text), longestFault)], ""),
	}
	if found.Cause == wire.BadGPU {
		report.Confirmed, report.Expires = true, now.Add(avoidConfirmedFor)
	}
	return report
}

// MarkBadNode keeps later launches off the machine under one of a cluster's nodes, and returns that machine's name.
// It returns "" on a cloud, where each launch gets new machines, and on the user's own machine, which has no alternative.
func (m *Manager) MarkBadNode(ctx context.Context, c *store.Cluster, found wire.Finding, job int) (string, error) {
	p, err := m.Provider(c.Offer.Provider)
	n, exists := findNode(c.Nodes, found.Node)
	if _, isFixed := p.(provider.MachineLister); err != nil || !exists || !isFixed || p.Traits().OnClient {
		return "", err
	}
	report := ReportOf(c, found, job)
	report.Site, report.Infra, report.Machine = c.Offer.Site(), m.Describe(c.Offer.Place), cmp.Or(n.Host, n.ID)
	return report.Machine, m.Store.AddBadNode(ctx, report)
}

// avoidedMachines returns those that a cluster's new nodes must keep off. Work that needs no GPU may go anywhere.
func (m *Manager) avoidedMachines(ctx context.Context, c *store.Cluster, events event.Sink) ([]string, error) {
	if !HasGPUs(c) {
		return nil, nil
	}
	reports, err := m.Store.BadNodes(ctx)
	machines := reports.AvoidedBy(c.OwnerID, c.Offer.Site())
	if len(machines) > 0 {
		events.Notef("Avoiding %s for a faulty GPU; `aloft nodes` says more.", strings.Join(machines, ", "))
	}
	return machines, err
}
