package jobs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/scheduler"
	"github.com/aloft-run/aloft/internal/store"
)

// snapshot is the queue as the scheduler sees it, with what each of the scheduler's indexes stands for.
type snapshot struct {
	scheduler.State
	queue  *queue
	rules  config.Server
	shares *shares

	tickets   []*ticket
	holdings  []*holding
	resources []resource
	ways      map[*scheduler.Option]*Way
	// passesOver names a machine that would suit an option, but for a faulty GPU.
	passesOver map[*scheduler.Option]string
	// oneOfMany has the options of the tasks that also wait in providers' queues.
	oneOfMany map[*scheduler.Option]bool

	// firstMachine has the index of the first machine of each site, and listed what each held cluster is seen to use.
	firstMachine map[string]int
	machineIndex map[[2]string]int
	listed       map[string][]scheduler.Slot
	options      map[*Way][]*scheduler.Option
	alike        map[string]*scheduler.Option
	limits       map[string][]int
	limitIndex   map[string]int
	limitsOfUser map[string][]int
}

// resource is a machine of a site, a user's limits, or a sweep's --max-parallel.
type resource struct {
	site    string
	machine *provider.Machine
	limits  config.Limits
	// parallel is 0 for a user's limits.
	parallel int
}

// snapshot needs the queue's lock for as long as it is used.
func (q *queue) snapshot(rules config.Server, shares *shares, now time.Time) *snapshot {
	q.tickets = slices.DeleteFunc(q.tickets, func(t *ticket) bool { return t.hasLeft })
	slices.SortFunc(q.tickets, func(a, b *ticket) int { return cmp.Or(a.run.job.ID-b.run.job.ID, a.run.index-b.run.index) })
	maps.DeleteFunc(q.avoided, func(_ string, until time.Time) bool { return now.After(until) })
	s := &snapshot{
		queue: q, rules: rules, shares: shares, tickets: q.tickets, ways: map[*scheduler.Option]*Way{},
		passesOver: map[*scheduler.Option]string{}, oneOfMany: map[*scheduler.Option]bool{},
		firstMachine: map[string]int{}, machineIndex: map[[2]string]int{}, listed: map[string][]scheduler.Slot{},
		options: map[*Way][]*scheduler.Option{}, alike: map[string]*scheduler.Option{},
		limits: map[string][]int{}, limitIndex: map[string]int{}, limitsOfUser: map[string][]int{},
	}
	s.Now, s.Users, s.Workspaces = now, map[string]scheduler.Account{}, map[string]scheduler.Account{}
	if len(s.tickets) == 0 {
		return s
	}
	for name, w := range rules.Workspaces {
		s.Workspaces[name] = scheduler.Account{Weight: w.Weight, Guaranteed: w.GuaranteedGPUs, GPUHours: shares.byWorkspace[name]}
	}
	isHolding := map[int]bool{}
	for key, h := range q.holdings {
		s.holdings, isHolding[key.job] = append(s.holdings, h), true
		if h.cluster != "" {
			s.listed[h.cluster] = nil
		}
	}
	slices.SortFunc(s.holdings, func(a, b *holding) int { return cmp.Or(b.run.job.ID-a.run.job.ID, a.run.index-b.run.index) })

	s.Waiting = make([]scheduler.Job, len(s.tickets))
	for i, t := range s.tickets {
		job := t.run.job
		limits := s.limitsOf(job)
		if job.MaxParallel > 0 && isHolding[job.ID] { // the rest of its group already counts as the job
			limits = limits[:len(limits)-1]
		}
		s.Waiting[i] = scheduler.Job{
			User: job.OwnerID, Workspace: job.Workspace, Priority: job.Priority, Recovering: t.recovering, Reserved: t.reserved,
			Duration: t.lasts, Limits: limits, Options: s.optionsOf(t),
		}
	}
	for i, h := range s.holdings {
		s.addHolding(h, i == 0 || h.run.job.ID != s.holdings[i-1].run.job.ID)
	}
	return s
}

func (s *snapshot) add(r resource, capacity scheduler.Amount) int {
	s.resources, s.Resources = append(s.resources, r), append(s.Resources, capacity)
	return len(s.resources) - 1
}

