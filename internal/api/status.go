package api

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/store"
)

// StatusRequest picks clusters: those that match any of the patterns, or with
// none the caller's own, or everyone's. Only a pattern picks the cluster of a job or a service.
type StatusRequest struct {
	Patterns []string `json:"patterns,omitempty"`
	AllUsers bool     `json:"all_users,omitempty"`
	// Refresh asks the providers and the agents instead of trusting the records.
	Refresh bool `json:"refresh,omitempty"`
	// Discover first looks on every provider for clusters of the caller's that have no record.
	Discover bool `json:"discover,omitempty"`
	// Pending adds the caller's launches that have no machines yet, such as those that are queued. It does not go with Refresh.
	Pending bool `json:"pending,omitempty"`
	// Activity adds how busy the clusters with GPUs are, for which it may briefly ask them.
	Activity bool `json:"activity,omitempty"`
}

// Status lists clusters, latest launch first, and warns of each pattern that matches none.
func (s *Service) Status(ctx context.Context, call Call, req StatusRequest, events event.Sink) ([]Cluster, error) {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return nil, err
	}
	defer s.updateSSHConfig(ctx, m, call, events)
	if req.Discover {
		m.Discover(ctx, events)
	}
	var launches []pendingLaunch
	if req.Pending && req.Refresh {
		return nil, errcode.Errorf(errcode.Invalid, "pending and refresh do not go together; leave one out")
	} else if req.Pending { // these are read first, as one that ends meanwhile leaves a record
		if launches, err = pendingLaunches(ctx, m.Store); err != nil {
			return nil, err
		}
	}
	records, err := candidates(ctx, m.Store, call.Caller, req)
	if err != nil {
		return nil, err
	}
	records = slices.DeleteFunc(addPending(records, launches, call), func(c *store.Cluster) bool { return !call.Sees(c.Workspace) })
	if records, err = pick(records, call.Caller, req); err != nil {
		return nil, err
	}
	if req.Refresh {
		if records, err = s.Admitter.Refresh(ctx, call, records, events); err != nil {
			return nil, err
		}
	}
	clusters := make([]Cluster, len(records))
	for i, c := range records {
		clusters[i] = describe(m, c)
		if !call.Owns(c.OwnerID) {
			clusters[i] = clusters[i].redacted()
		}
	}
	if req.Activity {
		if err := errors.Join(s.addActivity(ctx, call, m.Store, records, clusters), addUpSince(ctx, m.Store, clusters)); err != nil {
			return nil, err
		}
	}
	return clusters, addCosts(ctx, m, clusters)
}

// candidates spares the usual requests from reading all of a team's records.
func candidates(ctx context.Context, state *store.Store, caller Caller, req StatusRequest) ([]*store.Cluster, error) {
	switch {
	case len(req.Patterns) == 0 && !req.AllUsers:
		return state.ClustersOf(ctx, caller.ID)
	case len(req.Patterns) == 1 && cluster.CheckName(req.Patterns[0]) == nil:
		c, err := state.Cluster(ctx, req.Patterns[0])
		if errors.Is(err, store.ErrNotFound) {
			return nil, nil
		}
		return []*store.Cluster{c}, err
	}
	return state.Clusters(ctx)
}

func pick(records []*store.Cluster, caller Caller, req StatusRequest) ([]*store.Cluster, error) {
	if len(req.Patterns) == 0 {
		records = slices.DeleteFunc(records, func(c *store.Cluster) bool {
			return c.ManagedBy != "" && c.ManagedBy != cluster.ManagedByController || !req.AllUsers && c.OwnerID != caller.ID
		})
		// Controllers come last.
		slices.SortStableFunc(records, func(a, b *store.Cluster) int { return strings.Compare(a.ManagedBy, b.ManagedBy) })
		return records, nil
	}
	return matching(records, func(c *store.Cluster) string { return c.Name }, req.Patterns, "Cluster", nil)
}

func addUpSince(ctx context.Context, state *store.Store, clusters []Cluster) error {
	since, err := state.BilledSince(ctx)
	for i := range clusters {
		if clusters[i].Status != string(store.Stopped) {
			clusters[i].UpSince = since[clusters[i].ID]
		}
	}
	return err
}
