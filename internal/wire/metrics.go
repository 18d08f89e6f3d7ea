package wire

import (
	"math"
	"strconv"
	"time"
)

// Measure returns what a node has measured. The head answers for every node, in order.
const Measure Method[MeasureRequest, []NodeMetrics] = "metrics"

// MeasureRequest is the request of Measure.
type MeasureRequest struct {
	// History is how far back the samples are to go. It is 0 for none. Points bounds their number for each node, if it is set.
	History time.Duration `json:"history,omitempty"`
	Points  int           `json:"points,omitempty"`
}

// Gauge is a measured value, or Missing. In JSON it is a number or null.
type Gauge float32

// Missing returns the Gauge of what could not be measured. It is never taken for 0.
func Missing() Gauge { return Gauge(math.NaN()) }

// Known reports whether the value was measured.
func (g Gauge) Known() bool { return !math.IsNaN(float64(g)) }

// Max returns the larger of the values that are known.
func (g Gauge) Max(other Gauge) Gauge {
	if !g.Known() || other > g {
		return other
	}
	return g
}

// MarshalJSON implements json.Marshaler.
func (g Gauge) MarshalJSON() ([]byte, error) {
	if !g.Known() || math.IsInf(float64(g), 0) {
		return []byte("null"), nil
	}
	return strconv.AppendFloat(nil, math.Round(float64(g)*100)/100, 'f', -1, 32), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (g *Gauge) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		*g = Missing()
		return nil
	}
	value, err := strconv.ParseFloat(string(text), 32)
	*g = Gauge(value)
	return err
}

// Mean averages the gauges that are known. The zero value has none.
type Mean struct {
	Sum    float64 `json:"sum"`
	Weight float64 `json:"weight"`
}

// Add counts a gauge with a weight, such as the seconds for which it held.
func (m *Mean) Add(g Gauge, weight float64) {
	if g.Known() {
		m.Sum, m.Weight = m.Sum+float64(g)*weight, m.Weight+weight
	}
}

// Value is Missing if no gauge was known.
func (m Mean) Value() Gauge {
	if m.Weight == 0 {
		return Missing()
	}
	return Gauge(m.Sum / m.Weight)
}

// NodeMetrics is one node as it measures itself. Times that are given as durations do not depend on its clock.
type NodeMetrics struct {
	Node int `json:"node"`
	// Problem says why the node could not be asked. All else is then empty.
	Problem  string `json:"problem,omitempty"`
	Capacity Load   `json:"capacity"`
	// Now is nil until the node has taken its first sample. LastMinute is the average of the latest samples.
	Now        *Sample `json:"now,omitempty"`
	LastMinute *Sample `json:"last_minute,omitempty"`
	// GPUs describes those of each Sample, in the same order. GPUProblem says why some could not be read.
	GPUs       []GPU  `json:"gpus,omitempty"`
	GPUProblem string `json:"gpu_problem,omitempty"`
	// GPUsIdleFor is how long each of its GPUs has been read, and found idle.
	GPUsIdleFor time.Duration `json:"gpus_idle_for,omitempty"`
	GPUTime     GPUTime       `json:"gpu_time,omitzero"`
	// Steps are the scripts that run now.
	Steps   []StepMetrics `json:"steps,omitempty"`
	History []Sample      `json:"history,omitempty"`
}

// Load is an amount of a node's resources.
type Load struct {
	CPUs      Gauge `json:"cpus"`
	MemoryMiB Gauge `json:"memory_mib"`
	// DiskMiB is of the file system that holds the home folder.
	DiskMiB Gauge `json:"disk_mib"`
}

// Sample is what was in use on a node, on average, over the seconds before a time.
type Sample struct {
	Time    time.Time `json:"time"`
	Seconds float32   `json:"seconds"`
	Load
	GPUs []GPUSample `json:"gpus,omitempty"`
	Jobs []JobSample `json:"jobs,omitempty"`
}

// GPU is what changes seldom about a GPU.
type GPU struct {
	// Index is the driver's.
	Index          int    `json:"index"`
	UUID           string `json:"uuid,omitempty"`
	BusID          string `json:"bus_id,omitempty"`
	Name           string `json:"name"`
	MemoryTotalMiB Gauge  `json:"memory_total_mib"`
	PowerLimit     Gauge  `json:"power_limit_watts"`
	// UncorrectedErrors counts the faults of its memory since the driver was loaded.
	UncorrectedErrors Gauge `json:"uncorrected_errors"`
	// Fault is what the driver says is wrong with it.
	Fault string `json:"fault,omitempty"`
}

// Is reports whether two readings are of one GPU.
func (g GPU) Is(other GPU) bool {
	if g.BusID != "" && other.BusID != "" {
		return g.BusID == other.BusID
	}
	return g.Index == other.Index
}

// GPUSample is what a GPU was doing.
type GPUSample struct {
	// Use is the percentage of the time in which a kernel ran. A rank that waits in a collective has 100.
	Use       Gauge `json:"use"`
	MemoryMiB Gauge `json:"memory_mib"`
	Watts     Gauge `json:"watts"`
	Celsius   Gauge `json:"celsius"`
}

// JobSample is one job's part of a Sample. Its GPUs are those that it was given, and their use is the mean.
type JobSample struct {
	Job          int   `json:"job"`
	CPUs         Gauge `json:"cpus"`
	MemoryMiB    Gauge `json:"memory_mib"`
	GPUUse       Gauge `json:"gpu_use"`
	GPUMemoryMiB Gauge `json:"gpu_memory_mib"`
}

// GPUTime is summed over GPUs and over the life of a node.
type GPUTime struct {
	MeasuredSeconds float64 `json:"measured_seconds"`
	IdleSeconds     float64 `json:"idle_seconds"`
}

// StepMetrics is a script that runs on a node.
type StepMetrics struct {
	ID   ProcID `json:"id"`
	Name string `json:"name,omitempty"`
	// GPUs are positions in NodeMetrics.GPUs.
	GPUs []int `json:"gpus,omitempty"`
	// SilentFor is the time since its last output, or since it began. GPUsIdleFor is that of NodeMetrics, for its own GPUs.
	SilentFor   time.Duration `json:"silent_for"`
	GPUsIdleFor time.Duration `json:"gpus_idle_for,omitempty"`
	// StalledFor is set while its job is possibly hung: no rank has had output or made progress for that long.
	StalledFor time.Duration `json:"stalled_for,omitempty"`
}

// Usage is what a job has used over its life. The peaks are those of its fullest node, and of its fullest GPU.
type Usage struct {
	PeakMemoryMiB    Gauge `json:"peak_memory_mib"`
	PeakGPUMemoryMiB Gauge `json:"peak_gpu_memory_mib"`
	// GPUUse leaves out setup.
	GPUUse Mean `json:"gpu_use,omitzero"`
}

// With adds the usage of another step or rank. Either may be nil.
func (u *Usage) With(other *Usage) *Usage {
	if u == nil {
		return other
	} else if other == nil {
		return u
	}
	return &Usage{
		PeakMemoryMiB: u.PeakMemoryMiB.Max(other.PeakMemoryMiB), PeakGPUMemoryMiB: u.PeakGPUMemoryMiB.Max(other.PeakGPUMemoryMiB),
		GPUUse: Mean{u.GPUUse.Sum + other.GPUUse.Sum, u.GPUUse.Weight + other.GPUUse.Weight},
	}
}
