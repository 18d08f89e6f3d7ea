package api

import (
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/store"
)

// A replica's record and its controller's are saved one after the other, and a status may be asked for in between.
func TestAServiceHasAnUptimeExactlyWhileItIsReady(t *testing.T) {
	s := newTeam(t, "")
	m := must(s.Admitter.Manager(t.Context(), s.call("")))
	must(0, s.state.AddService(t.Context(), store.Service{Name: "web"}))
	describe := func(status store.ReplicaStatus, noted time.Time) ServiceState {
		must(0, s.state.SaveReplica(t.Context(), store.Replica{Service: "web", ID: 1, Status: status}))
		return must(describeService(t.Context(), m, store.Service{Name: "web", Progress: store.Progress{Seen: 1, ReadySince: noted}}))
	}
	earlier := time.Now().Add(-time.Hour)
	if got := describe(store.ReplicaReady, time.Time{}); got.Status != "READY" || !got.ReadySince.After(earlier) {
		t.Errorf("a service that has just become %s is so since %v", got.Status, got.ReadySince)
	}
	if got := describe(store.ReplicaReady, earlier); !got.ReadySince.Equal(earlier) {
		t.Errorf("it is ready since %v, want %v", got.ReadySince, earlier)
	}
	if got := describe(store.ReplicaNotReady, earlier); !got.ReadySince.IsZero() {
		t.Errorf("a service that is %s is ready since %v", got.Status, got.ReadySince)
	}
}
