package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/aloft-run/aloft/internal/admission"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/task"
)

// Plan is what a launch would do.
type Plan struct {
	Cluster string `json:"cluster"`
	// Existing is the cluster that the task would run on. If it is nil, Options
	// are the ways to make one, best first.
	Existing *Cluster `json:"existing,omitempty"`
	// Emptied means that all the nodes of Existing would be made again.
	Emptied bool     `json:"emptied,omitempty"`
	Options []Option `json:"options,omitempty"`
	// Leaders are the indexes of the best option for each cloud and accelerator.
	Leaders  []int            `json:"leaders,omitempty"`
	RuledOut []plan.Exclusion `json:"ruled_out,omitempty"`
	// Ceiling is what the task's price_ceiling should be once a user has confirmed the plan.
	Ceiling float64 `json:"ceiling,omitempty"`
	// Deadline is set for a managed job that has one.
	Deadline *DeadlinePlan `json:"deadline,omitempty"`
}

// Choices returns the options without their display names.
func (p Plan) Choices() (choices []plan.Choice) {
	for _, option := range p.Options {
		choices = append(choices, option.Choice)
	}
	return choices
}

// Option is one way to make a cluster.
type Option struct {
	plan.Choice
	Infra string `json:"infra"`
}

// LaunchRequest is a task, and the cluster to run it on.
type LaunchRequest struct {
	// Cluster may be empty for Plan, which then makes up a name.
	Cluster string `json:"cluster,omitempty"`
	// Task is what Source says, if it is left out.
	Task *task.Task `json:"task,omitempty"`
	// Source is the task's YAML, which an admin policy is shown.
	Source task.Secret `json:"source,omitempty"`
	// YAML is the task for display, with secrets masked.
	YAML      string `json:"yaml,omitempty"`
	GitCommit string `json:"git_commit,omitempty"`
	// Options are the ones in the plan that the user agreed to.
	Options []Option `json:"options,omitempty"`

	RetryUntilUp bool `json:"retry_until_up,omitempty"`
	NoSetup      bool `json:"no_setup,omitempty"`
	Fast         bool `json:"fast,omitempty"`
	// ForJob makes Plan answer for a managed job, which waits for room within its owner's limits.
	ForJob bool `json:"for_job,omitempty"`
}

// Targets implements Targeted.
func (r LaunchRequest) Targets() []auth.Target { return targets(auth.ClusterKind, r.Cluster) }

// Tasks implements Uploading.
func (r LaunchRequest) Tasks() []*task.Task { return []*task.Task{r.Task} }

// ExecRequest is a task, and the running cluster to run it on.
type ExecRequest struct {
	LaunchRequest
	// Down has the cluster removed once it has been idle for its autostop time, or if it has none for a minute.
	Down bool `json:"down,omitempty"`
}

// Tasks implements Uploading. Of a task's files, exec syncs only the workdir.
func (r ExecRequest) Tasks() []*task.Task {
	if r.Task == nil {
		return nil
	}
	return []*task.Task{{Workdir: r.Task.Workdir, Secrets: r.Task.Secrets}}
}

// Plan works out where a task would run. It fails if there is no such place, unless the request will wait for one.
func (s *Service) Plan(ctx context.Context, call Call, req LaunchRequest, files Files, events event.Sink) (Plan, error) {
	m, err := s.admit(ctx, call, &req, files, req.planAction())
	if err != nil {
		return Plan{}, err
	}
	l := req.launch(files)
	if req.ForJob { // only now, as an admin policy returns the task with all its fields
		l.Task, l.ManagedBy = jobs.WithoutControllerFields(l.Task), "a job"
	}
	planned, err := m.Plan(ctx, l, events)
	switch {
	case err != nil:
		return Plan{}, err
	case planned.Existing != nil:
		return Plan{Cluster: planned.Name, Existing: new(describe(m, planned.Existing)), Emptied: planned.Emptied}, nil
	case req.RetryUntilUp && len(planned.Choices) == 0 && ctx.Err() == nil &&
		slices.ContainsFunc(planned.Refusals, func(r provider.Refusal) bool { return r.Broken }):
		// A place that could not be asked may have room, so the launch goes on asking.
		return Plan{Cluster: planned.Name, RuledOut: plan.Summarise(planned.Refusals, m.Describe)}, nil
	}
	result, err := PlanOf(ctx, m, planned.Name, planned.Choices, planned.Refusals)
	if err == nil && req.ForJob {
		result.Deadline, err = planDeadline(ctx, m, req.Task, planned.Choices)
	}
	return result, err
}

