package task

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/base/yamlfile"
)

// Service is the service section, with its defaults filled in.
type Service struct {
	Probe    Probe         `json:"readiness_probe"`
	Replicas ReplicaPolicy `json:"replica_policy"`
	// Port is 0 if the task leaves it to resources.ports.
	Port int `json:"port,omitempty"`
	// LoadBalancing is least_load, round_robin or instance_aware_least_load.
	LoadBalancing string        `json:"load_balancing_policy"`
	StreamTimeout time.Duration `json:"stream_timeout"`
	// BearerToken, if set, must come with each request.
	BearerToken Secret `json:"bearer_token,omitempty"`
	// Public means that anyone who can reach the endpoint may use it, so it is given no token.
	Public bool `json:"public,omitempty"`
	// While no replica is ready, at most MaxHeld requests wait for one, each for at most HoldFor.
	MaxHeld int           `json:"max_held_requests"`
	HoldFor time.Duration `json:"hold_for"`
	// KeyFile and CertFile are local paths, both set for TLS.
	KeyFile  string `json:"keyfile,omitempty"`
	CertFile string `json:"certfile,omitempty"`
}

// Authenticates reports whether the task checks its clients itself: by a bearer token, or in a server whose probe needs a key.
func (s *Service) Authenticates() bool {
	for name := range s.Probe.Headers {
		if slices.Contains([]string{"authorization", "x-api-key", "api-key"}, strings.ToLower(name)) {
			return true
		}
	}
	return s.BearerToken != ""
}

// Probe is the request that tells whether a replica is ready.
type Probe struct {
	Path         string        `json:"path"`
	InitialDelay time.Duration `json:"initial_delay"`
	Timeout      time.Duration `json:"timeout"`
	Interval     time.Duration `json:"interval"`
	// FailureTimeout is how long probes may fail before the replica is replaced.
	FailureTimeout time.Duration `json:"failure_timeout"`
	// PostData makes the probe a POST.
	PostData json.RawMessage   `json:"post_data,omitempty"`
	Headers  map[string]string `json:"headers,omitempty"`
}

// ReplicaPolicy says how many replicas a service has.
type ReplicaPolicy struct {
	Min int `json:"min_replicas"`
	Max int `json:"max_replicas"`
	// TargetQPS is per replica. TargetQPSByAccelerator, keyed by GPU or GPU:N, replaces it.
	TargetQPS              float64            `json:"target_qps,omitempty"`
	TargetQPSByAccelerator map[string]float64 `json:"target_qps_by_accelerator,omitempty"`
	// TargetInFlight is the requests that one replica should have at once.
	TargetInFlight  float64       `json:"target_in_flight,omitempty"`
	UpscaleDelay    time.Duration `json:"upscale_delay"`
	DownscaleDelay  time.Duration `json:"downscale_delay"`
	Overprovision   int           `json:"num_overprovision,omitempty"`
	BaseOnDemand    int           `json:"base_ondemand_fallback_replicas,omitempty"`
	DynamicOnDemand bool          `json:"dynamic_ondemand_fallback,omitempty"`
	SpotPlacer      string        `json:"spot_placer,omitempty"`
}

// Pool is the pool section, with its defaults filled in. It scales if Min < Max.
type Pool struct {
	Workers        int           `json:"workers"`
	Min            int           `json:"min_workers"`
	Max            int           `json:"max_workers"`
	QueueThreshold int           `json:"queue_length_threshold"`
	UpscaleDelay   time.Duration `json:"upscale_delay"`
	DownscaleDelay time.Duration `json:"downscale_delay"`
}

const instanceAware = "instance_aware_least_load"

func (p *parser) serviceOrPool(root *yamlfile.Node, t *Task) {
	service, pool := root.Get("service"), root.Get("pool")
	switch {
	case service != nil && pool != nil:
		pool.Key.Errorf("a task is a service or a pool, not both; keep one")
	case service.Expect(yamlfile.Map):
		t.Service = readService(service)
	case pool.Expect(yamlfile.Map):
		t.Pool = readPool(pool)
	}
	if p.Inspect {
		for _, fault := range t.ServingFaults() {
			cmp.Or(service, pool).Warnf("%s", fault)
		}
	}
}

