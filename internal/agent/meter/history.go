package meter

import (
	"cmp"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// recentSamples are kept as they were taken. They span more than longestSpan.
	recentSamples = 216
	// longSamples begin at a minute each, and double up to longestSpan whenever they fill up. So they reach back four days.
	longSamples = 360
	firstSpan   = time.Minute
	longestSpan = 16 * time.Minute
	// jobsPerSample bounds the jobs of an averaged sample. It keeps the latest.
	jobsPerSample = 16
)

// longHistory is averages over equal spans. Its samples are never changed in place.
type longHistory struct {
	Span    time.Duration `json:"span"`
	Samples []wire.Sample `json:"samples"`
}

// add takes the average of those recent samples that it lacks, once they fill a span.
func (h *longHistory) add(recent []wire.Sample) {
	h.Span = cmp.Or(h.Span, firstSpan)
	if len(h.Samples) > 0 {
		recent = after(recent, h.Samples[len(h.Samples)-1].Time)
	}
	if len(recent) == 0 || recent[len(recent)-1].Time.Sub(recent[0].Time) < h.Span-Every {
		return
	}
	h.Samples = append(h.Samples, average(recent))
	if len(h.Samples) > longSamples && h.Span < longestSpan {
		h.Span, h.Samples = 2*h.Span, thin(h.Samples, longSamples/2+1)
	}
	h.Samples = h.Samples[max(0, len(h.Samples)-longSamples):]
}

func after(samples []wire.Sample, t time.Time) []wire.Sample {
	first, _ := slices.BinarySearchFunc(samples, t.Add(time.Nanosecond), func(s wire.Sample, t time.Time) int { return s.Time.Compare(t) })
	return samples[first:]
}

// history returns the samples after a time, at most so many if points is set. Points over a long time have like spans.
func history(long, recent []wire.Sample, since time.Time, points int) []wire.Sample {
	long, recent = after(long, since), after(recent, since)
	if len(recent) > 0 {
		older := len(long) - len(after(long, recent[0].Time))
		if older < len(long) && older > 0 { // the next one spans the gap, and the first of the recent
			older++
			recent = after(recent, long[older-1].Time)
		}
		long = long[:older]
	}
	all := slices.Concat(long, recent)
	if points <= 0 || len(all) <= points {
		return all
	}
	var seconds float32
	for _, s := range all {
		seconds += s.Seconds
	}
	var thinned []wire.Sample
	for first, next, passed := 0, 0, float32(0); next < len(all); next++ {
		passed += all[next].Seconds
		if next == len(all)-1 || len(thinned) < points-1 && passed >= seconds*float32(len(thinned)+1)/float32(points) {
			thinned, first = append(thinned, average(all[first:next+1])), next+1
		}
	}
	return thinned
}

// thin averages neighbours, to at most so many samples.
func thin(samples []wire.Sample, points int) (thinned []wire.Sample) {
	for group := range slices.Chunk(samples, (len(samples)+points-1)/points) {
		thinned = append(thinned, average(group))
	}
	return thinned
}

// average makes one sample of several. A job's values are those of the time in which it ran.
func average(samples []wire.Sample) wire.Sample {
	type means [4]wire.Mean
	add := func(m *means, seconds float32, values ...wire.Gauge) {
		for i, value := range values {
			m[i].Add(value, float64(seconds))
		}
	}
	result := wire.Sample{Time: samples[len(samples)-1].Time}
	var node means
	var gpus, jobs []means
	for _, s := range samples {
		result.Seconds += s.Seconds
		add(&node, s.Seconds, s.CPUs, s.MemoryMiB, s.DiskMiB)
		gpus = append(gpus, make([]means, max(0, len(s.GPUs)-len(gpus)))...)
		for i, g := range s.GPUs {
			add(&gpus[i], s.Seconds, g.Use, g.MemoryMiB, g.Watts, g.Celsius)
		}
		for _, j := range s.Jobs {
			i := slices.IndexFunc(result.Jobs, func(known wire.JobSample) bool { return known.Job == j.Job })
			if i < 0 {
				i, result.Jobs, jobs = len(jobs), append(result.Jobs, j), append(jobs, means{})
			}
			add(&jobs[i], s.Seconds, j.CPUs, j.MemoryMiB, j.GPUUse, j.GPUMemoryMiB)
		}
	}
	result.Load = wire.Load{CPUs: node[0].Value(), MemoryMiB: node[1].Value(), DiskMiB: node[2].Value()}
	result.GPUs = slices.Grow(result.GPUs, len(gpus))
	for _, g := range gpus {
		result.GPUs = append(result.GPUs, wire.GPUSample{Use: g[0].Value(), MemoryMiB: g[1].Value(), Watts: g[2].Value(), Celsius: g[3].Value()})
	}
	for i, j := range jobs {
		result.Jobs[i] = wire.JobSample{
			Job: result.Jobs[i].Job, CPUs: j[0].Value(), MemoryMiB: j[1].Value(), GPUUse: j[2].Value(), GPUMemoryMiB: j[3].Value(),
		}
	}
	result.Jobs = slices.Clone(result.Jobs[max(0, len(result.Jobs)-jobsPerSample):])
	return result
}
