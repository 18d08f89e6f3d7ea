package gcp

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/rest"
)

type quota struct {
	Metric string
	Limit  float64
}

// quotasAt reads those of a project or a region. It returns none if it cannot, so that nothing is refused.
func (c *cloud) quotasAt(ctx context.Context, path string) []quota {
	found, _ := c.quotas.Get(path, func() ([]quota, error) {
		reply, err := rest.Get[struct{ Quotas []quota }](ctx, c.compute, path, fields("quotas"))
		return reply.Quotas, err
	})
	return found
}

// CheckStock implements vm.StockChecker. It goes by limits and not by what is in use, which includes reservations that a new
// machine may take its place in. The quotas of TPUs and of the newer series are kept by another API, and are left to the launch.
func (c *cloud) CheckStock(ctx context.Context, offer provider.Offer, machines int) error {
	if offer.Reservation != "" || isTPU(offer.Place) {
		return nil
	}
	var global, regional []quota
	var asking sync.WaitGroup
	asking.Go(func() { global = c.quotasAt(ctx, rest.Path("projects", projectOf(offer.Place))) })
	asking.Go(func() { regional = c.quotasAt(ctx, regionPath(projectOf(offer.Place), offer.Region)) })
	asking.Wait()

	cpus, gpus := offer.CPUs*float64(machines), offer.Accelerator.Count*float64(machines)
	ofCPUs := []string{cpuMetric(offer.InstanceType)}
	ofGPUs := []string{"NVIDIA_" + strings.ReplaceAll(offer.Accelerator.Name, "-", "_") + "_GPUS"}
	allCPUs := "CPUS_ALL_REGIONS"
	if offer.Spot || isFlex(offer.Place) { // these use the ordinary quotas in a project that has no preemptible ones
		ofCPUs, ofGPUs, allCPUs = append(ofCPUs, "PREEMPTIBLE_CPUS"), append(ofGPUs, "PREEMPTIBLE_"+ofGPUs[0]), ""
	} else if ofCPUs[0] == "" {
		allCPUs = ""
	}
	return cmp.Or(
		exceeds(provider.ThisTypeAnywhere, global, gpus, "GPUS_ALL_REGIONS"), exceeds(provider.ThisTypeAnywhere, global, cpus, allCPUs),
		exceeds(provider.ThisTypeInRegion, regional, gpus, ofGPUs...), exceeds(provider.ThisTypeInRegion, regional, cpus, ofCPUs...),
	)
}

// cpuMetric is "" for a series whose CPUs may not count against a quota that Compute Engine lists.
func cpuMetric(machineType string) string {
	switch series, _, _ := strings.Cut(machineType, "-"); series {
	case "n1":
		return "CPUS"
	case "n2", "n2d", "c2", "c2d", "c3", "t2d", "t2a", "m1", "m2", "m3":
		return strings.ToUpper(series) + "_CPUS"
	}
	return ""
}

// exceeds returns a refusal if all of the metrics are listed, and none allows what is needed.
func exceeds(reach provider.FailureScope, quotas []quota, needed float64, metrics ...string) error {
	var highest quota
	for _, metric := range metrics {
		i := slices.IndexFunc(quotas, func(q quota) bool { return q.Metric == metric })
		if i < 0 || quotas[i].Limit < 0 || quotas[i].Limit >= needed {
			return nil
		} else if quotas[i].Limit >= highest.Limit {
			highest = quotas[i]
		}
	}
	return provider.Errorf(reach, "the quota %s is %.0f, and %.0f are needed; %s", highest.Metric, highest.Limit, needed, askForQuota)
}
