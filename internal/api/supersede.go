package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/store"
)

// The operations that bring machines up or end them, and so must take effect in the order in which they arrived.
const (
	downOperation      = "clusters/down"
	stopOperation      = "clusters/stop"
	launchOperation    = "clusters/launch"
	execOperation      = "clusters/exec"
	startOperation     = "clusters/start"
	launchJobOperation = "jobs/launch"
)

// orderTimeout bounds the wait of one of those for another.
const orderTimeout = time.Hour

// superseding is a request that ends machines. Earlier requests that would bring those machines up must not run after it.
type superseding interface {
	supersede(ctx context.Context, s *Service, state *store.Store, call Call, events event.Sink) error
}

// Supersede cancels the unfinished launches that an authorised request would undo. It is called once, as the request
// arrives. If it were called as the request runs, which may be late or twice, it would cancel later launches too.
func (s *Service) Supersede(ctx context.Context, in Invocation) error {
	request, ok := in.Request.(superseding)
	if !ok {
		return nil
	}
	state, err := s.Store(ctx)
	if err != nil {
		return err
	}
	defer s.Cancellations.Broadcast()
	if err := request.supersede(ctx, s, state, in.Call, in.Events); err != nil {
		return fmt.Errorf("cancelling earlier launches: %w", err)
	}
	return nil
}

func (r DownRequest) supersede(ctx context.Context, _ *Service, state *store.Store, call Call, _ event.Sink) error {
	if !r.Controller && slices.ContainsFunc(r.Clusters, IsController) {
		return nil // the request is about to be refused
	}
	return cancelLaunches(ctx, state, call, r.Clusters)
}

func (r StopRequest) supersede(ctx context.Context, s *Service, state *store.Store, call Call, _ event.Sink) error {
	m, err := s.Admitter.Manager(ctx, call)
	if err != nil {
		return err
	}
	// A stop that is about to be refused must leave the launch alone.
	return cancelLaunches(ctx, state, call, slices.DeleteFunc(slices.Clone(r.Clusters), func(name string) bool {
		c, err := m.Get(ctx, name)
		return err == nil && !m.SupportsStop(c)
	}))
}

func (r *CancelJobsRequest) supersede(ctx context.Context, s *Service, state *store.Store, call Call, events event.Sink) error {
	if r.HasIDs() {
		return nil // a job that has an ID is on record
	}
	return cancelSubmissions(ctx, state, events, func(request store.Request, job LaunchJobRequest) bool {
		picked := (request.UserID == call.Caller.ID || r.AllUsers && call.Owns(request.UserID)) &&
			(r.Pool == "" || r.Pool == job.Pool) && r.matchesName(job.jobName(s.Providers()))
		r.withdrew = r.withdrew || picked
		return picked
	})
}

func (r DownServicesRequest) supersede(ctx context.Context, _ *Service, state *store.Store, call Call, events event.Sink) error {
	if !r.Pool || r.Replica != 0 {
		return nil // a service is on record from the moment that it is accepted
	}
	return cancelSubmissions(ctx, state, events, func(request store.Request, job LaunchJobRequest) bool {
		return job.Pool != "" && slices.Contains(r.Names, job.Pool) && call.Owns(request.UserID)
	})
}

// pendingLaunch is a launch or a start that has not ended. Its cluster may have no record yet.
type pendingLaunch struct {
	cluster string
	owner   Caller
	cancel  func(context.Context) error
}

func pendingLaunches(ctx context.Context, state *store.Store) (all []pendingLaunch, _ error) {
	direct, directErr := state.DirectLaunches(ctx)
	for _, l := range direct {
		cancel := func(ctx context.Context) error { return state.CancelDirectLaunch(ctx, l) }
		all = append(all, pendingLaunch{l.Cluster, Caller{ID: l.OwnerID}, cancel})
	}
	requests, err := state.Requests(ctx, "", false)
	for _, r := range requests {
		if r.Operation != launchOperation && r.Operation != startOperation {
			continue
		}
		cancel := func(ctx context.Context) error { return state.CancelRequest(ctx, r.ID, store.ErrLeaseRecalled.Error()) }
		for _, name := range r.Targets {
			all = append(all, pendingLaunch{name, Caller{ID: r.UserID, Name: r.UserName}, cancel})
		}
	}
	return all, errors.Join(directErr, err)
}

