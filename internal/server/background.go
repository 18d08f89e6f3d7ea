package server

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/serve"
	"github.com/aloft-run/aloft/internal/store"
)

// loop is work that goes on for as long as a server does.
type loop struct {
	Name string
	// Exclusive runs it on one server at a time. Another takes over when that one stops or dies.
	Exclusive bool
	// Run works until its context ends. If it returns sooner, its error is logged and it is started again.
	Run func(ctx context.Context) error
	// Busy, if set, reports whether it has work for which a private server must stay up.
	Busy func(ctx context.Context) bool
}

// newLoops lists what a server runs in the background.
func (s *Server) newLoops() []loop {
	return []loop{
		{Name: "services", Exclusive: true, Run: s.runServices, Busy: s.servicesController().Busy},
		{Name: "prune", Exclusive: true, Run: every(10*time.Minute, s.prune)},
		{Name: "refresh", Exclusive: true, Run: every(time.Minute, s.refreshStale)},
		{Name: "clear", Exclusive: true, Run: every(5*time.Minute, s.clearTried)},
		{Name: "measure", Exclusive: true, Run: every(time.Minute, s.measureClusters)},
		{Name: "jobs", Exclusive: true, Run: s.runJobs, Busy: s.hasOpenJobs},
		{Name: "keys", Exclusive: true, Run: s.Service.Admitter.RotateKeys},
		{Name: "secret-key", Run: func(ctx context.Context) error { return s.state.FollowKey(ctx, s.runner.id) }},
		{Name: "memory", Run: s.paceCollector},
		{Name: "prune-jobs", Exclusive: true, Run: s.runReclaim, Busy: func(context.Context) bool { return s.reclaiming.Load() }},
	}
}

func (s *Server) servicesController() *serve.Controller {
	hosting := s.Service.Accounts.Hosting
	return &serve.Controller{Store: s.state, ServerOwner: hosting.OwnerID, Host: hosting.Host, Asked: &s.Service.ServicesChanged}
}

func (s *Server) runServices(ctx context.Context) error {
	c := s.servicesController()
	c.Backend = serve.RealBackend{Admitter: s.Service.Admitter, Store: s.state, Fence: s.state.LeaseFence(ctx)}
	return c.Run(ctx)
}

func (s *Server) submissions() jobs.StoredSubmissions {
	return jobs.StoredSubmissions{Admitter: s.Service.Admitter, Store: s.state}
}

func (s *Server) runJobs(ctx context.Context) error {
	infra := jobs.Clusters{Submissions: s.submissions(), Store: s.state}
	hosting := s.Service.Accounts.Hosting
	c := &jobs.Controller{
		Records: s.state, Infra: infra, Results: jobs.NewResults(infra, hosting), Config: hosting.Config,
		ServerOwner: hosting.OwnerID, Signals: &s.Service.JobSignals, Grace: s.Grace,
	}
	return c.Run(ctx)
}

func (s *Server) hasOpenJobs(ctx context.Context) bool {
	busy, err := s.state.HasOpenJobs(ctx, s.Service.Accounts.Hosting.OwnerID)
	return busy || err != nil
}

// runReclaim starts with a pass, as a private server may not live for a whole period.
func (s *Server) runReclaim(ctx context.Context) error {
	for {
		// A failure, such as a full disk, is unlikely to end within seconds, so it waits for the next pass too.
		if err := s.reclaim(ctx); err != nil && ctx.Err() == nil {
			s.Log.Error("freeing the space of expired uploads and logs failed, and is tried again in 10 minutes", "error", err)
		}
		if err := wake.After(ctx, 10*time.Minute); err != nil {
			return err
		}
	}
}

// reclaim drops the submissions of finished jobs, and the logs, requests and uploads that have expired, and frees their space.
func (s *Server) reclaim(ctx context.Context) error {
	s.reclaiming.Store(true)
	defer s.reclaiming.Store(false)
	now := time.Now()
	err := s.submissions().ForgetFinished(ctx)
	if retention := s.settings.Load().Server.JobLogRetention; retention >= 0 {
		err = errors.Join(err, s.state.PruneJobLogs(ctx, now.Add(-retention)))
	}
	if retention := s.settings.Load().Server.RequestRetention; retention >= 0 {
		// A client that has lost its connection must still find its request.
		err = errors.Join(err, s.state.PruneRequests(ctx, now.Add(-max(retention, 10*time.Minute))))
	}
	return errors.Join(err, s.state.Reclaim(ctx, now))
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

func (s *Server) prune(ctx context.Context) error {
	return errors.Join(s.state.PruneTokens(ctx), s.state.PruneEvents(ctx), s.state.PruneKeyHolders(ctx))
}

func (s *Server) clearTried(ctx context.Context) error {
	return s.Service.ClearLeftovers(ctx, func(e event.Event) { s.Log.Warn(e.Text) })
}

// refreshStale keeps a team's records true, so that a cluster which has removed itself stops counting against limits.
func (s *Server) refreshStale(ctx context.Context) error {
	const trusted = 10 * time.Minute
	if s.SingleUser {
		return nil
	}
	records, err := s.state.Clusters(ctx)
	if err != nil {
		return err
	}
	records = slices.DeleteFunc(records, func(c *store.Cluster) bool {
		return c.ManagedBy != "" || c.Request.Autostop == nil && time.Since(c.Updated) < trusted
	})
	_, err = s.Service.Admitter.Refresh(ctx, s.Service.Admitter.SystemCall(auth.Caller{}, ""), records, nil)
	return err
}
