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

// keeper keeps one service. Each replica has a goroutine that reports to it.
type keeper struct {
	*Controller
	name     string
	diary    *diary
	balancer *balancer.Balancer
	changed  wake.Signal
	work     sync.WaitGroup

	// Only the keeper's own goroutine uses these.
	saved     store.Progress
	listening bool
	demand    demand
	target    target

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

func newKeeper(c *Controller, service store.Service) *keeper {
	return &keeper{
		Controller: c, name: service.Name, service: service, saved: service.Progress, diary: &diary{store: c.Store, service: service.Name},
		demand: demand{since: time.Now()}, target: target{count: service.Progress.Wanted},
		replicas: map[int]*replica{}, pauses: map[launchKind]pause{}, zones: zones{map[provider.Place]bool{}},
	}
}

// run returns when the service is gone, or ctx has ended.
func (k *keeper) run(ctx context.Context) {
	defer k.work.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		asked, changed := k.Asked.Next(), k.changed.Next()
		var wanted <-chan struct{}
		if k.balancer != nil && k.target.count == 0 {
			wanted = k.balancer.Wanted.Next()
		}
		if gone, err := k.step(ctx); gone || errors.Is(err, store.ErrNotFound) {
			return
		} else if err != nil && ctx.Err() == nil {
			k.diary.note(ctx, "%v", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-asked:
		case <-changed:
		case <-wanted:
		case <-time.After(lookEvery):
		}
	}
}

func (k *keeper) step(ctx context.Context) (gone bool, _ error) {
	// What is known is acted on even if no more can be read, so that traffic keeps away from replicas that fail.
	readErr := k.read(ctx)
	if errors.Is(readErr, store.ErrNotFound) || readErr != nil && len(k.versions) == 0 {
		return false, readErr
	}
	if k.service.Closing {
		return k.close(ctx)
	}
	active, problem := k.activeVersion()
	endpointErr := k.openEndpoint(ctx, active)
	count, scaleErr := k.scale(ctx, active)
	launchErr := k.adjust(ctx, active, count)

	k.mu.Lock()
	progress := &k.service.Progress
	progress.Seen, progress.Active, progress.Wanted = len(k.versions), active.Number, k.target.count
	progress.Problem = cmp.Or(problem, k.pauses[launchKind{active.Number, false}].reason, k.pauses[launchKind{active.Number, true}].reason)
	if endpointErr != nil {
		progress.Problem = endpointErr.Error()
	}
	k.mu.Unlock()
	return false, errors.Join(readErr, endpointErr, scaleErr, launchErr, k.diary.flush(ctx, k.ready(), k.World.Retention().Lines),
		k.saveProgress(ctx))
}

// read takes up what has been asked since the last step, and at first the replicas that an earlier controller left.
func (k *keeper) read(ctx context.Context) error {
	service, err := k.Store.Service(ctx, k.name)
	if err != nil {
		return err
	}
	records, err := k.Store.Replicas(ctx, k.name)
	if err != nil {
		return err
	}
	var added []*Version
	if service.Version > len(k.versions) {
		fresh, err := k.Store.ServiceVersions(ctx, k.name, len(k.versions))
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

	k.mu.Lock()
	defer k.mu.Unlock()
	first := len(k.versions) == 0
	k.service.Closing, k.service.Purge, k.versions = service.Closing, service.Purge, append(k.versions, added...)
	if len(added) > 0 {
		clear(k.pauses)
	}
	for _, record := range records {
		if first {
			k.adopt(ctx, record)
		}
		if r := k.replicas[record.ID]; r != nil && record.RemovalRequested {
			r.record.RemovalRequested = true
			r.retire("it was asked to go")
		}
	}
	return nil
}

// activeVersion is the latest, or if that has failed the last that worked, and then also says why.
func (k *keeper) activeVersion() (_ *Version, problem string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	latest := k.versions[len(k.versions)-1]
	if latest.Failure == "" || latest.EverReady {
		return latest, ""
	}
	problem = fmt.Sprintf("version %d never became ready: %s", latest.Number, latest.Failure)
	hope := slices.ContainsFunc(slices.Collect(maps.Values(k.replicas)), func(r *replica) bool {
		return r.version == latest && !r.record.Status.Ended()
	})
	for _, v := range slices.Backward(k.versions) {
		if v.EverReady && !hope {
			return v, fmt.Sprintf("version %d goes on, as %s", v.Number, problem)
		}
	}
	return latest, problem
}

// proven is the version whose settings the endpoint has: the latest that has worked, while an older replica is
// left. Without one there is no traffic to protect, and at zero replicas only a request can start a new one. It needs the lock.
func (k *keeper) proven(active *Version) *Version {
	isOlder := func(r *replica) bool { return r.version != active && !r.record.Status.Ended() }
	if slices.ContainsFunc(slices.Collect(maps.Values(k.replicas)), isOlder) {
		for _, v := range slices.Backward(k.versions[:active.Number]) {
			if v.EverReady {
				return v
			}
		}
	}
	return active
}

// openEndpoint gives the balancer its settings, and has it listen.
func (k *keeper) openEndpoint(ctx context.Context, active *Version) error {
	if k.service.Pool {
		return nil
	}
	k.mu.Lock()
	proven := k.proven(active)
	k.service.Progress.TLS = proven.certificate != nil
	k.mu.Unlock()
	if k.balancer == nil {
		k.balancer = balancer.New(proven.balancing(), log.New(k.diary, "", 0))
	}
	k.balancer.Configure(proven.balancing())
	if k.listening {
		return nil
	}
	listener, err := k.listen(ctx, k.service.Port)
	if err != nil {
		return fmt.Errorf("opening the endpoint: %w", err)
	}
	k.mu.Lock()
	k.listening, k.service.Port = true, listener.Addr().(*net.TCPAddr).Port
	k.mu.Unlock()
	k.saved.Seen = -1 // so that the port is saved
	k.work.Go(func() {
		if err := k.balancer.Serve(ctx, listener); err != nil && ctx.Err() == nil {
			k.diary.note(ctx, "The endpoint has failed: %v", err)
		}
	})
	return nil
}

// scale returns how many replicas there should be.
func (k *keeper) scale(ctx context.Context, active *Version) (count int, err error) {
	now, before := time.Now(), k.target.count
	defer func() {
		if k.target.count != before {
			k.diary.note(ctx, "Scaling from %d to %d.", before, k.target.count)
		}
	}()
	if pool := active.Task.Pool; pool != nil {
		pending, busy, err := k.World.Load(ctx, k.name)
		if err != nil {
			return k.target.count, fmt.Errorf("asking about the pool's jobs: %w", err)
		}
		k.mu.Lock()
		k.busy = busy
		k.mu.Unlock()
		if k.service.Progress.Active != active.Number {
			k.target = target{count: pool.Workers}
		}
		k.target.follow(now, poolNeeds(pool, k.target.count, pending), bounds{pool.Min, pool.Max, pool.UpscaleDelay, pool.DownscaleDelay})
		return k.target.count, nil
	}

	policy, traffic := active.Task.Service.Replicas, k.balancer.Take()
	k.demand.add(now, traffic)
	k.diary.count(traffic)
	var capacities []float64
	k.mu.Lock()
	for _, r := range k.replicas {
		if r.record.Status == store.ReplicaReady {
			capacities = append(capacities, capacity(policy, r.record.Offer.Accelerator))
		}
	}
	k.mu.Unlock()
	need := k.demand.needs(now, policy, capacities)
	if !k.demand.complete(now, policy) {
		need = max(need, k.target.count)
	}
	k.target.follow(now, need, bounds{policy.Min, policy.Max, policy.UpscaleDelay, policy.DownscaleDelay})
	return k.target.count + policy.Overprovision, nil
}

func (k *keeper) saveProgress(ctx context.Context) error {
	k.mu.Lock()
	k.service.Progress.Totals.Add(k.diary.takeTotals())
	progress, port := k.service.Progress, k.service.Port
	k.mu.Unlock()
	if progress == k.saved {
		return nil
	}
	err := k.Store.SaveProgress(ctx, k.name, port, progress)
	if err == nil {
		k.saved = progress
	}
	return err
}

// forgetFailures drops the records of replicas that are gone, but for the latest few failures that are neither dismissed nor too old.
func (k *keeper) forgetFailures(ctx context.Context, keep int) error {
	kept := k.World.Retention().Failures
	isStale := func(r store.Replica) bool { return kept >= 0 && !r.Gone.IsZero() && time.Since(r.Gone) >= kept }
	k.mu.Lock()
	var forgotten []int
	for _, id := range slices.Backward(slices.Sorted(maps.Keys(k.replicas))) {
		if r := k.replicas[id]; r.finished && r.record.Status.Failed() && !r.record.RemovalRequested && !isStale(r.record) && keep > 0 {
			keep--
		} else if r.finished {
			forgotten = append(forgotten, id)
		}
	}
	k.mu.Unlock()
	for _, id := range forgotten {
		if err := k.Store.RemoveReplica(ctx, k.name, id); err != nil {
			return err
		}
		k.mu.Lock()
		delete(k.replicas, id)
		k.mu.Unlock()
	}
	return nil
}

// close removes the replicas, and then the service.
func (k *keeper) close(ctx context.Context) (gone bool, _ error) {
	k.mu.Lock()
	k.route(nil)
	if k.balancer != nil {
		k.balancer.Configure(balancer.Settings{Certificate: k.versions[len(k.versions)-1].certificate}) // it holds no more requests
	}
	for _, r := range k.replicas {
		r.retire("its " + Noun(k.service.Pool) + " is being removed")
	}
	k.mu.Unlock()
	if err := k.forgetFailures(ctx, 0); err != nil || len(k.replicas) > 0 {
		return false, err
	}
	if err := k.World.ReleaseFiles(ctx, k.service); err != nil {
		return false, err
	}
	err := k.Store.RemoveService(ctx, k.name)
	return err == nil, err
}