// awaitLaunch waits for the launches of a cluster that is not up yet, so that a job can follow `launch --async` at once.
func (s *Service) awaitLaunch(ctx context.Context, call Call, name string, events event.Sink) error {
	state, err := s.Store(ctx)
	if err != nil {
		return err
	}
	if c, err := state.Cluster(ctx, name); err == nil && c.Status == store.Up {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, orderTimeout, fmt.Errorf("%s is still being launched after %s", name, orderTimeout))
	defer cancel()
	for {
		launches, err := pendingLaunches(ctx, state)
		if !slices.ContainsFunc(launches, func(l pendingLaunch) bool { return l.cluster == name && call.Owns(l.owner.ID) }) {
			return err
		}
		events.Notef("Waiting for the launch of %s to finish.", name)
		events = nil
		if err := wake.After(ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
}

// cancelLaunches cancels the caller's own launches of the clusters, and anyone's launch of a cluster that the caller owns.
func cancelLaunches(ctx context.Context, state *store.Store, call Call, clusters []string) error {
	launches, err := pendingLaunches(ctx, state)
	for _, l := range launches {
		if !slices.Contains(clusters, l.cluster) {
			continue
		}
		if c, missing := state.Cluster(ctx, l.cluster); call.Owns(l.owner.ID) || missing == nil && call.Owns(c.OwnerID) {
			err = errors.Join(err, l.cancel(ctx))
		}
	}
	return err
}

func cancelSubmissions(ctx context.Context, state *store.Store, events event.Sink, picks func(store.Request, LaunchJobRequest) bool) error {
	requests, err := state.Requests(ctx, "", false)
	if err != nil {
		return err
	}
	for _, request := range requests {
		if request.Operation != launchJobOperation {
			continue
		}
		payload, err := state.RequestPayload(ctx, request.ID)
		if err != nil {
			return err
		}
		var queued QueuedRequest
		var job LaunchJobRequest
		// A request that has just ended has its outcome for a payload, and its jobs are on record.
		if json.Unmarshal(payload, &queued) != nil || json.Unmarshal(queued.Request, &job) != nil || !picks(request, job) {
			continue
		}
		if err := state.CancelRequest(ctx, request.ID, "the job was cancelled while it was being submitted"); err != nil {
			return err
		}
		events.Notef("Cancelled the request %.8s, which was still submitting a job.", request.ID)
	}
	return nil
}

// addPending adds a stand-in record for each launch whose cluster has no record.
func addPending(records []*store.Cluster, launches []pendingLaunch, call Call) []*store.Cluster {
	for _, l := range launches {
		if call.Owns(l.owner.ID) && !slices.ContainsFunc(records, func(c *store.Cluster) bool { return c.Name == l.cluster }) {
			records = append(records, &store.Cluster{
				Name: l.cluster, OwnerID: l.owner.ID, OwnerName: l.owner.Name, Status: store.Init,
				StatusReason: "its launch has no machines yet",
			})
		}
	}
	return records
}

// inOrder runs a launch of a cluster after the earlier requests to end that cluster, and so that Supersede can find it.
func (s *Service) inOrder(ctx context.Context, call Call, name string, launch func(context.Context, checkFunc) error) error {
	state, err := s.Store(ctx)
	if err != nil {
		return err
	}
	run := func(ctx context.Context, check checkFunc) error {
		if err := awaitRemovals(ctx, state, call, name); err != nil {
			return err
		}
		return launch(ctx, check)
	}
	if call.RequestID != "" { // a server's request is on record already
		return run(ctx, func(ctx context.Context) error { return state.CheckRequest(ctx, call.RequestID) })
	}
	return state.WithDirectLaunch(ctx, name, call.Caller.ID, func(ctx context.Context, id string) error {
		return run(ctx, func(ctx context.Context) error { return state.CheckDirectLaunch(ctx, id) })
	})
}

// awaitRemovals waits for the unfinished requests to end a cluster, which would otherwise end the one that is about to be launched.
// It need not tell earlier ones from later ones, as a later one has cancelled the launch.
func awaitRemovals(ctx context.Context, state *store.Store, call Call, name string) error {
	late := fmt.Errorf("an earlier request to end %s is unfinished after %s", name, orderTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, orderTimeout, late)
	defer cancel()
	for {
		requests, err := state.Requests(ctx, "", false)
		i := slices.IndexFunc(requests, func(r store.Request) bool {
			return (r.Operation == downOperation || r.Operation == stopOperation) && slices.Contains(r.Targets, name) &&
				!is[*store.CancelledError](state.CheckRequest(ctx, r.ID))
		})
		if i < 0 {
			return err
		}
		// A server takes over from one that has died, but a command cannot.
		if alive, err := state.IsServerAlive(ctx, requests[i].Server); err == nil && !alive && call.RequestID == "" {
			return fmt.Errorf("the request %.8s would end %s when its server next starts; withdraw it with `aloft api cancel %.8s`",
				requests[i].ID, name, requests[i].ID)
		}
		if err := wake.After(ctx, pollRemote); err != nil {
			return err
		}
	}
}

// checkFunc returns an error once a launch has been cancelled.
type checkFunc = func(context.Context) error

// awaitCancelledLaunches returns once the caller's cancelled launches of a cluster have cleaned up.
func awaitCancelledLaunches(ctx context.Context, state *store.Store, call Call, name string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, orderTimeout, fmt.Errorf("its launch is still cleaning up after %s", orderTimeout))
	defer cancel()
	for {
		requests, err := state.Requests(ctx, call.Caller.ID, false)
		if !slices.ContainsFunc(requests, func(r store.Request) bool {
			return r.Operation == launchOperation && slices.Contains(r.Targets, name) && state.CheckRequest(ctx, r.ID) != nil
		}) {
			return err
		}
		if err := wake.After(ctx, pollRemote); err != nil {
			return err
		}
	}
}
