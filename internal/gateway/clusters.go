package gateway

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/api/listing"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/task"
)

type launchRequest struct {
	Task         document `json:"task"`
	Cluster      string   `json:"cluster"`
	DryRun       bool     `json:"dryrun"`
	RetryUntilUp bool     `json:"retry_until_up"`
	NoSetup      bool     `json:"no_setup"`
	Fast         bool     `json:"fast"`
	IdleMinutes  *int     `json:"idle_minutes"`
	Down         bool     `json:"down"`
	WaitFor      string   `json:"wait_for"`
}

// launched is the result of a launch, an exec or a start.
type launched struct {
	JobID  *int    `json:"job_id"`
	Handle *handle `json:"handle"`
}

// handle is SkyPilot's word for where a cluster is and what it has.
type handle struct {
	Name        string       `json:"cluster_name"`
	NameOnCloud string       `json:"cluster_name_on_cloud"`
	NumNodes    int          `json:"launched_nodes"`
	Resources   task.Section `json:"launched_resources"`
	IPs         []string     `json:"ips"`
	HourlyCost  float64      `json:"hourly_cost"`
}

func handleOf(cluster *api.Cluster) *handle {
	h := &handle{
		Name: cluster.Name, NameOnCloud: cluster.CloudName, NumNodes: cluster.NumNodes, IPs: []string{},
		Resources: launchedResources(cluster.Offer, cluster.Resources), HourlyCost: cluster.Offer.HourlyCost * float64(cluster.NumNodes),
	}
	for _, node := range cluster.Nodes {
		h.IPs = append(h.IPs, node.IP)
	}
	return h
}

func (c *call) loadForCluster(ctx context.Context, asked launchRequest) (api.LaunchRequest, error) {
	req, err := c.loadOne(ctx, asked.Task, task.Overrides{IdleMinutes: asked.IdleMinutes, Down: asked.Down, WaitFor: asked.WaitFor})
	if err != nil {
		return req, err
	}
	for _, setting := range req.Task.NotForClusters() {
		c.live.Warnf("A cluster ignores %s, which is for managed jobs and services.", setting)
	}
	req.Cluster, req.RetryUntilUp, req.NoSetup, req.Fast = asked.Cluster, asked.RetryUntilUp, asked.NoSetup, asked.Fast
	return req, nil
}

func (c *call) launch(ctx context.Context, asked launchRequest) (launched, error) {
	if err := api.CheckClusterName(asked.Cluster); err != nil && asked.Cluster != "" {
		return launched{}, refuse(err)
	}
	req, err := c.loadForCluster(ctx, asked)
	if err != nil {
		return launched{}, err
	}
	// A plan gives a name, and lets an admin policy's rejection reach a program that never asks for the result.
	needsPlan := asked.DryRun || req.Cluster == ""
	if needsPlan || c.Remote != nil || c.Call.Config.Server.AdminPolicy != "" {
		plan, err := c.API.Plan(ctx, c.Call, req, c.files(), c.live)
		switch {
		case err != nil && (needsPlan || failsTheCall(err)): // any other fault may be gone by the launch's turn
			return launched{}, err
		case asked.DryRun:
			describePlan(plan, c.record)
			return launched{}, nil
		case err == nil:
			req.Cluster, req.Options = plan.Cluster, plan.Options
		}
	}
	c.ticket.Target = req.Cluster
	_, err = c.API.Launch(ctx, c.Call, req, c.files(), c.live)
	return launched{}, err
}

func (c *call) exec(ctx context.Context, asked launchRequest) (launched, error) {
	req, err := c.loadForCluster(ctx, launchRequest{Task: asked.Task, Cluster: asked.Cluster})
	if err != nil {
		return launched{}, err
	} else if err := c.checkExists(ctx, req.Cluster); err != nil || asked.DryRun {
		return launched{}, err
	}
	c.ticket.Target = req.Cluster
	_, err = c.API.Exec(ctx, c.Call, api.ExecRequest{LaunchRequest: req, Down: asked.Down}, c.files(), c.live)
	return launched{}, err
}

func (c *call) completeLaunch(ctx context.Context, name string, result json.RawMessage) (done launched, _ error) {
	var job api.Job
	if err := json.Unmarshal(result, &job); err != nil {
		return done, err
	} else if job.ID > 0 {
		done.JobID = &job.ID
	}
	cluster, err := c.findCluster(ctx, name, false)
	if cluster != nil {
		done.Handle = handleOf(cluster)
	}
	return done, err
}

// findCluster returns nil if no cluster has the name, which is no pattern here.
func (c *call) findCluster(ctx context.Context, name string, pending bool) (*api.Cluster, error) {
	clusters, err := c.API.Status(ctx, c.Call, api.StatusRequest{Patterns: []string{name}, Pending: pending}, nil)
	if i := slices.IndexFunc(clusters, func(cluster api.Cluster) bool { return cluster.Name == name }); i >= 0 {
		return &clusters[i], nil
	}
	return nil, err
}

