package listing

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/task"
)

// Cluster is one element of `status -o json`. The keys are SkyPilot's.
type Cluster struct {
	Name                string            `json:"name"`
	LaunchedAt          int64             `json:"launched_at"`
	LastUse             string            `json:"last_use"`
	Status              string            `json:"status"`
	Autostop            int               `json:"autostop"`
	ToDown              bool              `json:"to_down"`
	Owner               *string           `json:"owner"`
	Metadata            struct{}          `json:"metadata"`
	ClusterHash         string            `json:"cluster_hash"`
	ClusterEverUp       bool              `json:"cluster_ever_up"`
	StatusUpdatedAt     int64             `json:"status_updated_at"`
	UserHash            string            `json:"user_hash"`
	UserName            string            `json:"user_name"`
	ConfigHash          *string           `json:"config_hash"`
	Workspace           string            `json:"workspace"`
	LastCreationYAML    *string           `json:"last_creation_yaml"`
	LastCreationCommand *string           `json:"last_creation_command"`
	IsManaged           bool              `json:"is_managed"`
	LastEvent           *string           `json:"last_event"`
	LaunchStatusReason  *string           `json:"launch_status_reason"`
	Resources           string            `json:"resources_str"`
	ResourcesFull       string            `json:"resources_str_full"`
	Nodes               int               `json:"nodes"`
	Cloud               string            `json:"cloud"`
	Region              *string           `json:"region"`
	CPUs                string            `json:"cpus"`
	Memory              string            `json:"memory"`
	Accelerators        *string           `json:"accelerators"`
	Labels              map[string]string `json:"labels"`
	ClusterNameOnCloud  string            `json:"cluster_name_on_cloud"`
	NodeNames           *string           `json:"node_names"`
	Priority            *int              `json:"priority"`
	PriorityClass       *string           `json:"priority_class"`
	Links               map[string]string `json:"links"`
	// These two are aloft's own, in USD.
	HourlyCost float64 `json:"hourly_cost"`
	TotalCost  float64 `json:"total_cost"`
	Activity
}

// Clusters has an element for each cluster.
func Clusters(clusters []api.Cluster) []Cluster {
	all := make([]Cluster, len(clusters))
	for i := range clusters {
		c := &clusters[i]
		var hosts []string
		for _, node := range c.Nodes {
			hosts = append(hosts, cmp.Or(node.Host, node.ID))
		}
		all[i] = Cluster{
			Name: c.Name, LaunchedAt: c.Launched.Unix(), LastUse: c.LastUse, Status: c.Status, Autostop: -1,
			ClusterHash: c.ID, ClusterEverUp: c.EverUp, StatusUpdatedAt: c.Updated.Unix(), UserHash: c.Owner.ID, UserName: c.Owner.Name,
			ConfigHash: orNull(c.ConfigHash), Workspace: c.Workspace, IsManaged: c.ManagedBy != "",
			LastCreationYAML: orNull(c.CreationYAML), LastCreationCommand: orNull(c.CreationCommand),
			LastEvent: orNull(LastEvent(c)), LaunchStatusReason: orNull(c.Reason),
			Resources: DescribeResources(c, false), ResourcesFull: DescribeResources(c, true), Nodes: c.NumNodes,
			Cloud: c.Cloud, Region: orNull(c.Offer.Region), CPUs: task.FormatNumber(c.Offer.CPUs), Memory: task.FormatNumber(c.Offer.MemoryGB),
			HourlyCost: c.HourlyCost(), TotalCost: c.Cost, Activity: ActivityOf(c.Activity),
			Labels: c.Resources.Labels, ClusterNameOnCloud: c.CloudName, NodeNames: orNull(strings.Join(hosts, ",")),
		}
		if c.Autostop != nil {
			all[i].Autostop, all[i].ToDown = c.Autostop.IdleMinutes, c.Autostop.Down
		}
		if gpus := c.Offer.Accelerator; gpus.Count > 0 {
			// Python's way of writing a map, which is what scripts have come to parse.
			all[i].Accelerators = new(fmt.Sprintf("{'%s': %s}", gpus.Name, task.FormatNumber(gpus.Count)))
		}
	}
	return all
}
