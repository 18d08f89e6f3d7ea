package api

import (
	"github.com/aloft-run/aloft/internal/auth"
)

// Targeted is a request that names what it acts on. An operation that lists
// things instead filters them with Call.Sees and Call.Owns.
type Targeted interface{ Targets() []auth.Target }

func targets(kind auth.Kind, names ...string) []auth.Target {
	all := make([]auth.Target, len(names))
	for i, name := range names {
		all[i] = auth.Target{Kind: kind, Name: name}
	}
	return all
}

// OnCluster is, or is embedded in, a request about one cluster.
type OnCluster struct {
	Cluster string `json:"cluster"`
}

// Targets implements Targeted.
func (r OnCluster) Targets() []auth.Target { return targets(auth.ClusterKind, r.Cluster) }

// OnClusters is, or is embedded in, a request about several clusters.
type OnClusters struct {
	Clusters []string `json:"clusters"`
}

// Targets implements Targeted.
func (r OnClusters) Targets() []auth.Target { return targets(auth.ClusterKind, r.Clusters...) }
