package provider

import (
	"context"
	"time"

	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/task"
)

// UnknownCount stands for a number of devices that could not be found out.
const UnknownCount = -1

// GPULister is a provider with a fixed set of machines, which can say what is free on them.
type GPULister interface {
	// ListGPUs lists the accelerators of one region, or of each that the user may use.
	ListGPUs(ctx context.Context, region string) ([]RegionGPUs, error)
}

// RegionGPUs is the accelerators of one region.
type RegionGPUs struct {
	Place
	// Problem says why the region could not be asked.
	Problem string     `json:"problem,omitempty"`
	Notes   []string   `json:"notes,omitempty"`
	Nodes   []NodeGPUs `json:"nodes,omitempty"`
}

// NodeGPUs is the accelerators of one type on one machine.
type NodeGPUs struct {
	Node        string `json:"node"`
	Accelerator string `json:"accelerator"`
	// Product is what the machine itself calls them.
	Product string `json:"product,omitempty"`
	Total   int    `json:"total"`
	// Free is what a new cluster could get, or UnknownCount.
	Free int `json:"free"`
	// Requestable lists the counts that it makes sense to ask for.
	Requestable []int `json:"requestable"`
	// HourlyCost is for one device, in USD.
	HourlyCost float64 `json:"hourly_cost,omitempty"`
	// Shared means that the counts are of time slices.
	Shared bool `json:"shared,omitempty"`
	// Remark is what else bears on its use, such as why nothing is free.
	Remark string `json:"remark,omitempty"`
}

// GPULabeller is a provider whose machines must be told what their accelerators are called.
type GPULabeller interface {
	// LabelGPUs names the accelerators of each machine of a region that lacks a name for them.
	LabelGPUs(ctx context.Context, region string, events event.Sink) error
	// StopLabelling removes what an interrupted LabelGPUs has left.
	StopLabelling(ctx context.Context, region string) error
}

// ClusterLister is a provider that several users share, and that can say who is there.
type ClusterLister interface {
	// ListAllClusters lists everyone's clusters, SkyPilot's too, in each region that the user may use.
	ListAllClusters(ctx context.Context) ([]RegionClusters, error)
}

// RegionClusters is the clusters of one region.
type RegionClusters struct {
	Place
	// Problem says why the region could not be asked.
	Problem  string          `json:"problem,omitempty"`
	Notes    []string        `json:"notes,omitempty"`
	Clusters []ListedCluster `json:"tenants,omitempty"`
}

// ListedCluster is someone's cluster, as far as its nodes tell.
type ListedCluster struct {
	Scope string `json:"scope"`
	Name  string `json:"name"`
	User  string `json:"user"`
	// Launcher is aloft or skypilot.
	Launcher string `json:"launcher"`
	// Controller is jobs or serve, if the cluster is one.
	Controller string    `json:"controller,omitempty"`
	Started    time.Time `json:"started"`

	NumNodes    int              `json:"num_nodes"`
	CPUs        float64          `json:"cpus"`
	MemoryGB    float64          `json:"memory_gb"`
	Accelerator task.Accelerator `json:"accelerator,omitzero"`
	// Problem is empty if all its nodes run.
	Problem string `json:"problem,omitempty"`
}