// ServingFaults says why the task could not run as its service or pool. None of it stops a plain launch.
func (t *Task) ServingFaults() []string {
	var faults []string
	add := func(fault string, applies bool) {
		if applies {
			faults = append(faults, fault)
		}
	}
	some := func(test func(Resources) bool) bool { return slices.ContainsFunc(t.Resources, test) }
	add("job_recovery is for managed jobs; remove it", t.JobRecovery != nil && (t.Service != nil || t.Pool != nil))
	if t.Pool != nil {
		add("workers open no ports; remove resources.ports", some(func(r Resources) bool { return len(r.Ports) > 0 }))
		add("workers cannot have ordered candidates; use any_of or a set of accelerators", t.Ordered && len(t.Resources) > 1)
		add("workers run only setup, so run is dropped", t.Run != "")
	}
	if s := t.Service; s != nil {
		onDemand := some(func(r Resources) bool { return !r.Spot() })
		add("candidates must be all spot or all on-demand", onDemand && some(Resources.Spot))
		add("on-demand fallback and spot_placer need use_spot: true",
			onDemand && (s.Replicas.BaseOnDemand > 0 || s.Replicas.DynamicOnDemand || s.Replicas.SpotPlacer != ""))
		add("resources.ports must open one port, or service.ports must choose one",
			s.Port == 0 && some(func(r Resources) bool {
				return countPorts(r.Ports) != 1 || !slices.Equal(r.Ports, t.Resources[0].Ports)
			}))
		add("service.ports must be among resources.ports in every candidate", s.Port != 0 && some(func(r Resources) bool {
			return !slices.ContainsFunc(r.Ports, func(open PortRange) bool { return open.First <= s.Port && s.Port <= open.Last })
		}))
	}
	return faults
}

func readService(n *yamlfile.Node) *Service {
	n.Fields("readiness_probe", "replicas", "workers", "replica_policy", "ports", "load_balancing_policy", "load_balancer", "tls", "public")
	balancer := n.Get("load_balancer")
	balancer.Fields("stream_timeout_seconds", "bearer_token", "max_held_requests", "hold_seconds")
	s := &Service{
		Probe:         readProbe(n.Get("readiness_probe")),
		Replicas:      readReplicas(n),
		Port:          n.Get("ports").Int(1, 65535),
		LoadBalancing: cmp.Or(n.Get("load_balancing_policy").OneOf("least_load", "round_robin", instanceAware), "least_load"),
		StreamTimeout: seconds(balancer.Get("stream_timeout_seconds"), 120),
		BearerToken:   Secret(balancer.Get("bearer_token").Word()),
		Public:        n.Get("public").Bool(),
		MaxHeld:       balancer.Get("max_held_requests").IntOr(1000, 0, 10_000),
		HoldFor:       seconds(balancer.Get("hold_seconds"), 300),
	}
	// An unknown variable stays as written, and would be a token that anyone can guess.
	if token := balancer.Get("bearer_token"); token != nil && (s.BearerToken == "" || s.BearerToken[0] == '$') {
		token.Errorf("it is empty, or names a variable that is not among the task's secrets")
	}
	if s.Public && s.BearerToken != "" {
		n.Get("public").Key.Errorf("a service with a bearer_token is not public; keep one")
	}
	if (s.LoadBalancing == instanceAware) != (s.Replicas.TargetQPSByAccelerator != nil) {
		n.Errorf("load_balancing_policy: %s and a map for target_qps_per_replica need each other", instanceAware)
	}
	if tls := n.Get("tls"); tls.Fields("keyfile", "certfile") {
		s.KeyFile, s.CertFile = tls.Require("keyfile").Word(), tls.Require("certfile").Word()
	}
	return s
}

func seconds(n *yamlfile.Node, fallback int) time.Duration {
	if n == nil {
		return time.Duration(fallback) * time.Second
	}
	return n.Duration(time.Second)
}

