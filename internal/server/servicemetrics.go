package server

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/aloft-run/aloft/internal/balancer"
	"github.com/aloft-run/aloft/internal/store"
)

// serviceCollector reports each service's traffic, as its controller records that every ten seconds.
type serviceCollector struct {
	state *store.Store
	// sees leaves out the workspaces that the caller may not use.
	sees func(workspace string) bool
}

func (serviceCollector) Describe(chan<- *prometheus.Desc) {}

func (c serviceCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	describe := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc("aloft_service_"+name, help, []string{"service"}, nil)
	}
	requests, failures := describe("requests_total", "Requests that reached the balancer."),
		describe("errors_total", "Answers with a status of 500 or more.")
	latency, wanted := describe("first_byte_seconds", "Time until an answer began."),
		describe("wanted_replicas", "The number of replicas that it is scaled to.")
	services, err := c.state.Services(ctx)
	if err != nil {
		out <- prometheus.NewInvalidMetric(requests, err)
	}
	for _, service := range services {
		if service.Pool || !c.sees(service.Workspace) {
			continue
		}
		totals, buckets, answers := service.Progress.Totals, map[float64]uint64{}, uint64(0)
		for i, bound := range balancer.Bounds() {
			answers += uint64(totals.Latency[i])
			buckets[bound.Seconds()] = answers
		}
		answers += uint64(totals.Latency[len(totals.Latency)-1])
		out <- prometheus.MustNewConstMetric(requests, prometheus.CounterValue, float64(totals.Requests), service.Name)
		out <- prometheus.MustNewConstMetric(failures, prometheus.CounterValue, float64(totals.Errors), service.Name)
		out <- prometheus.MustNewConstMetric(wanted, prometheus.GaugeValue, float64(service.Progress.Wanted), service.Name)
		out <- prometheus.MustNewConstHistogram(latency, answers, totals.Waited.Seconds(), buckets, service.Name)
	}
}