// planAction is what an admin policy is told of a plan. A rule for clusters must not reject a managed job.
func (r LaunchRequest) planAction() admission.Action {
	if r.ForJob {
		return admission.Action{Name: "jobs.launch", DryRun: true}
	}
	return admission.Action{Name: "launch", DryRun: true}
}

// PlanOf describes where a new cluster could go, and why not elsewhere. It fails if there is no such place.
func PlanOf(ctx context.Context, m *cluster.Manager, name string, choices []plan.Choice, refusals []provider.Refusal) (Plan, error) {
	if ctx.Err() != nil { // places that were still being asked have not refused
		return Plan{}, context.Cause(ctx)
	} else if len(choices) == 0 {
		return Plan{}, m.NoPlaceErrorFor(refusals)
	}
	result := Plan{
		Cluster: name, Leaders: plan.BestOfEach(choices), RuledOut: plan.Summarise(refusals, m.Describe), Ceiling: plan.Ceiling(choices),
	}
	for _, choice := range choices {
		result.Options = append(result.Options, Option{Choice: choice, Infra: m.Describe(choice.Offer.Place)})
	}
	return result, nil
}

// Launch makes or repairs the cluster, syncs files and submits the job. The job is nil if the task has no script.
func (s *Service) Launch(ctx context.Context, call Call, req LaunchRequest, files Files, events event.Sink) (job *Job, err error) {
	err = s.inOrder(ctx, call, req.Cluster, func(ctx context.Context, check checkFunc) error {
		m, err := s.admit(ctx, call, &req, files, admission.Action{Name: "launch"})
		if err != nil {
			return err
		}
		defer s.updateSSHConfig(ctx, m, call, events)
		m.CheckLaunch = check
		job, err = m.Launch(ctx, req.launch(files), events)
		return err
	})
	return job, err
}

// Exec syncs the workdir and submits the task's run script to a running cluster.
func (s *Service) Exec(ctx context.Context, call Call, req ExecRequest, files Files, events event.Sink) (*Job, error) {
	if err := refuseControllers("exec", req.Cluster); err != nil {
		return nil, err
	}
	if err := s.awaitLaunch(ctx, call, req.Cluster, events); err != nil {
		return nil, err
	}
	m, err := s.admit(ctx, call, &req.LaunchRequest, nil, admission.Action{Name: "exec", Down: req.Down})
	if err != nil {
		return nil, err
	}
	job, err := m.Exec(ctx, req.launch(files), events)
	if err == nil && req.Down {
		if err = removeWhenIdle(ctx, m, req.Cluster, events); err != nil {
			err = fmt.Errorf("the task was submitted, but %s will not remove itself: %w", req.Cluster, err)
		}
	}
	return job, err
}

func removeWhenIdle(ctx context.Context, m *cluster.Manager, name string, events event.Sink) error {
	c, err := m.Get(ctx, name)
	if err != nil {
		return err
	}
	autostop := *cmp.Or(c.Request.Autostop, &task.Autostop{IdleMinutes: 1})
	autostop.Down = true
	return m.SetAutostop(ctx, name, &autostop, events)
}

// admit updates a request as admission leaves it, and returns a manager for it.
func (s *Service) admit(
	ctx context.Context, call Call, req *LaunchRequest, files Files, action admission.Action,
) (*cluster.Manager, error) {
	admitted := req.forAdmission()
	m, err := s.Admitter.Admit(ctx, call, &admitted, files, action)
	req.update(admitted)
	return m, err
}

func (r LaunchRequest) forAdmission() admission.Request {
	return admission.Request{Cluster: r.Cluster, Task: r.Task, Source: r.Source, YAML: r.YAML, Choices: Plan{Options: r.Options}.Choices()}
}

func (r *LaunchRequest) update(admitted admission.Request) {
	r.Task, r.Source, r.YAML = admitted.Task, admitted.Source, admitted.YAML
	if admitted.Choices == nil {
		r.Options = nil
	}
}

func (r LaunchRequest) launch(files Files) cluster.Launch {
	admitted := r.forAdmission()
	l := admitted.ToLaunch(files)
	l.GitCommit, l.RetryUntilUp, l.NoSetup, l.Fast = r.GitCommit, r.RetryUntilUp, r.NoSetup, r.Fast
	return l
}