func readProbe(n *yamlfile.Node) Probe {
	path := n
	if n.Is(yamlfile.Map) {
		n.Fields("path", "initial_delay_seconds", "timeout_seconds", "endpoint_probe_interval_seconds",
			"consecutive_failure_threshold_timeout", "post_data", "headers")
		path = n.Require("path")
	}
	probe := Probe{
		Path:           cmp.Or(path.Word(), "/"),
		InitialDelay:   seconds(n.Get("initial_delay_seconds"), 1200),
		Timeout:        seconds(n.Get("timeout_seconds"), 15),
		Interval:       seconds(n.Get("endpoint_probe_interval_seconds"), 10),
		FailureTimeout: seconds(n.Get("consecutive_failure_threshold_timeout"), 180),
		Headers:        n.Get("headers").TextMap(),
	}
	if !strings.HasPrefix(probe.Path, "/") {
		path.Errorf("%s must start with /", path.Show())
	}
	if body := n.Get("post_data"); !body.Is(yamlfile.Scalar) {
		probe.PostData = body.JSON()
	} else if compact, err := json.Marshal(json.RawMessage(body.Value)); err == nil {
		probe.PostData = compact
	} else {
		body.Errorf("expected a map, or text that is valid JSON")
	}
	return probe
}

func readReplicas(service *yamlfile.Node) ReplicaPolicy {
	count := func(n *yamlfile.Node, fallback int) int { return n.IntOr(fallback, 0, maxNodes) }
	replicas, workers, n := service.Get("replicas"), service.Get("workers"), service.Get("replica_policy")
	fixed := cmp.Or(replicas, workers)
	if fixed != nil && n != nil || replicas != nil && workers != nil {
		fixed.Key.Errorf("replicas, workers and replica_policy each set the size; keep one")
	}
	n.Fields("min_replicas", "max_replicas", "target_qps_per_replica", "target_in_flight_per_replica", "upscale_delay_seconds",
		"downscale_delay_seconds",
		"num_overprovision", "base_ondemand_fallback_replicas", "dynamic_ondemand_fallback", "spot_placer")
	policy := ReplicaPolicy{
		Min:             count(cmp.Or(fixed, n.Require("min_replicas")), 1),
		UpscaleDelay:    seconds(n.Get("upscale_delay_seconds"), 300),
		DownscaleDelay:  seconds(n.Get("downscale_delay_seconds"), 1200),
		Overprovision:   count(n.Get("num_overprovision"), 0),
		BaseOnDemand:    count(n.Get("base_ondemand_fallback_replicas"), 0),
		DynamicOnDemand: n.Get("dynamic_ondemand_fallback").Bool(),
		SpotPlacer:      n.Get("spot_placer").OneOf("dynamic_fallback"),
	}
	most, target := n.Get("max_replicas"), n.Get("target_qps_per_replica")
	policy.Max = most.IntOr(policy.Min, policy.Min, maxNodes)
	if !target.Is(yamlfile.Map) {
		policy.TargetQPS = readPositive(target)
	} else if len(target.Children) > 0 {
		policy.TargetQPSByAccelerator = map[string]float64{}
		for _, entry := range target.Children {
			readAccelerator(entry.Key, entry.Name())
			policy.TargetQPSByAccelerator[entry.Name()] = readPositive(entry)
		}
	}
	policy.TargetInFlight = readPositive(n.Get("target_in_flight_per_replica"))
	switch target = cmp.Or(target, n.Get("target_in_flight_per_replica")); {
	case target != nil && most == nil:
		target.Errorf("scaling to a target needs max_replicas")
	case target == nil && policy.Max != policy.Min:
		most.Errorf("scaling above min_replicas needs target_qps_per_replica or target_in_flight_per_replica")
	}
	return policy
}

func readPool(n *yamlfile.Node) *Pool {
	scaling := []string{"min_workers", "queue_length_threshold", "upscale_delay_seconds", "downscale_delay_seconds"}
	n.Fields(append([]string{"workers", "max_workers"}, scaling...)...)
	workers, most := n.Get("workers"), n.Get("max_workers")
	if workers == nil && most == nil {
		n.Errorf("a pool needs workers or max_workers")
	}
	for _, key := range scaling {
		if option := n.Get(key); option != nil && most == nil {
			option.Key.Errorf("%s is for a pool that scales; add max_workers", key)
		}
	}
	pool := &Pool{
		Min:            cmp.Or(n.Get("min_workers"), workers).IntOr(1, 0, maxNodes),
		QueueThreshold: n.Get("queue_length_threshold").IntOr(1, 1, yamlfile.Unlimited),
		UpscaleDelay:   seconds(n.Get("upscale_delay_seconds"), 300),
		DownscaleDelay: seconds(n.Get("downscale_delay_seconds"), 1200),
	}
	pool.Max = most.IntOr(pool.Min, pool.Min, maxNodes)
	pool.Workers = workers.IntOr(pool.Min, pool.Min, pool.Max)
	return pool
}
