package api

import (
	"cmp"
	"context"
	"fmt"
	"reflect"

	"github.com/aloft-run/aloft/internal/api/adminpolicy"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/credentials/bundle"
	"github.com/aloft-run/aloft/internal/task"
)

// policyAction is what an admin policy is told is being done.
type policyAction struct {
	// name is SkyPilot's for the request.
	name             string
	dryRun, atClient bool
}

// ApplyClientPolicy runs the caller's own admin policy on a request that is bound for a team's server.
func ApplyClientPolicy(ctx context.Context, op *Operation, in Invocation) (_ Invocation, err error) {
	switch req := in.Request.(type) {
	case *LaunchRequest:
		in.Call, *req, err = applyPolicy(ctx, in.Call, *req, policyAction{name: "launch", dryRun: op.Effect == Reads, atClient: true})
	case *ServiceRequest:
		asked := req.Launch.Task.Service
		in.Call, req.Launch, err = applyPolicy(ctx, in.Call, req.Launch, policyAction{name: req.action(), dryRun: op.Effect == Reads, atClient: true})
		restoreService(req.Launch.Task.Service, asked)
	case *JobSubmission:
		for i := 0; i < len(req.LaunchJobRequest.Tasks) && err == nil; i++ {
			entry := &req.LaunchJobRequest.Tasks[i]
			var call Call
			var changed LaunchRequest
			call, changed, err = applyPolicy(ctx, in.Call, entry.launchRequest(), policyAction{name: "jobs.launch", atClient: true})
			if *entry = (JobTaskRequest{changed.Task, changed.Source, changed.YAML}); i == len(req.LaunchJobRequest.Tasks)-1 {
				in.Call = call
			}
		}
	case *ExecRequest:
		in.Call, req.LaunchRequest, err = applyPolicy(ctx, in.Call, req.LaunchRequest, policyAction{name: "exec", atClient: true})
	}
	return in, err
}

// applyPolicy has the admin policy, if there is one, rewrite or reject a task and its config.
// The task is then the one that the policy returned, so it does not matter whether Source was true to it.
func applyPolicy(ctx context.Context, call Call, req LaunchRequest, action policyAction) (Call, LaunchRequest, error) {
	address := call.Config.Server.AdminPolicy
	if address == "" {
		return call, req, nil
	}
	var report yamlfile.Report
	documents := report.Parse("the task", []byte(cmp.Or(string(req.Source), req.YAML)))
	if len(documents) != 1 || report.Err() != nil {
		return call, req, errorf(Invalid, "an admin policy is in force, so the request needs the task's YAML as its source")
	}
	// But for its hooks, the task's config section is already part of the config, and has been checked there.
	root := documents[0]
	hooks := root.Get("config").Get("hooks")
	if root.Delete("config"); hooks != nil {
		root.Add("config", report.NewMap(root.Pos))
		root.Get("config").Add("hooks", hooks)
	}

	question := adminpolicy.Question{
		Task: root.YAML(), Config: call.Config.Flat(), UserID: call.Caller.ID, UserName: call.Caller.Name,
		Action: action.name, Cluster: req.Cluster, DryRun: action.dryRun, AtClient: action.atClient,
	}
	if a := req.Task.Autostop; a != nil && !a.Off {
		question.IdleMinutes, question.Down = &a.IdleMinutes, a.Down
	}
	answer, err := adminpolicy.Ask(ctx, address, question)
	if is[*adminpolicy.RejectedError](err) {
		return call, req, errorf(Forbidden, "%v", err)
	} else if err != nil {
		return call, req, err
	}

	t, shown, err := parseOne("the admin policy's task", answer.Task)
	if err != nil {
		return call, req, err
	}
	asked, _, _ := parseOne("the task", question.Task) // without it, nothing is restored
	restore(t, cmp.Or(asked, &task.Task{}), req.Task)
	if call.Config, err = call.Config.Rewrite(answer.Config, t.Config, task.ControllerRules()); err != nil {
		return call, req, fmt.Errorf("applying the admin policy: %w", err)
	}
	if t.NumNodes != req.Task.NumNodes || !reflect.DeepEqual(t.Resources, req.Task.Resources) {
		req.Options = nil
	}
	req.Task, req.Source, req.YAML = t, task.Secret(answer.Task), shown
	return call, req, nil
}

// restore puts back into a policy's task what it was not shown: secrets, and where local paths lead.
func restore(t, asked, original *task.Task) {
	for name, value := range t.Envs {
		if known, ok := original.Envs[name]; ok && value == task.Redacted {
			t.Envs[name] = known
		}
	}
	for name, value := range t.Secrets {
		if known, ok := original.Secrets[name]; ok && string(value) == task.Redacted {
			t.Secrets[name] = known
		}
	}
	for _, name := range t.Credentials {
		if known, ok := original.Secrets[bundle.Variable(name)]; ok {
			if t.Secrets == nil {
				t.Secrets = map[string]task.Secret{}
			}
			t.Secrets[bundle.Variable(name)] = known
		}
	}
	t.Name = cmp.Or(t.Name, original.Name)
	if t.Workdir == asked.Workdir && t.Workdir.Ref == original.Workdir.Ref && t.Workdir.URL == task.MaskURL(original.Workdir.URL) &&
		(t.Workdir.Path == "") == (original.Workdir.Path == "") {
		t.Workdir = original.Workdir
	}
	if written, located := localSources(asked), localSources(original); len(written) == len(located) {
		leads := map[string]string{}
		for i := range written {
			leads[*written[i]] = *located[i]
		}
		for _, path := range localSources(t) {
			*path = cmp.Or(leads[*path], *path)
		}
	}
}