// checkExists also accepts a cluster whose launch has yet to make machines.
func (c *call) checkExists(ctx context.Context, name string) error {
	cluster, err := c.findCluster(ctx, name, true)
	if cluster == nil && err == nil {
		err = errcode.WithKind(errcode.NoSuchCluster, errcode.Errorf(errcode.NotFound, "the cluster %q does not exist", name))
	}
	return err
}

type clusterRecord struct {
	listing.Cluster
	Handle *handle `json:"handle"`
}

func (c *call) status(ctx context.Context, req api.StatusRequest) ([]clusterRecord, error) {
	records := []clusterRecord{}
	if req.Patterns != nil && len(req.Patterns) == 0 {
		return records, nil
	}
	clusters, err := c.API.Status(ctx, c.Call, req, c.record)
	for i, row := range listing.Clusters(clusters) {
		records = append(records, clusterRecord{row, handleOf(&clusters[i])})
	}
	return records, err
}

type startRequest struct {
	api.OnCluster
	api.StartOptions
}

func (c *call) start(ctx context.Context, req startRequest) (api.None, error) {
	if err := checkAutostop(req.Autostop); err != nil {
		return api.None{}, err
	}
	c.ticket.Target = req.Cluster
	return c.API.Start(ctx, c.Call, api.StartRequest{OnClusters: only(req.OnCluster), How: req.StartOptions}, c.live)
}

type endRequest struct {
	api.OnCluster
	api.DownOptions
}

func (c *call) stop(ctx context.Context, req endRequest) (api.None, error) {
	if err := c.checkExists(ctx, req.Cluster); err != nil {
		return api.None{}, err
	}
	return c.API.Stop(ctx, c.Call, api.StopRequest{OnClusters: only(req.OnCluster), How: req.DownOptions}, c.live)
}

func (c *call) down(ctx context.Context, req endRequest) (api.None, error) {
	if api.IsController(req.Cluster) {
		return api.None{}, errcode.WithKind(errcode.NotSupported,
			invalidf("%s is a controller, whose records go with it; `aloft down %[1]s` removes it", req.Cluster))
	} else if err := c.checkExists(ctx, req.Cluster); err != nil {
		return api.None{}, err
	}
	return c.API.Down(ctx, c.Call, api.DownRequest{OnClusters: only(req.OnCluster), DownOptions: req.DownOptions}, c.live)
}

type autostopRequest struct {
	api.OnCluster
	Autostop *task.Autostop `json:"autostop"`
}

func (c *call) autostop(ctx context.Context, req autostopRequest) (api.None, error) {
	if err := checkAutostop(req.Autostop); err != nil {
		return api.None{}, err
	}
	return c.API.Autostop(ctx, c.Call, api.AutostopRequest{OnClusters: only(req.OnCluster), Autostop: req.Autostop}, c.live)
}

func checkAutostop(a *task.Autostop) error {
	if a != nil && (a.IdleMinutes < 0 || a.IdleMinutes > api.MaxIdleMinutes) {
		return refuse(invalidf("the idle minutes must be from 0 to %d", api.MaxIdleMinutes))
	}
	return nil
}

func only(one api.OnCluster) api.OnClusters { return api.OnClusters{Clusters: []string{one.Cluster}} }

type endpointsRequest struct {
	api.OnCluster
	// Port is 0 for all.
	Port int `json:"port"`
}

func (c *call) endpoints(ctx context.Context, req endpointsRequest) (map[int]string, error) {
	picked := map[int]string{}
	cluster, err := c.findCluster(ctx, req.Cluster, false)
	if err != nil || cluster != nil && cluster.IsUp() && len(cluster.Resources.Ports) == 0 {
		return picked, err
	} else if cluster != nil && !cluster.IsUp() {
		return nil, errcode.WithDetail(errcode.Detail{Kind: errcode.ClusterNotUp, ClusterStatus: cluster.Status},
			errcode.Errorf(errcode.Failed, "%s is not up, and so has no endpoints", req.Cluster))
	}
	all, err := c.API.Endpoints(ctx, c.Call, req.OnCluster, c.record)
	for port, address := range all {
		if req.Port == 0 || req.Port == port {
			picked[port] = address
		}
	}
	return picked, err
}

type costRecord struct {
	api.ClusterCost
	Resources task.Section `json:"resources"`
}

func (c *call) costs(ctx context.Context, req api.CostRequest) ([]costRecord, error) {
	costs, err := c.API.CostReport(ctx, c.Call, req, c.record)
	records := make([]costRecord, len(costs))
	for i, cost := range costs {
		records[i] = costRecord{cost, launchedResources(cost.Offer, cost.Resources)}
	}
	return records, err
}
