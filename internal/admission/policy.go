package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"

	"github.com/aloft-run/aloft/internal/admission/adminpolicy"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/mask"
	"github.com/aloft-run/aloft/internal/base/yamlfile"
	"github.com/aloft-run/aloft/internal/credentials/bundle"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/upload"
)

// Action is what an admin policy is told is being done.
type Action struct {
	// Name is SkyPilot's for the request.
	Name             string
	DryRun, AtClient bool
	// Down means that the request has its cluster removed when idle, whatever the task says.
	Down bool
	// NoServerFollows means that the client is the last to ask its policy.
	NoServerFollows bool
}

// Interpreters runs the policies that are Python classes.
type Interpreters = adminpolicy.Interpreters

// ApplyPolicy has the admin policy, if there is one, rewrite or reject a task and its config.
// The task is then the one that the policy returned, so it does not matter whether Source was true to it.
func ApplyPolicy(ctx context.Context, python *Interpreters, call auth.Call, req Request, action Action) (auth.Call, Request, error) {
	rules := call.Config.Server
	if rules.AdminPolicy == "" {
		return call, req, nil
	}
	call, req, err := askPolicy(ctx, python, rules.AdminPolicy, call, req, action)
	if err == nil && action.NoServerFollows && rules.HasPythonPolicy() {
		// SkyPilot always has a server, so many classes act only on its side.
		action.AtClient = false
		return askPolicy(ctx, python, rules.AdminPolicy, call, req, action)
	}
	return call, req, err
}

func askPolicy(
	ctx context.Context, python *Interpreters, policy string, call auth.Call, req Request, action Action,
) (auth.Call, Request, error) {
	var report yamlfile.Report
	documents := report.Parse("the task", []byte(cmp.Or(string(req.Source), req.YAML)))
	if len(documents) != 1 || report.Err() != nil {
		return call, req, errcode.Errorf(errcode.Invalid, "an admin policy is in force, so the request needs the task's YAML as its source")
	}
	// But for its hooks, the task's config section is already part of the config, and has been checked there.
	root := documents[0]
	hooks := root.Get("config").Get("hooks")
	root.Delete("config")
	if hooks != nil {
		root.Add("config", report.NewMap(root.Pos))
		root.Get("config").Add("hooks", hooks)
	}

	question := adminpolicy.Question{
		Task: root.YAML(), Config: call.Config.Flat(), UserID: call.Caller.ID, UserName: call.Caller.Name,
		Action: action.Name, Cluster: req.Cluster, DryRun: action.DryRun, AtClient: action.AtClient, Down: action.Down,
	}
	if a := req.Task.Autostop; a != nil && !a.Off {
		question.IdleMinutes, question.Down = &a.IdleMinutes, a.Down || action.Down
	}
	answer, err := adminpolicy.Ask(ctx, python, policy, call.Vars, question)
	if _, rejected := errors.AsType[*adminpolicy.RejectedError](err); rejected {
		return call, req, errcode.WithKind(errcode.RejectedByPolicy, errcode.Errorf(errcode.Forbidden, "%v", err))
	} else if err != nil {
		return call, req, err
	}

	providers := call.Config.Providers()
	t, shown, err := ParseOne(providers, "the admin policy's task", answer.Task)
	if err != nil {
		return call, req, err
	}
	asked, _, _ := ParseOne(providers, "the task", question.Task) // without it, nothing is restored
	restore(t, cmp.Or(asked, &task.Task{}), req.Task)
	if action.AtClient {
		if err := locate(t, call.Vars); err != nil {
			return call, req, fmt.Errorf("applying the admin policy: %w", err)
		}
	}
	if call.Config, err = call.Config.Rewrite(answer.Config, t.Config, task.ControllerRules()); err != nil {
		return call, req, fmt.Errorf("applying the admin policy: %w", err)
	}
	if t.NumNodes != req.Task.NumNodes || !reflect.DeepEqual(t.Resources, req.Task.Resources) {
		req.Choices = nil
	}
	req.Task, req.Source, req.YAML = t, task.Secret(answer.Task), shown
	return call, req, nil
}

// locate makes absolute the local paths that a policy has added, as the parser has the user's own.
func locate(t *task.Task, vars environ.Vars) (err error) {
	for _, path := range append(upload.LocalSources(t), &t.Workdir.Path) {
		if *path != "" && err == nil {
			*path, err = filepath.Abs(vars.ExpandHome(*path))
		}
	}
	return err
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
	t.RestoreWebhooks(original)
	t.Name, t.PriceCeiling = cmp.Or(t.Name, original.Name), original.PriceCeiling
	if t.Workdir == asked.Workdir && t.Workdir.Ref == original.Workdir.Ref && t.Workdir.URL == mask.URL(original.Workdir.URL) &&
		(t.Workdir.Path == "") == (original.Workdir.Path == "") {
		t.Workdir = original.Workdir
	}
	if written, located := upload.LocalSources(asked), upload.LocalSources(original); len(written) == len(located) {
		leads := map[string]string{}
		for i := range written {
			leads[*written[i]] = *located[i]
		}
		for _, path := range upload.LocalSources(t) {
			*path = cmp.Or(leads[*path], *path)
		}
	}
}
