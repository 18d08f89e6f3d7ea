package api

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/store"
)

// BadNode is one user's report of a machine, or of a pool's worker, that has a faulty GPU.
type BadNode struct {
	Machine string `json:"machine"`
	Infra   string `json:"infra"`
	// Fault, Reporter and Job are empty in another user's report.
	Fault    string `json:"fault,omitempty"`
	Reporter string `json:"reporter,omitempty"`
	Job      int    `json:"job,omitempty"`
	// Confirmed means that the driver said so, and not just a job's output.
	Confirmed bool `json:"confirmed"`
	// ForEveryone means that all users avoid the machine, and not just the reporter.
	ForEveryone bool      `json:"for_everyone"`
	Found       time.Time `json:"found"`
	Expires     time.Time `json:"expires"`
}

func describeBadNode(call Call, all store.BadNodes, r store.BadNode) BadNode {
	node := BadNode{
		Machine: r.Machine, Infra: r.Infra, Confirmed: r.Confirmed, ForEveryone: all.IsAgreed(r.Site, r.Machine),
		Found: r.Found, Expires: r.Expires,
	}
	if call.Owns(r.OwnerID) {
		node.Fault, node.Reporter, node.Job = r.Fault, r.OwnerName, r.Job
	}
	return node
}

// BadNodes lists the caller's reports, and those that hold for everyone in the caller's workspaces. An admin gets them all.
func (s *Service) BadNodes(ctx context.Context, call Call, _ None, _ event.Sink) ([]BadNode, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	reports, err := state.BadNodes(ctx)
	nodes := []BadNode{}
	for _, r := range reports {
		if !call.Owns(r.OwnerID) && (!call.Sees(r.Workspace) || !reports.IsAgreed(r.Site, r.Machine)) {
			continue
		}
		if id, isWorker := strings.CutPrefix(r.Site, store.WorkerSite("")); isWorker {
			if worker, err := state.Cluster(ctx, r.Machine); err != nil || worker.ID != id {
				continue // its pool has replaced it
			}
		}
		nodes = append(nodes, describeBadNode(call, reports, r))
	}
	return nodes, err
}

// ClearNodesRequest names machines, or all.
type ClearNodesRequest struct {
	Machines []string `json:"machines,omitempty"`
	All      bool     `json:"all,omitempty"`
}

func (r ClearNodesRequest) subject() string { return strings.Join(r.Machines, " ") }

// ClearNodes withdraws the caller's reports of some machines, or for an admin everyone's. It returns those reports.
func (s *Service) ClearNodes(ctx context.Context, call Call, req ClearNodesRequest, _ event.Sink) ([]BadNode, error) {
	if req.All == (len(req.Machines) > 0) {
		return nil, errcode.Errorf(errcode.Invalid, "name some machines, or ask for all, but not both")
	}
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	reports, err := state.BadNodes(ctx)
	cleared := []BadNode{}
	for _, r := range reports {
		if err == nil && call.Owns(r.OwnerID) && (req.All || slices.Contains(req.Machines, r.Machine)) {
			cleared, err = append(cleared, describeBadNode(call, reports, r)), state.ClearBadNode(ctx, r)
		}
	}
	return cleared, err
}
