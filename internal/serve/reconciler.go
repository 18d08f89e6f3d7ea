package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/balancer"
	"github.com/aloft-run/aloft/internal/base/wake"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

const (
	// maxLaunches bounds the replicas of one service that are being provisioned.
	maxLaunches = 32
	// keptFailures is how many failed replicas stay listed.
	keptFailures = 10
	// The pause before a launch doubles with each failure in a row.
	firstPause, longestPause = time.Second, 5 * time.Minute
)

// reconciler makes one service's replicas match its latest version. Each replica has a goroutine that reports to it.
type reconciler struct {
	*Controller
	name     string
	log      *serviceLog
	balancer *balancer.Balancer
	changed  wake.Signal
	work     sync.WaitGroup

	// Only the reconciler's own goroutine uses these.
	saved     store.Progress
	listening bool
	demand    demand
	target    target
	// lastRequest is when the endpoint last had a request open.
	lastRequest time.Time

	mu       sync.Mutex
	service  store.Service
	versions []*Version
	replicas map[int]*replica
	busy     map[int]bool
	zones    zones
	// pauses holds back launches after failures.
	pauses map[launchKind]pause
}

// launchKind tells apart the launches that fail for reasons of their own.
type launchKind struct {
	version int
	spot    bool
}

type pause struct {
	length time.Duration
	until  time.Time
	reason string
}

func newReconciler(c *Controller, service store.Service) *reconciler {
	var lastRequest time.Time
	if service.Progress.Totals.Requests > 0 || service.Progress.Canary.Version > 0 { // an earlier controller may have had one just now
		lastRequest = time.Now()
	}
	return &reconciler{
		Controller: c, name: service.Name, service: service, saved: service.Progress, log: &serviceLog{store: c.Store, service: service.Name},
		demand: demand{since: time.Now()}, target: target{count: service.Progress.Wanted}, lastRequest: lastRequest,
		replicas: map[int]*replica{}, pauses: map[launchKind]pause{}, zones: zones{map[provider.Place]bool{}},
	}
}

// run returns when the service is gone, or ctx has ended.
func (rc *reconciler) run(ctx context.Context) {
	defer rc.work.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		asked, changed := rc.Asked.Next(), rc.changed.Next()
		var wanted <-chan struct{}
		if rc.balancer != nil && rc.target.count == 0 {
			wanted = rc.balancer.Wanted.Next()
		}
		if gone, err := rc.reconcile(ctx); gone || errors.Is(err, store.ErrNotFound) {
			return
		} else if err != nil && ctx.Err() == nil {
			rc.log.printf(ctx, "%v", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-asked:
		case <-changed:
		case <-wanted:
		case <-time.After(pollInterval):
		}
	}
}

func (rc *reconciler) reconcile(ctx context.Context) (gone bool, _ error) {
	// What is known is acted on even if no more can be read, so that traffic keeps away from replicas that fail.
	readErr := rc.read(ctx)
	if errors.Is(readErr, store.ErrNotFound) || readErr != nil && len(rc.versions) == 0 {
		return false, readErr
	}
	if rc.service.Closing {
		return rc.close(ctx)
	}
	trialErr := rc.judge(ctx)
	active, problem := rc.activeVersion()
	endpointErr := rc.openEndpoint(ctx, active)
	count, scaleErr := rc.scale(ctx, active)
	launchErr := rc.adjust(ctx, active, count)

	rc.mu.Lock()
	progress := &rc.service.Progress
	progress.Seen, progress.Active, progress.Wanted = len(rc.versions), active.Number, rc.target.count
	progress.Problem = cmp.Or(problem, rc.pauses[launchKind{active.Number, false}].reason, rc.pauses[launchKind{active.Number, true}].reason)
	if endpointErr != nil {
		progress.Problem = endpointErr.Error()
	}
	rc.mu.Unlock()
	return false, errors.Join(readErr, trialErr, endpointErr, scaleErr, launchErr,
		rc.log.flush(ctx, rc.readyCount(), rc.Backend.Retention().Lines), rc.saveProgress(ctx))
}