// userLimits is the limits that a job runs under now.
func (s *snapshot) userLimits(job *store.ManagedJob) config.Limits {
	if job.Limits != nil {
		return config.Limits(*job.Limits)
	}
	return s.rules.LimitsFor(job.OwnerName)
}

// limitsOf returns the resources of a job's limits, with that of its sweep last.
func (s *snapshot) limitsOf(job *store.ManagedJob) []int {
	indexes, known := s.limits[job.Submission]
	if known {
		return indexes
	}
	s.Users[job.OwnerID] = scheduler.Account{Weight: s.rules.Queue.WeightOf(job.OwnerName), GPUHours: s.shares.byUser[job.OwnerID]}
	if limits := s.userLimits(job); limits != (config.Limits{}) && job.Pool == "" { // a pool's workers count, and not its jobs
		capacity := scheduler.Unlimited()
		for kind, limit := range limitsByKind(limits) {
			if limit.value != nil {
				capacity[kind] = *limit.value
			}
		}
		key := fmt.Sprint(job.OwnerID, capacity)
		if _, known := s.limitIndex[key]; !known {
			s.limitIndex[key] = s.add(resource{limits: limits}, capacity.Minus(s.shares.unqueued[job.OwnerID]))
			s.limitsOfUser[job.OwnerID] = append(s.limitsOfUser[job.OwnerID], s.limitIndex[key])
		}
		indexes = append(indexes, s.limitIndex[key])
	}
	if job.MaxParallel > 0 {
		capacity := scheduler.Unlimited()
		capacity[scheduler.Jobs] = float64(job.MaxParallel)
		s.limitIndex[job.Submission] = s.add(resource{parallel: job.MaxParallel}, capacity)
		indexes = append(indexes, s.limitIndex[job.Submission])
	}
	s.limits[job.Submission] = indexes
	return indexes
}

type namedLimit struct {
	key   string
	value *float64
}

func limitsByKind(l config.Limits) map[scheduler.Kind]namedLimit {
	return map[scheduler.Kind]namedLimit{
		scheduler.GPUs: {"gpus", l.GPUs}, scheduler.Clusters: {"clusters", l.Clusters}, scheduler.HourlyCost: {"hourly_cost", l.HourlyCost},
	}
}

// optionsOf returns an option for each of a ticket's ways, or none until all their sites have been looked at.
func (s *snapshot) optionsOf(t *ticket) []*scheduler.Option {
	queued := s.queue.holdings[t.run.queuedKey()]
	options, known := s.options[&t.ways[0]]
	if known && queued == nil {
		return options
	}
	options = nil
	isComplete := true
	for i := range t.ways {
		way := &t.ways[i]
		var l *listing
		var avoided []string
		if way.Site != nil {
			avoided = s.queue.badNodes.AvoidedBy(t.run.job.OwnerID, way.Site.Key)
			l = s.queue.listingOf(way.Site, s.Now)
			isComplete = isComplete && l.isListed
		}
		key := fmt.Sprint(way.Key, way.Site != nil, totalOf(way), way.Parts[0].Accelerator, avoided)
		if queued != nil {
			key += fmt.Sprint(queued.total, queued.accelerator)
		}
		if s.alike[key] == nil || len(way.Parts) > 1 {
			s.alike[key] = s.newOption(way, l, avoided)
			s.ways[s.alike[key]] = way
			s.discount(s.alike[key], queued)
		}
		options = append(options, s.alike[key])
	}
	if !isComplete {
		options = nil
	}
	if queued == nil {
		s.options[&t.ways[0]] = options
	}
	return options
}

// discount takes from an option what its task counts for already, by its places in providers' queues.
func (s *snapshot) discount(option *scheduler.Option, queued *holding) {
	if queued == nil {
		return
	}
	s.oneOfMany[option] = true
	for kind, counted := range queued.total {
		option.Total[kind] = max(0, option.Total[kind]-counted)
	}
	if gpus, isSame := option.Accelerators[queued.accelerator]; isSame {
		option.Accelerators[queued.accelerator] = max(0, gpus-queued.total[scheduler.GPUs])
	}
}

