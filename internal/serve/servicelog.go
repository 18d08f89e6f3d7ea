package serve

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/aloft-run/aloft/internal/balancer"
	"github.com/aloft-run/aloft/internal/store"
)

// The logs of a service beside those of its replicas.
const (
	ControllerLog = "controller"
	BalancerLog   = "balancer"
)

const (
	// SampleEvery is the span of each sample of traffic.
	SampleEvery = 10 * time.Second
	// KeepSamples is how long samples are kept.
	KeepSamples = 24 * time.Hour
	// maxBalancerLines bounds the balancer's lines in one span, as anyone who reaches the endpoint can cause them.
	maxBalancerLines = 10
)

// serviceLog writes a service's logs and samples.
type serviceLog struct {
	store   *store.Store
	service string

	mu              sync.Mutex
	lastNote        string
	balancerLines   []store.Line
	span, totals    balancer.Traffic
	flushed, pruned time.Time
}

// printf adds to the controller's log, unless it would repeat the last line.
func (l *serviceLog) printf(ctx context.Context, format string, args ...any) {
	text := strings.TrimSpace(fmt.Sprintf(format, args...))
	l.mu.Lock()
	repeated := text == l.lastNote
	l.lastNote = text
	l.mu.Unlock()
	if !repeated { // there is nowhere to report that this failed
		_ = l.store.AddServiceLine(context.WithoutCancel(ctx), l.service, ControllerLog, store.Line{Time: time.Now(), Text: text})
	}
}

// Write takes a line of the balancer's, and never keeps it waiting.
func (l *serviceLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.balancerLines) < maxBalancerLines {
		l.balancerLines = append(l.balancerLines, store.Line{Time: time.Now(), Text: fmt.Sprintf("%.300s", strings.TrimSpace(string(line)))})
	}
	return len(line), nil
}

func (l *serviceLog) count(traffic balancer.Traffic) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.span.Add(traffic)
}

// takeTotals returns the traffic of the spans that have ended since the last call.
func (l *serviceLog) takeTotals() (totals balancer.Traffic) {
	l.mu.Lock()
	defer l.mu.Unlock()
	totals, l.totals = l.totals, balancer.Traffic{}
	totals.Spread = balancer.Spread{} // percentiles are only for spans
	return totals
}

// flush ends the span, if that is due.
func (l *serviceLog) flush(ctx context.Context, ready int, keepLines time.Duration) error {
	now := time.Now()
	l.mu.Lock()
	if now.Truncate(SampleEvery).Equal(l.flushed) {
		l.mu.Unlock()
		return nil
	}
	span, lines, prune := l.span, l.balancerLines, now.Sub(l.pruned) > time.Hour
	l.span, l.balancerLines, l.flushed = balancer.Traffic{}, nil, now.Truncate(SampleEvery)
	l.totals.Add(span)
	if prune {
		l.pruned = now
	}
	l.mu.Unlock()

	if span.Requests > 0 {
		lines = append(lines, store.Line{Time: now, Text: fmt.Sprintf(
			"%d requests, %d errors, at most %d at once; half answered within %s and 99%% within %s",
			span.Requests, span.Errors, span.Peak,
			span.Spread.Quantile(0.5).Round(100*time.Microsecond), span.Spread.Quantile(0.99).Round(100*time.Microsecond))})
	}
	errs := []error{l.store.AddSample(ctx, l.service, store.Sample{Ended: now.Truncate(SampleEvery), Ready: ready, Traffic: span})}
	for _, line := range lines {
		errs = append(errs, l.store.AddServiceLine(ctx, l.service, BalancerLog, line))
	}
	if prune {
		oldest := time.Unix(0, 0)
		if keepLines >= 0 {
			oldest = now.Add(-keepLines)
		}
		errs = append(errs, l.store.PruneServiceHistory(ctx, l.service, oldest, now.Add(-KeepSamples)))
	}
	return errors.Join(errs...)
}
