package api

import (
	"context"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/balancer"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/serve"
)

// TrafficRequest picks a service's last Minutes, up to a day. The default is an hour.
type TrafficRequest struct {
	OnService
	Minutes int `json:"minutes,omitempty"`
}

// TrafficPoint is a service's traffic in the span that ends at Time. Latency is the time until a reply's headers, in seconds.
type TrafficPoint struct {
	Time              time.Time `json:"time"`
	RequestsPerSecond float64   `json:"requests_per_second"`
	ErrorsPerSecond   float64   `json:"errors_per_second"`
	P50               float64   `json:"p50"`
	P99               float64   `json:"p99"`
	InFlight          int64     `json:"in_flight"`
	Ready             int       `json:"ready"`
}

// ServiceTraffic returns at most 360 points, oldest first.
func (s *Service) ServiceTraffic(ctx context.Context, _ Call, req TrafficRequest, _ event.Sink) ([]TrafficPoint, error) {
	const mostPoints = 360
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	span := time.Hour
	if req.Minutes > 0 {
		span = time.Duration(min(req.Minutes, int(serve.KeepSamples.Minutes()))) * time.Minute
	}
	samples, err := state.Samples(ctx, req.Name, time.Now().Add(-span))
	var points []TrafficPoint
	for group := range slices.Chunk(samples, 1+max(0, len(samples)-1)/mostPoints) {
		var sum balancer.Traffic
		for _, sample := range group {
			sum.Add(sample.Traffic)
		}
		seconds, last := float64(len(group))*serve.SampleEvery.Seconds(), group[len(group)-1]
		points = append(points, TrafficPoint{
			Time: last.Ended, RequestsPerSecond: float64(sum.Requests) / seconds, ErrorsPerSecond: float64(sum.Errors) / seconds,
			P50: sum.Spread.Quantile(0.5).Seconds(), P99: sum.Spread.Quantile(0.99).Seconds(), InFlight: sum.Peak, Ready: last.Ready,
		})
	}
	return points, err
}
