package serve

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

func versionOf(t *testing.T, number int, service task.Service) *Version {
	t.Helper()
	service.Port = 8080
	spec, err := json.Marshal(Spec{Task: &task.Task{Service: &service}})
	if err != nil {
		t.Fatal(err)
	}
	v, err := ReadVersion(store.ServiceVersion{Number: number, Spec: spec})
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestANewProbeIsTriedOnNewReplicas(t *testing.T) {
	old := versionOf(t, 1, task.Service{Probe: task.Probe{Path: "/health"}})
	if versionOf(t, 2, task.Service{Probe: task.Probe{Path: "/helth"}}).replicaHash == old.replicaHash {
		t.Error("the replicas that serve would be put to a probe that has never passed")
	}
	if versionOf(t, 2, task.Service{Probe: task.Probe{Path: "/health", Interval: time.Minute}, MaxHeld: 1}).replicaHash != old.replicaHash {
		t.Error("replicas would be replaced for settings that they do not depend on")
	}
}

func TestANewTokenWaitsOnlyForOlderReplicas(t *testing.T) {
	old, latest := versionOf(t, 1, task.Service{BearerToken: "old"}), versionOf(t, 2, task.Service{BearerToken: "new"})
	old.EverReady = true
	serving := &replica{version: old, record: store.Replica{Status: store.ReplicaReady}}
	rc := &reconciler{versions: []*Version{old, latest}, replicas: map[int]*replica{1: serving}}
	if got := rc.endpointVersion(latest).balancing().Token; got != "old" {
		t.Errorf("while the old version serves, the token is %q", got)
	}
	serving.record.Status = store.ReplicaShuttingDown
	if got := rc.endpointVersion(latest).balancing().Token; got != "new" {
		t.Errorf("at zero replicas, the token is %q", got)
	}
}
