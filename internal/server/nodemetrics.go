package server

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/wire"
)

const (
	// measuredPerRound bounds the work of one minute. Beyond it the clusters take turns, those with GPUs first.
	measuredPerRound = 1000
	measureWait      = 10 * time.Second
)

// measureClusters keeps a reading of each of a team's running clusters, for its lists, its cost report and /metrics.
func (s *Server) measureClusters(ctx context.Context) error {
	if s.SingleUser {
		return nil
	}
	records, err := s.state.Clusters(ctx)
	if err != nil {
		return err
	}
	latest, err := s.state.Activities(ctx)
	if err != nil {
		return err
	}
	records = slices.DeleteFunc(records, func(c *store.Cluster) bool {
		return c.Status != store.Up || time.Since(latest[c.ID].Taken) < 30*time.Second
	})
	slices.SortFunc(records, func(a, b *store.Cluster) int {
		return cmp.Or(cmp.Compare(min(b.GPUs(), 0.01), min(a.GPUs(), 0.01)), latest[a.ID].Taken.Compare(latest[b.ID].Taken))
	})
	admitter := s.Service.Admitter
	_, err = admitter.Measure(ctx, admitter.SystemCall(auth.Caller{}, ""), records[:min(len(records), measuredPerRound)],
		wire.MeasureRequest{}, measureWait)
	return err
}

// nodeCollector reports the latest reading of each cluster.
type nodeCollector struct {
	state *store.Store
	// sees leaves out the workspaces that the caller may not use.
	sees func(workspace string) bool
}

func (nodeCollector) Describe(chan<- *prometheus.Desc) {}

func (c nodeCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	records, err1 := c.state.Clusters(ctx)
	latest, err2 := c.state.Activities(ctx)
	readings, err3 := c.state.NodeReadings(ctx)
	if err := errors.Join(err1, err2, err3); err != nil {
		out <- prometheus.NewInvalidMetric(prometheus.NewDesc("aloft_node_cpus_used", "", nil, nil), err)
	}
	report := reporter{out, map[string]*prometheus.Desc{}}
	for _, record := range records {
		if !c.sees(record.Workspace) || record.Status != store.Up || time.Since(latest[record.ID].Taken) > api.ReadingLasts {
			continue
		}
		for _, n := range readings[record.ID] {
			if n.Now != nil {
				report.node(n, []string{record.Name, record.OwnerName, record.Workspace, wire.NodeName(n.Node)})
			}
		}
	}
}

// reporter sends the metrics of nodes. What was not measured has no series.
type reporter struct {
	out   chan<- prometheus.Metric
	descs map[string]*prometheus.Desc
}

func (r reporter) node(n wire.NodeMetrics, labels []string) {
	const mebibyte = 1 << 20
	// part is the name and the value of one more label, or nothing.
	gauge := func(name, help string, value wire.Gauge, part ...string) {
		partName, partValue := part[:len(part)/2], part[len(part)/2:]
		if r.descs[name] == nil {
			r.descs[name] = prometheus.NewDesc("aloft_"+name, help, append([]string{"cluster", "user", "workspace", "node"}, partName...), nil)
		}
		if value.Known() {
			r.out <- prometheus.MustNewConstMetric(r.descs[name], prometheus.GaugeValue, float64(value), slices.Concat(labels, partValue)...)
		}
	}
	gauge("node_cpus_used", "CPUs that are busy.", n.Now.CPUs)
	gauge("node_cpus", "CPUs that the node may use.", n.Capacity.CPUs)
	gauge("node_memory_used_bytes", "Memory in use.", n.Now.MemoryMiB*mebibyte)
	gauge("node_memory_bytes", "Memory that the node may use.", n.Capacity.MemoryMiB*mebibyte)
	gauge("node_disk_used_bytes", "Space in use on the disk of the home folder.", n.Now.DiskMiB*mebibyte)
	gauge("node_disk_bytes", "The size of that disk.", n.Capacity.DiskMiB*mebibyte)
	if len(n.GPUs) > 0 {
		gauge("node_gpus_idle_seconds", "How long all the node's GPUs have been idle.", wire.Gauge(n.GPUsIdleFor.Seconds()))
	}
	for i, now := range n.Now.GPUs[:min(len(n.Now.GPUs), len(n.GPUs))] {
		gpu, faulty := n.GPUs[i], wire.Gauge(0)
		if gpu.Fault != "" {
			faulty = 1
		}
		own := []string{"gpu", strconv.Itoa(gpu.Index)}
		gauge("gpu_use_ratio", "The share of the time in which a kernel ran.", now.Use/100, own...)
		gauge("gpu_memory_used_bytes", "Memory in use.", now.MemoryMiB*mebibyte, own...)
		gauge("gpu_memory_bytes", "The GPU's memory.", gpu.MemoryTotalMiB*mebibyte, own...)
		gauge("gpu_power_watts", "Power drawn.", now.Watts, own...)
		gauge("gpu_temperature_celsius", "The GPU's temperature.", now.Celsius, own...)
		gauge("gpu_uncorrected_errors", "Faults of its memory since the driver was loaded.", gpu.UncorrectedErrors, own...)
		gauge("gpu_faulty", "1 if its driver reports a fault.", faulty, own...)
	}
	for _, now := range n.Now.Jobs {
		own := []string{"job_id", strconv.Itoa(now.Job)}
		gauge("job_cpus_used", "CPUs that the job keeps busy on the node.", now.CPUs, own...)
		gauge("job_memory_used_bytes", "The job's memory on the node.", now.MemoryMiB*mebibyte, own...)
		gauge("job_gpu_use_ratio", "The mean use of the job's GPUs on the node.", now.GPUUse/100, own...)
	}
	for _, step := range n.Steps {
		gauge("job_silent_seconds", "The time since the job's last output on the node.", wire.Gauge(step.SilentFor.Seconds()),
			"job_id", strconv.Itoa(step.ID.Job))
	}
}