// read takes up what has been asked since the last step, and at first the replicas that an earlier controller left.
func (rc *reconciler) read(ctx context.Context) error {
	service, err := rc.Store.Service(ctx, rc.name)
	if err != nil {
		return err
	}
	records, err := rc.Store.Replicas(ctx, rc.name)
	if err != nil {
		return err
	}
	var added []*Version
	if service.Version > len(rc.versions) {
		fresh, err := rc.Store.ServiceVersions(ctx, rc.name, len(rc.versions))
		if err != nil {
			return err
		}
		for _, record := range fresh {
			v, err := ReadVersion(record)
			if err != nil {
				return err
			}
			added = append(added, v)
		}
	}

	rc.mu.Lock()
	defer rc.mu.Unlock()
	first := len(rc.versions) == 0
	rc.service.Closing, rc.service.Purge, rc.versions = service.Closing, service.Purge, append(rc.versions, added...)
	if len(added) > 0 {
		clear(rc.pauses)
	}
	for _, record := range records {
		if first {
			rc.adopt(ctx, record)
		}
		if r := rc.replicas[record.ID]; r != nil && record.RemovalRequested {
			r.record.RemovalRequested = true
			r.retire("it was asked to go")
		}
	}
	return nil
}

// activeVersion is the latest, or if that has failed the last that worked, and then also says why.
func (rc *reconciler) activeVersion() (_ *Version, problem string) {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	latest := rc.versions[len(rc.versions)-1]
	if latest.Failure == "" {
		return latest, ""
	}
	problem = fmt.Sprintf("version %d never became ready: %s", latest.Number, latest.Failure)
	if latest.RolledBack() {
		problem = fmt.Sprintf("version %d was rolled back: %s", latest.Number, latest.Failure)
	}
	stillTrying := !latest.RolledBack() && slices.ContainsFunc(slices.Collect(maps.Values(rc.replicas)), func(r *replica) bool {
		return r.version == latest && !r.record.Status.Ended()
	})
	for _, v := range slices.Backward(rc.versions) {
		if v.Worked() && rc.isProven(v) && !stillTrying {
			return v, fmt.Sprintf("version %d goes on, as %s", v.Number, problem)
		}
	}
	return latest, problem
}

// endpointVersion returns the version whose settings the endpoint uses. While an older replica is left, that is the latest version
// that has worked. Otherwise it is the active version: there is no traffic to protect, and at zero replicas only a
// request can start a new replica. The caller holds the lock.
func (rc *reconciler) endpointVersion(active *Version) *Version {
	isOlder := func(r *replica) bool { return r.version != active && !r.record.Status.Ended() }
	if slices.ContainsFunc(slices.Collect(maps.Values(rc.replicas)), isOlder) {
		for _, v := range slices.Backward(rc.versions[:active.Number]) {
			if v.Worked() {
				return v
			}
		}
	}
	return active
}

// openEndpoint gives the balancer its settings, and has it listen.
func (rc *reconciler) openEndpoint(ctx context.Context, active *Version) error {
	if rc.service.Pool {
		return nil
	}
	rc.mu.Lock()
	settings := rc.endpointVersion(active).balancing()
	settings.Shuffle = rc.service.Progress.Canary.Shared
	rc.service.Progress.TLS = settings.Certificate != nil
	rc.mu.Unlock()
	if rc.balancer == nil {
		rc.balancer = balancer.New(settings, log.New(rc.log, "", 0))
	}
	rc.balancer.Configure(settings)
	if rc.listening {
		return nil
	}
	listener, err := rc.listen(ctx, rc.service.Port)
	if err != nil {
		return fmt.Errorf("opening the endpoint: %w", err)
	}
	rc.mu.Lock()
	rc.listening, rc.service.Port = true, listener.Addr().(*net.TCPAddr).Port
	rc.mu.Unlock()
	rc.saved.Seen = -1 // so that the port is saved
	rc.work.Go(func() {
		if err := rc.balancer.Serve(ctx, listener); err != nil && ctx.Err() == nil {
			rc.log.printf(ctx, "The endpoint has failed: %v", err)
		}
	})
	return nil
}

