package store

import (
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/wire"
)

func testReadings(t *testing.T, d database) {
	s, ctx := d.connect(), t.Context()
	c := &Cluster{Name: "a", ID: "1", Status: Up, Nodes: []provider.Node{{Index: 0, Instance: "x"}, {Index: 1, Instance: "y"}}}
	save := func(idleOfEach ...float64) {
		var nodes []wire.NodeMetrics
		for _, idle := range idleOfEach {
			nodes = append(nodes, wire.NodeMetrics{GPUTime: wire.GPUTime{MeasuredSeconds: 2 * idle, IdleSeconds: idle}})
		}
		check(t, s.SaveReading(ctx, c, Activity{Taken: time.Now(), Work: Work{GPUUse: wire.Missing()}}, nodes))
	}
	check(t, s.AddCluster(ctx, c, Keys{}))
	save(10, 20.5)
	save(15, 0) // the worker did not answer
	c.Nodes[1].Instance = "z"
	save(15, 1) // it has been replaced
	if activity, has := must(s.Activities(ctx))["1"]; !has || activity.GPUUse.Known() || len(must(s.NodeReadings(ctx))["1"]) != 2 {
		t.Errorf("the latest reading is %+v", activity)
	}
	check(t, s.RemoveCluster(ctx, c))
	save(99, 99) // a late answer
	if got := must(s.GPUTimes(ctx))["1"]; got != (wire.GPUTime{MeasuredSeconds: 73, IdleSeconds: 36.5}) || len(must(s.Activities(ctx))) > 0 {
		t.Errorf("the cluster that is gone has %+v", got)
	}
}
