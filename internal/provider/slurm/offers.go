package slurm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/parallel"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/provider/slurm/commands"
	"github.com/aloft-run/aloft/internal/task"
)

// Offers implements provider.Provider. Each partition that could ever run the request is one offer, however busy it is.
func (p *Provider) Offers(ctx context.Context, req provider.Request) (offers []provider.Offer, refusals []provider.Refusal) {
	place := provider.Place{Provider: name, Region: req.Resources.Region}
	err := honours(req)
	if err == nil {
		req.Resources, err = provider.ExpandInstanceType(req.Resources)
	}
	if err != nil {
		return nil, []provider.Refusal{{Place: place, Reason: err.Error()}}
	}
	clusters, err := p.chosen(place.Region)
	if err != nil {
		return nil, []provider.Refusal{{Place: place, Reason: err.Error(), Broken: place.Region == ""}}
	}
	type answer struct {
		offers   []provider.Offer
		refusals []provider.Refusal
	}
	for _, a := range parallel.Map(clusters, func(cluster string) (a answer) {
		a.offers, a.refusals = p.offersOn(ctx, cluster, req)
		return a
	}) {
		offers, refusals = append(offers, a.offers...), append(refusals, a.refusals...)
	}
	return offers, refusals
}

func honours(req provider.Request) error {
	if req.NumNodes > maxNodes {
		return fmt.Errorf("num_nodes is %d, and the limit is %d", req.NumNodes, maxNodes)
	}
	if req.FUSE && req.Resources.Image.Container != "" {
		return errors.New("cannot honour a mounted bucket in a container, which has no privileges here; set mode: COPY")
	}
	return req.CheckSupported(
		task.SettingZone, task.SettingInstanceType, task.SettingContainerImage, task.SettingPorts, task.SettingAcceleratorByMemory)
}

func (p *Provider) offersOn(ctx context.Context, cluster string, req provider.Request) ([]provider.Offer, []provider.Refusal) {
	s, err := p.survey(ctx, cluster, ago(surveyLasts))
	if err != nil {
		return nil, []provider.Refusal{{Place: provider.Place{Provider: name, Region: cluster}, Reason: err.Error(), Broken: true}}
	}
	return s.offers(req, p.settings().For(cluster))
}

func (s survey) offers(req provider.Request, settings ClusterSettings) (offers []provider.Offer, refusals []provider.Refusal) {
	partitions, err := s.partitionsFor(req.Resources, settings)
	if err == nil && req.Resources.Image.Container != "" && s.runtime(settings) == "" {
		err = errors.New("cannot honour resources.image_id, as the login host has no Pyxis, Apptainer or Podman; " +
			"if the nodes have one, name it in slurm.container_runtime")
	}
	if err != nil {
		return nil, []provider.Refusal{{Place: s.place(""), Reason: err.Error()}}
	}
	for _, partition := range partitions {
		if offer, err := s.offerIn(partition, req, settings); err != nil {
			refusals = append(refusals, provider.Refusal{Place: s.place(partition.Name), Reason: err.Error()})
		} else {
			offers = append(offers, offer)
		}
	}
	return offers, refusals
}

// partitionsFor returns the partitions to consider. A hidden one is considered only if it is named.
func (s survey) partitionsFor(want task.Resources, settings ClusterSettings) (chosen []commands.Partition, _ error) {
	names, namedBy := settings.partitionsWith(want.Accelerator.Name), "slurm.gpu_partition_map"
	if want.Zone != "" {
		names, namedBy = []string{want.Zone}, "the task"
	} else if want.Accelerator.Count+want.AcceleratorByMemory.Count == 0 && settings.CPUPartition != "" {
		names, namedBy = []string{settings.CPUPartition}, "slurm.cpu_partition"
	}
	var open []string
	for _, partition := range s.Partitions {
		if !partition.Hidden && !partition.Closed {
			open, chosen = append(open, partition.Name), append(chosen, partition)
		}
	}
	if len(names) == 0 && len(chosen) == 0 {
		return nil, fmt.Errorf("no partition is open to %s", s.User)
	} else if len(names) == 0 {
		return chosen, nil
	}
	chosen = nil
	for _, named := range names {
		if i := slices.IndexFunc(s.Partitions, func(p commands.Partition) bool { return p.Name == named }); i >= 0 {
			chosen = append(chosen, s.Partitions[i])
		}
	}
	if len(chosen) == 0 { // one setting may serve several clusters, which each have some of its partitions
		return nil, fmt.Errorf("it has no partition %s, which %s names; its partitions are: %s",
			strings.Join(names, " or "), namedBy, strings.Join(open, ", "))
	}
	return chosen, nil
}

func (s survey) offerIn(partition commands.Partition, req provider.Request, settings ClusterSettings) (provider.Offer, error) {
	switch {
	case partition.Closed:
		return provider.Offer{}, fmt.Errorf("the partition is not open to %s", s.User)
	case partition.State == "DRAIN" || partition.State == "INACTIVE":
		return provider.Offer{}, fmt.Errorf("the partition takes no jobs, as its state is %s", partition.State)
	case partition.MaxNodes > 0 && req.NumNodes > partition.MaxNodes:
		return provider.Offer{}, fmt.Errorf("num_nodes is %d, and the partition allows %d", req.NumNodes, partition.MaxNodes)
	case req.NumNodes < partition.MinNodes:
		return provider.Offer{}, fmt.Errorf("num_nodes is %d, and the partition takes no job of fewer than %d", req.NumNodes, partition.MinNodes)
	}
	f, err := fitIn(partition, s.nodesOf(partition.Name), req, settings)
	if err != nil {
		return provider.Offer{}, err
	}
	own := settings.For(partition.Name)
	pl := placement{Arches: f.arches}
	if pl.Options, err = f.options(partition, req, own); err != nil {
		return provider.Offer{}, err
	}
	if s.Federated { // aloft could neither see nor reach a job that another cluster had started
		pl.Options = append(pl.Options, "--clusters="+s.Name)
	}
	if pl.Image = req.Resources.Image.Container; pl.Image != "" {
		pl.Runtime = s.runtime(settings)
	}
	if pl.Runtime == "pyxis" && s.Version < "22.05" && req.NumNodes > 1 && f.Accelerator.Count > 0 {
		return provider.Offer{}, fmt.Errorf("on several nodes, Pyxis needs steps that share GPUs, which Slurm %s lacks; "+
			"name another slurm.container_runtime", s.Version)
	}
	if reason := s.account.refusalOf(pl); reason != "" {
		return provider.Offer{}, errors.New(reason)
	}
	if partition.State == "DOWN" {
		f.notes = append(f.notes, "The partition is down, so the job waits until it is up again.")
	}
	if req.Resources.DiskGB > 0 {
		f.notes = append(f.notes, "disk_size makes no disk here: the nodes use the cluster's file systems.")
	}
	return provider.Offer{
		Place: s.place(partition.Name), InstanceType: f.InstanceType(), CPUs: f.CPUs, MemoryGB: f.MemoryGB, Accelerator: f.Accelerator,
		HourlyCost: f.Price(own.Pricing), Notes: f.notes, Placement: pl.encode(),
	}, nil
}
