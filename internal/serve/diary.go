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
	// maxComplaints bounds the balancer's lines in one span, as anyone who reaches the endpoint can cause them.
	maxComplaints = 10
)

// diary writes a service's logs and samples.
type diary struct {
	store   *store.Store
	service string

	mu              sync.Mutex
	lastNote        string
	complaints      []store.Line
	span, totals    balancer.Traffic
	flushed, pruned time.Time
}

// note adds to the controller's log, unless it would repeat the last line.
func (d *diary) note(ctx context.Context, format string, args ...any) {
	text := strings.TrimSpace(fmt.Sprintf(format, args...))
	d.mu.Lock()
	repeated := text == d.lastNote
	d.lastNote = text
	d.mu.Unlock()
	if !repeated { // there is nowhere to report that this failed
		_ = d.store.AddServiceLine(context.WithoutCancel(ctx), d.service, ControllerLog, store.Line{Time: time.Now(), Text: text})
	}
}

// Write takes a line of the balancer's, and never keeps it waiting.
func (d *diary) Write(line []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.complaints) < maxComplaints {
		d.complaints = append(d.complaints, store.Line{Time: time.Now(), Text: fmt.Sprintf("%.300s", strings.TrimSpace(string(line)))})
	}
	return len(line), nil
}

func (d *diary) count(traffic balancer.Traffic) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.span.Add(traffic)
}

// takeTotals returns the traffic of the spans that have ended since the last call.
func (d *diary) takeTotals() (totals balancer.Traffic) {
	d.mu.Lock()
	defer d.mu.Unlock()
	totals, d.totals = d.totals, balancer.Traffic{}
	return totals
}

// flush ends the span, if that is due.
func (d *diary) flush(ctx context.Context, ready int, keepLines time.Duration) error {
	now := time.Now()
	d.mu.Lock()
	if now.Truncate(SampleEvery).Equal(d.flushed) {
		d.mu.Unlock()
		return nil
	}
	span, lines, prune := d.span, d.complaints, now.Sub(d.pruned) > time.Hour
	d.span, d.complaints, d.flushed = balancer.Traffic{}, nil, now.Truncate(SampleEvery)
	d.totals.Add(span)
	if prune {
		d.pruned = now
	}
	d.mu.Unlock()

	if span.Requests > 0 {
		lines = append(lines, store.Line{Time: now, Text: fmt.Sprintf(
			"%d requests, %d errors, at most %d at once; half answered within %s and 99%% within %s",
			span.Requests, span.Errors, span.Peak, span.Quantile(0.5).Round(100*time.Microsecond), span.Quantile(0.99).Round(100*time.Microsecond))})
	}
	errs := []error{d.store.AddSample(ctx, d.service, store.Sample{Ended: now.Truncate(SampleEvery), Ready: ready, Traffic: span})}
	for _, line := range lines {
		errs = append(errs, d.store.AddServiceLine(ctx, d.service, BalancerLog, line))
	}
	if prune {
		oldest := time.Unix(0, 0)
		if keepLines >= 0 {
			oldest = now.Add(-keepLines)
		}
		errs = append(errs, d.store.PruneServiceHistory(ctx, d.service, oldest, now.Add(-KeepSamples)))
	}
	return errors.Join(errs...)
}
