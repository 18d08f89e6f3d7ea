package store

import (
	"testing"
	"time"
)

func testFailures(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	check(t, s.AddFailure(ctx, &Cluster{Name: "dev", ID: "1", OwnerID: "ann"}, "no such image"))
	for owner, want := range map[string]int{"": 1, "ann": 1, "bob": 0} {
		if got := must(s.Failures(ctx, owner, time.Now().Add(-time.Hour), 10)); len(got) != want {
			t.Errorf("the failures of %q are %+v", owner, got)
		}
	}
	if old := must(s.Failures(ctx, "", time.Now().Add(time.Hour), 10)); len(old) > 0 {
		t.Errorf("a failure is listed for ever: %+v", old)
	}
	if events := must(s.Events(ctx, "dev")); len(events) > 0 {
		t.Errorf("a failure passes for an event: %+v", events)
	}
}