// scale returns how many replicas there should be.
func (rc *reconciler) scale(ctx context.Context, active *Version) (count int, err error) {
	now, before := time.Now(), rc.target.count
	defer func() {
		if rc.target.count != before {
			rc.log.printf(ctx, "Scaling from %d to %d.", before, rc.target.count)
		}
	}()
	if pool := active.Task.Pool; pool != nil {
		pending, busy, err := rc.Backend.Load(ctx, rc.name)
		if err != nil {
			return rc.target.count, fmt.Errorf("asking about the pool's jobs: %w", err)
		}
		rc.mu.Lock()
		rc.busy = busy
		rc.mu.Unlock()
		if rc.service.Progress.Active != active.Number {
			rc.target = target{count: pool.Workers}
		}
		rc.target.follow(now, poolNeeds(pool, rc.target.count, pending), bounds{pool.Min, pool.Max, pool.UpscaleDelay, pool.DownscaleDelay})
		return rc.target.count, nil
	}

	policy, traffic := active.Task.Service.Replicas, rc.balancer.Take()
	rc.demand.add(now, traffic)
	rc.log.count(traffic)
	if traffic.Requests > 0 || traffic.Peak > 0 {
		rc.lastRequest = now
	}
	var capacities []float64
	rc.mu.Lock()
	for _, r := range rc.replicas {
		if r.record.Status == store.ReplicaReady {
			capacities = append(capacities, capacity(policy, r.record.Offer.Accelerator))
		}
	}
	rc.mu.Unlock()
	need := rc.demand.needs(now, policy, capacities)
	if !rc.demand.complete(now, policy) {
		need = max(need, rc.target.count)
	}
	rc.target.follow(now, need, bounds{policy.Min, policy.Max, policy.UpscaleDelay, policy.DownscaleDelay})
	return rc.target.count + policy.Overprovision, nil
}

func (rc *reconciler) saveProgress(ctx context.Context) error {
	rc.mu.Lock()
	rc.service.Progress.Totals.Add(rc.log.takeTotals())
	progress, port := rc.service.Progress, rc.service.Port
	rc.mu.Unlock()
	if progress == rc.saved {
		return nil
	}
	err := rc.Store.SaveProgress(ctx, rc.name, port, progress)
	if err == nil {
		rc.saved = progress
	}
	return err
}

// forgetFailures drops the records of replicas that are gone, but for the latest few failures that are neither dismissed nor too old.
func (rc *reconciler) forgetFailures(ctx context.Context, keep int) error {
	kept := rc.Backend.Retention().Failures
	isStale := func(r store.Replica) bool { return kept >= 0 && !r.Gone.IsZero() && time.Since(r.Gone) >= kept }
	rc.mu.Lock()
	var forgotten []int
	for _, id := range slices.Backward(slices.Sorted(maps.Keys(rc.replicas))) {
		if r := rc.replicas[id]; r.finished && r.record.Status.Failed() && !r.record.RemovalRequested && !isStale(r.record) && keep > 0 {
			keep--
		} else if r.finished {
			forgotten = append(forgotten, id)
		}
	}
	rc.mu.Unlock()
	for _, id := range forgotten {
		if err := rc.Store.RemoveReplica(ctx, rc.name, id); err != nil {
			return err
		}
		rc.mu.Lock()
		delete(rc.replicas, id)
		rc.mu.Unlock()
	}
	return nil
}

// close removes the replicas, and then the service.
func (rc *reconciler) close(ctx context.Context) (gone bool, _ error) {
	rc.mu.Lock()
	rc.routeTo(nil)
	if rc.balancer != nil {
		rc.balancer.Configure(balancer.Settings{Certificate: rc.versions[len(rc.versions)-1].certificate}) // it holds no more requests
	}
	for _, r := range rc.replicas {
		r.retire("its " + Noun(rc.service.Pool) + " is being removed")
	}
	rc.mu.Unlock()
	if err := rc.forgetFailures(ctx, 0); err != nil || len(rc.replicas) > 0 {
		return false, err
	}
	if err := rc.Backend.ReleaseFiles(ctx, rc.service); err != nil {
		return false, err
	}
	err := rc.Store.RemoveService(ctx, rc.name)
	return err == nil, err
}