func totalOf(way *Way) scheduler.Amount {
	total := scheduler.Amount{scheduler.Jobs: 1}
	for i := range way.Parts {
		total = total.Plus(way.Parts[i].total())
	}
	return total
}

func (s *snapshot) newOption(way *Way, l *listing, faulty []string) *scheduler.Option {
	option := &scheduler.Option{Total: totalOf(way), SoldOut: s.queue.throttle.isSoldOut(way, s.Now), Accelerators: map[string]float64{}}
	if l != nil && l.isDenied() {
		l = nil
	}
	option.SoldOut = option.SoldOut || l != nil && l.err != nil // its jobs keep their places until it answers
	for _, part := range way.Parts {
		if part.gpus() > 0 {
			option.Accelerators[part.Accelerator.Name] += part.gpus()
		}
		if l == nil || part.Takes == nil {
			continue
		}
		first := s.machinesOf(way.Site.Key, l)
		nodes := scheduler.Part{Nodes: part.Nodes, Spread: part.Spread}
		for i, machine := range l.machines {
			switch takes, suits := part.Takes(machine); {
			case !suits || !s.queue.avoided[machine.Name].IsZero():
			case part.gpus() > 0 && slices.Contains(faulty, machine.Name):
				s.passesOver[option] = machine.Name
			default:
				nodes.Slots = append(nodes.Slots, scheduler.Slot{Resource: first + i, Takes: takes})
			}
		}
		option.Parts = append(option.Parts, nodes)
	}
	return option
}

// machinesOf adds the machines of a site, unless they are there, and returns the index of the first.
// What clusters outside the queue use is not there for managed jobs.
func (s *snapshot) machinesOf(site string, l *listing) int {
	if first, known := s.firstMachine[site]; known {
		return first
	}
	s.firstMachine[site] = len(s.resources)
	for i := range l.machines {
		machine, capacity := &l.machines[i], amountOf(l.machines[i].Size)
		for cluster, used := range machine.Used {
			if slots, isHeld := s.listed[cluster]; isHeld {
				s.listed[cluster] = append(slots, scheduler.Slot{Resource: len(s.resources), Takes: amountOf(used)})
			} else {
				capacity = capacity.Minus(amountOf(used))
			}
		}
		s.machineIndex[[2]string{site, machine.Name}] = s.add(resource{site: site, machine: machine}, capacity)
	}
	return s.firstMachine[site]
}

// addHolding counts a cluster where it is seen to be, or where it was sent for as long as it is not seen whole.
func (s *snapshot) addHolding(h *holding, isFirstOfJob bool) {
	var slots []scheduler.Slot
	var planned, seen scheduler.Amount
	for _, node := range h.nodes {
		if index, listed := s.machineIndex[[2]string{node.site, node.machine}]; listed {
			slots, planned = append(slots, scheduler.Slot{Resource: index, Takes: node.takes}), planned.Plus(node.takes)
		}
	}
	for _, slot := range s.listed[h.cluster] {
		seen = seen.Plus(slot.Takes)
	}
	planned[scheduler.CPUs], planned[scheduler.MemoryGB] = 0.99*planned[scheduler.CPUs], 0 // a provider rounds them
	if len(s.listed[h.cluster]) > 0 && seen.Covers(planned) {
		slots = slices.Clone(s.listed[h.cluster])
	}

	job := h.run.job
	for _, limit := range s.limitsOfUser[job.OwnerID] {
		slots = append(slots, scheduler.Slot{Resource: limit, Takes: h.total})
	}
	if limit, waits := s.limitIndex[job.Submission]; waits && isFirstOfJob {
		slots = append(slots, scheduler.Slot{Resource: limit, Takes: scheduler.Amount{scheduler.Jobs: 1}})
	}
	held := scheduler.Holding{
		User: job.OwnerID, Workspace: job.Workspace, Priority: job.Priority, Began: h.began, End: h.end, Slots: slots,
		Preemptible: h.preemptible, Leaving: h.leaving,
	}
	if gpus := h.total[scheduler.GPUs]; gpus > 0 {
		held.Accelerators = map[string]float64{h.accelerator: gpus}
	}
	s.Running = append(s.Running, held)
}
