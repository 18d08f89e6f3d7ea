package serve

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/balancer"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/wire"
)

// Mode is how a version takes over from the one before.
type Mode string

// The modes.
const (
	// Rolling gives traffic to the ready replicas of all versions. After the canary, it removes an old one for each new one.
	Rolling Mode = "rolling"
	// BlueGreen moves all traffic at once, when enough new replicas are ready.
	BlueGreen Mode = "blue_green"
)

// Spec is one version of a service or a pool. It holds secrets.
type Spec struct {
	// Task has a Service or a Pool.
	Task *task.Task `json:"task"`
	Mode Mode       `json:"mode"`
	// SkipCanary is set for a version that a user has gone back to.
	SkipCanary bool `json:"skip_trial,omitempty"`
	// GitCommit is only shown.
	GitCommit string `json:"git_commit,omitempty"`
	// Certificate and Key are PEM, for TLS.
	Certificate string `json:"certificate,omitempty"`
	Key         string `json:"key,omitempty"`
	// Token guards an endpoint that other machines can reach, if the task does not guard it itself.
	Token string `json:"token,omitempty"`
	// Caller and Files say as whom replicas are launched, and with what files. Only Backend.Open reads them.
	Caller []byte          `json:"caller"`
	Files  json.RawMessage `json:"files"`
	// ConfigHash differs if the config that replicas are launched with does.
	ConfigHash string `json:"setting"`
}

// Version is a Spec as it is on record.
type Version struct {
	store.ServiceVersion
	Spec
	// replicaHash is the same for two versions whose replicas would be.
	replicaHash [sha256.Size]byte
	certificate *tls.Certificate
}

// ReadVersion decodes a record.
func ReadVersion(record store.ServiceVersion) (*Version, error) {
	v := &Version{ServiceVersion: record}
	if err := json.Unmarshal(record.Spec, &v.Spec); err != nil {
		return nil, fmt.Errorf("version %d is damaged: %w", record.Number, err)
	}
	if v.Certificate != "" {
		pair, err := tls.X509KeyPair([]byte(v.Certificate), []byte(v.Key))
		if err != nil {
			return nil, fmt.Errorf("the certificate of version %d is damaged: %w", record.Number, err)
		}
		v.certificate = &pair
	}
	bare := *v.Task
	bare.Service, bare.Pool = nil, nil
	var probe task.Probe
	if s := v.Task.Service; s != nil { // a wrong probe, put to the replicas that serve, would take them all out at once
		probe = task.Probe{Path: s.Probe.Path, PostData: s.Probe.PostData, Headers: s.Probe.Headers}
	}
	shaping, _ := json.Marshal([]any{bare, v.port(), probe, v.Files, v.ConfigHash}) // plain structs always encode
	v.replicaHash = sha256.Sum256(shaping)
	return v, nil
}

// port is where the task says that a replica listens. It is 0 for a pool.
func (s *Spec) port() int {
	switch service := s.Task.Service; {
	case service == nil:
		return 0
	case service.Port != 0:
		return service.Port
	}
	return s.Task.Resources[0].Ports[0].First
}

func (v *Version) balancing() balancer.Settings {
	s := v.Task.Service
	return balancer.Settings{
		Policy: balancer.Policy(s.LoadBalancing), Token: cmp.Or(string(s.BearerToken), v.Token), Certificate: v.certificate,
		MaxHeld: s.MaxHeld, HoldFor: s.HoldFor,
	}
}

// capacity is the requests a second that a replica with some accelerator is meant to take, or 0 if the task does not say.
func capacity(policy task.ReplicaPolicy, has task.Accelerator) float64 {
	perDevice := policy.TargetQPS
	for name, qps := range policy.TargetQPSByAccelerator {
		if strings.EqualFold(name, has.String()) {
			return qps
		} else if strings.EqualFold(name, has.Name) {
			perDevice = qps * has.Count
		}
	}
	return perDevice
}

// ReplicaTask is what one replica's cluster is launched with. It does not open the service's port, which only the balancer needs.
func (s *Spec) ReplicaTask(spot bool) *task.Task {
	t, port := *s.Task, s.port()
	t.Service, t.Pool, t.Autostop, t.Resources = nil, nil, nil, slices.Clone(t.Resources)
	if s.Task.Pool != nil {
		t.Run = ""
	}
	for i := range t.Resources {
		r := &t.Resources[i]
		if s.Task.Service != nil && r.Spot() {
			r.UseSpot = &spot
		}
		var others []task.PortRange
		for _, open := range r.Ports {
			others = append(others, task.PortRange{First: open.First, Last: min(open.Last, port-1)},
				task.PortRange{First: max(open.First, port+1), Last: open.Last})
		}
		r.Ports = slices.DeleteFunc(others, func(p task.PortRange) bool { return p.First > p.Last })
	}
	return &t
}

// orphanMinutes is how long a replica, or an idle worker, lasts without its controller. It is 0 for no limit.
func (s *Spec) orphanMinutes() int {
	switch a := s.Task.Autostop; {
	case a == nil:
		return int(wire.OrphanedAfter.Minutes())
	case a.Off:
		return 0
	default:
		return max(a.IdleMinutes, 1)
	}
}

// wantsSpot reports whether the task asks for spot replicas, which a service may back with others.
func (s *Spec) wantsSpot() bool { return s.Task.Service != nil && s.Task.Resources[0].Spot() }
