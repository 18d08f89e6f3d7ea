package server

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/aloft-run/aloft/internal/auth"
)

type metrics struct {
	registry        *prometheus.Registry
	calls, requests *prometheus.CounterVec
	latency         *prometheus.HistogramVec
}

func newMetrics(s *Server) *metrics {
	m := &metrics{
		registry: prometheus.NewRegistry(),
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "aloft_http_requests_total", Help: "HTTP requests that were answered."},
			[]string{"route", "code"}),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "aloft_http_first_byte_seconds", Help: "Time until an answer began.", Buckets: prometheus.ExponentialBuckets(0.001, 3, 10),
		}, []string{"route"}),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "aloft_requests_total", Help: "Slow operations that ended on this server.",
		},
			[]string{"operation", "status"}),
	}
	m.registry.MustRegister(m.calls, m.latency, m.requests, stateCollector{s},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "aloft_open_calls", Help: "Calls, streams and tunnels that are open."},
			func() float64 {
				open, _ := s.open.count()
				return float64(open)
			}))
	return m
}

func (m *metrics) measured(route string, next http.Handler) http.Handler {
	labels := prometheus.Labels{"route": route}
	return promhttp.InstrumentHandlerCounter(m.calls.MustCurryWith(labels),
		promhttp.InstrumentHandlerTimeToWriteHeader(m.latency.MustCurryWith(labels), next))
}

func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request, who requester) {
	call, err := s.Service.Accounts.ResolveFor(r.Context(), who.User, auth.Origin{Address: who.address})
	if err != nil {
		refuse(w, err)
		return
	}
	visible := prometheus.NewRegistry()
	visible.MustRegister(serviceCollector{s.state, call.Sees}, nodeCollector{s.state, call.Sees})
	// A node's answer is its user's to forge, and one with a repeated series must not take the others' away.
	warnings := slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn)
	options := promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, ErrorLog: warnings}
	promhttp.HandlerFor(prometheus.Gatherers{s.metrics.registry, visible}, options).ServeHTTP(w, r)
}

// stateCollector reports what the database holds, which is the same on every server. It names no user and no cluster.
type stateCollector struct{ server *Server }

func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (c stateCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	report := func(name, help, label string, values map[string]float64, err error) {
		desc := prometheus.NewDesc(name, help, []string{label}, nil)
		if err != nil {
			out <- prometheus.NewInvalidMetric(desc, err)
		}
		for key, value := range values {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, key)
		}
	}

	requests, err := c.server.state.Requests(ctx, "", false)
	open := map[string]float64{"PENDING": 0, "RUNNING": 0}
	for _, request := range requests {
		open[string(request.Status)]++
	}
	report("aloft_open_requests", "Slow operations that have not ended.", "status", open, err)

	clusters, err := c.server.state.Clusters(ctx)
	states, gpus, cost := map[string]float64{"UP": 0}, map[string]float64{}, map[string]float64{}
	for _, cluster := range clusters {
		states[string(cluster.Status)]++
		cost[cluster.Offer.Provider] += cluster.HourlyCost()
		if name := cluster.Offer.Accelerator.Name; name != "" {
			gpus[name] += cluster.GPUs()
		}
	}
	report("aloft_clusters", "Clusters on record.", "status", states, err)
	report("aloft_gpus", "Accelerators that clusters hold.", "type", gpus, nil)
	report("aloft_hourly_cost_dollars", "What clusters cost now.", "infra", cost, nil)
}
