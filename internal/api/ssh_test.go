package api

import (
	"fmt"
	"testing"

	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/store"
)

func TestListingHostsCostsNoMoreWithMoreJobs(t *testing.T) {
	s := newTeam(t, "")
	call := s.call("")
	add := func(name, owner, managedBy string) {
		must(0, s.state.AddCluster(t.Context(), &store.Cluster{
			Name: name, ID: name, CloudName: name, OwnerID: owner, Workspace: "default", ManagedBy: managedBy, EverUp: true,
			Nodes: make([]provider.Node, 1),
		}, store.Keys{}))
	}
	add("dev", s.ann.ID, "")
	add("bobs", "bob", "")
	var hosts map[string]string
	var allocations []float64
	for job := 1; job <= 100; job++ {
		add(fmt.Sprint("train-", job), s.ann.ID, fmt.Sprint("job ", job))
		if job == jobEntries || job == 100 {
			allocations = append(allocations, testing.AllocsPerRun(3, func() { hosts = must(s.Hosts(t.Context(), call, None{}, nil)) }))
		}
	}
	if len(hosts) != 1+jobEntries || hosts["dev"] == "" || allocations[1] > 1.5*allocations[0] {
		t.Errorf("listing %v took %v allocations, with few jobs and with many", hosts, allocations)
	}
}
