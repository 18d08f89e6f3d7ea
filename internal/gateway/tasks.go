package gateway

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/session"
	"github.com/aloft-run/aloft/internal/task"
)

// document is the text of a task file, or of a part of one.
type document struct {
	Text task.Secret `json:"text"`
	// File is set if the text is a file's own. Otherwise the SDK has written it, and its lines mean nothing to the user.
	File string `json:"file"`
}

func (d document) name() string {
	if d.File == "" {
		return "the task"
	}
	return d.File
}

// explain makes any fault in the document the caller's.
func (d document) explain(err error) error {
	if problems, ok := errors.AsType[yamlfile.Problems](err); ok && d.File == "" {
		messages := make([]string, len(problems))
		for i, problem := range problems {
			messages[i] = problem.Message
		}
		err = invalidf("%s", strings.Join(messages, "\n"))
	} else if err != nil && !ok {
		err = errcode.WithKind(errcode.NotSupported, err) // it names only clouds that aloft lacks
	}
	return refuse(err)
}

// checkTasks finds the faults that do not depend on this machine's files.
func (c *call) checkTasks(_ context.Context, d document) (api.None, error) {
	_, err := task.Parse(d.name(), []byte(d.Text), task.Options{Providers: c.Local.Providers(), Inspect: true})
	return api.None{}, d.explain(err)
}

func (c *call) expandResources(_ context.Context, d document) (task.Expansion, error) {
	expansion, err := task.ExpandResources(d.name(), []byte(d.Text), c.Local.Providers())
	return expansion, d.explain(err)
}

func (*call) checkName(_ context.Context, req api.OnCluster) (api.None, error) {
	return api.None{}, api.CheckClusterName(req.Cluster)
}

// parse reads tasks that are to run.
func (c *call) parse(d document, overrides task.Overrides, sweep task.Sweep) (*task.File, error) {
	options := c.TaskOptions(overrides)
	options.Sweep = sweep
	file, err := task.Parse(d.name(), []byte(d.Text), options)
	if err != nil {
		return nil, d.explain(err)
	}
	for _, warning := range file.Warnings {
		c.live.Warnf("%s", warning)
	}
	for _, note := range file.Notes {
		c.live.Notef("%s", note)
	}
	return file, nil
}

// loadOne reads a single task, and takes its config section into the call.
func (c *call) loadOne(ctx context.Context, d document, overrides task.Overrides) (api.LaunchRequest, error) {
	file, err := c.parse(d, overrides, nil)
	if err != nil {
		return api.LaunchRequest{}, err
	} else if len(file.Tasks) > 1 || file.Group != nil {
		return api.LaunchRequest{}, refuse(invalidf("this runs a single task; jobs.launch runs a pipeline or a job group"))
	}
	only := file.Tasks[0]
	only.Name = file.TaskName(0)
	commit := session.LookUpCommit(ctx, only.Workdir.Path)
	if err = c.AddCredentials(ctx, file); err == nil {
		err = c.connect(only.Config)
	}
	return api.LaunchRequest{Task: only.Task, Source: only.Source, YAML: only.YAML, GitCommit: commit()}, refuse(err)
}

// offer is the best way to run one of a task's candidates.
type offer struct {
	Candidate int          `json:"candidate"`
	Resources task.Section `json:"resources"`
	// HourlyCost is for all the nodes, in USD.
	HourlyCost float64 `json:"hourly_cost"`
}

// offers lists the best offer for each candidate of a task that has one, best first.
func (c *call) offers(ctx context.Context, d document) ([]offer, error) {
	req, err := c.loadOne(ctx, d, task.Overrides{})
	if err != nil {
		return nil, err
	}
	req.ForJob = true
	plan, err := c.API.Plan(ctx, c.Call, req, c.files(), nil)
	return offersOf(plan), err
}

func offersOf(plan api.Plan) (offers []offer) {
	seen := map[int]bool{}
	for _, option := range plan.Options {
		if !seen[option.Candidate] {
			seen[option.Candidate] = true
			offers = append(offers, offer{option.Candidate, launchedResources(option.Offer, option.Request.Resources), option.HourlyCost()})
		}
	}
	return offers
}

// launchedResources is what a task asked for, with what an offer has settled.
func launchedResources(o provider.Offer, r task.Resources) task.Section {
	r.Cloud, r.Region, r.Zone, r.InstanceType, r.UseSpot = o.Provider, o.Region, o.Zone, o.InstanceType, &o.Spot
	r.CPUs, r.MemoryGB = task.Amount{Value: o.CPUs}, task.Amount{Value: o.MemoryGB}
	r.Accelerator, r.AcceleratorByMemory = o.Accelerator, task.DeviceQuery{}
	return task.SectionOf(r)
}

// optimized is tasks, each with the best offer for it.
type optimized struct {
	Name  string          `json:"name"`
	Tasks []optimizedTask `json:"tasks"`
}

type optimizedTask struct {
	// YAML has its secrets masked.
	YAML string `json:"yaml"`
	Best offer  `json:"best"`
}

func (c *call) optimize(ctx context.Context, d document) (optimized, error) {
	file, err := c.parse(d, task.Overrides{}, nil)
	if err != nil {
		return optimized{}, err
	} else if err := c.AddCredentials(ctx, file); err != nil {
		return optimized{}, err
	}
	result := optimized{Name: file.Name}
	for _, t := range file.Tasks {
		plan, err := c.planTask(ctx, c.API, api.JobTaskRequest{Task: t.Task, Source: t.Source, YAML: t.YAML})
		if err != nil {
			return optimized{}, err
		}
		describePlan(plan, c.record)
		result.Tasks = append(result.Tasks, optimizedTask{t.YAML, offersOf(plan)[0]})
	}
	return result, nil
}

// planTask plans one task of a managed job, under that task's own config.
func (c *call) planTask(ctx context.Context, ops *api.Client, entry api.JobTaskRequest) (api.Plan, error) {
	defer func(own api.Call) { c.Call = own }(c.Call)
	if err := c.connect(entry.Task.Config); err != nil {
		return api.Plan{}, refuse(err)
	}
	return ops.Plan(ctx, c.Call, entry.ForCluster(), c.files(), c.live)
}

// describePlan names the best option for each cloud and accelerator.
func describePlan(plan api.Plan, events event.Sink) {
	if plan.Existing != nil {
		events.Notef("The task would run on %s, on %s.", plan.Cluster, plan.Existing.Infra)
	}
	for _, i := range plan.Leaders {
		option, verdict := plan.Options[i], "Considered"
		if i == 0 {
			verdict = "Chosen"
		}
		o := option.Offer
		size := []string{o.InstanceType, o.Accelerator.String(), task.FormatNumber(o.CPUs) + " vCPUs", task.FormatNumber(o.MemoryGB) + " GB"}
		size = slices.DeleteFunc(size, func(part string) bool { return part == "" })
		events.Notef("%s: %s, %dx(%s), $%.2f an hour", verdict, option.Infra, option.Request.NumNodes, strings.Join(size, ", "),
			option.HourlyCost())
	}
}
