package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
)

// Daemon is work that goes on for as long as a server does.
type Daemon struct {
	Name string
	// Exclusive runs it on one server at a time. Another takes over when that one stops or dies.
	Exclusive bool
	// Run works until its context ends. If it returns sooner, its error is logged and it is started again.
	Run func(ctx context.Context) error
	// Busy, if set, reports whether it has work for which a private server must stay up.
	Busy func(ctx context.Context) bool
}

// Daemons lists what a server runs in the background.
func (s *Service) Daemons() []Daemon {
	return []Daemon{
		s.serviceController(),
		{Name: "prune", Exclusive: true, Run: every(10*time.Minute, s.prune)},
		{Name: "refresh", Exclusive: true, Run: every(time.Minute, s.refreshStale)},
		s.jobsDaemon(),
		{Name: "keys", Exclusive: true, Run: s.rotateKeys},
		{Name: "memory", Run: s.paceCollector},
		{Name: "prune-jobs", Exclusive: true, Run: atOnce(every(10*time.Minute, s.pruneJobs), s.pruneJobs)},
	}
}

// atOnce does work first, as a private server may not live for a whole period.
func atOnce(then, work func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := work(ctx); err != nil {
			return err
		}
		return then(ctx)
	}
}

func every(period time.Duration, work func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		for wake.After(ctx, period) == nil {
			if err := work(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

func (s *Service) prune(ctx context.Context) error {
	const staleUpload, abandonedUpload = time.Hour, 7 * 24 * time.Hour
	state, err := s.Store(ctx)
	if err != nil {
		return err
	}
	now := time.Now()
	err = errors.Join(state.PruneTokens(ctx), state.PruneEvents(ctx), state.PruneSnapshots(ctx, now.Add(-staleUpload), now.Add(-abandonedUpload)))
	err = errors.Join(err, state.PruneKeyHolders(ctx))
	if retention := s.hosting.Config().Server.RequestRetention; retention >= 0 {
		// A client that has lost its connection must still find its request.
		err = errors.Join(err, state.PruneRequests(ctx, now.Add(-max(retention, 10*time.Minute))))
	}
	return err
}

// refreshStale keeps a team's records true, so that a cluster which has removed itself stops counting against limits.
func (s *Service) refreshStale(ctx context.Context) error {
	const trusted = 10 * time.Minute
	state, err := s.Store(ctx)
	if err != nil || !s.isTeam() {
		return err
	}
	records, err := state.Clusters(ctx)
	if err != nil {
		return err
	}
	records = slices.DeleteFunc(records, func(c *store.Cluster) bool {
		return c.ManagedBy != "" || c.Request.Autostop == nil && time.Since(c.Updated) < trusted
	})
	_, err = s.refresh(ctx, Call{Config: s.hosting.Config(), Vars: s.hosting.Vars}, records, nil)
	return err
}
