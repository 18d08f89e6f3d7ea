// Package admission decides whether a caller may run a task, lets the admin policy change the task, and returns the cluster manager
// that runs it. Operations and controllers both go through it.
package admission

import (
	"cmp"
	"context"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/plan"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/upload"
)

// Request is a task that asks to be admitted.
type Request struct {
	// Cluster is the name that an admin policy is told, if there is one.
	Cluster string
	// Task is parsed from Source if it is nil. YAML is the task for display, with secrets masked.
	Task   *task.Task
	Source task.Secret
	YAML   string
	// Choices are the places that the caller agreed to. They are dropped if they cannot be trusted, or no longer fit the task.
	Choices []plan.Choice
}

// Parse sets Task, unless it is set.
func (r *Request) Parse(providers config.Providers) (err error) {
	if r.Task != nil {
		return nil
	}
	if r.Task, r.YAML, err = ParseOne(providers, "source", string(r.Source)); err == nil && r.Task.Config.YAML != "" {
		err = errcode.Errorf(errcode.Invalid, "send the task's config section under config.overrides, beside the request")
	}
	return err
}

// ToLaunch returns the launch of an admitted task.
func (r *Request) ToLaunch(files cluster.Files) cluster.Launch {
	return cluster.Launch{Name: r.Cluster, Task: r.Task, Files: files, YAML: r.YAML, Choices: r.Choices}
}

// Admit checks and completes a request, and returns a manager for it. It applies the
// admin policy, and trusts nothing that a client has worked out.
func (a *Admitter) Admit(
	ctx context.Context, call auth.Call, req *Request, files cluster.Files, action Action,
) (_ *cluster.Manager, err error) {
	if err := req.Parse(a.Accounts.Providers); err != nil {
		return nil, err
	}
	if err := checkTask(call, req.Task); err != nil {
		return nil, err
	}
	if err := req.Task.CheckUnmasked(); err != nil {
		return nil, errcode.Errorf(errcode.Invalid, "%v", err)
	}
	if call.Member != nil && call.RequestID != "" {
		req.Choices = nil // a client's could name any namespace, account or price
	}
	if call.Member != nil && call.Config.Server.AdminPolicy != "" {
		// What comes back from the policy is trusted, so what goes to it must pass too.
		said, _, err := ParseOne(a.Accounts.Providers, "source", cmp.Or(string(req.Source), req.YAML))
		if err == nil {
			said.RestoreWebhooks(req.Task)
			err = checkTask(call, said)
		}
		if err != nil {
			return nil, err
		}
	}
	inProcess := a.Accounts.Hosting == nil
	action.AtClient, action.NoServerFollows = inProcess, inProcess
	if call, *req, err = ApplyPolicy(ctx, &a.Interpreters, call, *req, action); err != nil {
		return nil, err
	}
	if err := upload.Check(req.Task, files); err != nil {
		return nil, err
	}
	return a.Manager(ctx, call)
}

// ParseOne parses a file that must hold one task, and returns its text for display too.
func ParseOne(providers config.Providers, name, text string) (*task.Task, string, error) {
	file, err := task.Parse(name, []byte(text), task.Options{Providers: providers})
	if err != nil {
		return nil, "", err
	} else if len(file.Tasks) != 1 || file.Group != nil {
		return nil, "", errcode.Errorf(errcode.Invalid, "%s must hold one task", name)
	}
	return file.Tasks[0].Task, file.Tasks[0].YAML, nil
}

// checkTask refuses what the parser would have, as a task may have been written as JSON, and what its caller may not ask.
func checkTask(call auth.Call, t *task.Task) error {
	const maxNodes, maxCandidates = 10_000, 1000
	if t.NumNodes < 1 || t.NumNodes > maxNodes {
		return errcode.Errorf(errcode.Invalid, "a task needs from 1 to %d nodes", maxNodes)
	} else if len(t.Resources) < 1 || len(t.Resources) > maxCandidates {
		return errcode.Errorf(errcode.Invalid, "a task needs from 1 to %d candidates under resources", maxCandidates)
	}
	if err := cmp.Or(t.CheckResults(), t.CheckDeadline()); err != nil {
		return errcode.Errorf(errcode.Invalid, "%v", err)
	}
	var labels []map[string]string
	for _, r := range t.Resources {
		if r.Accelerator.Count < 0 || r.CPUs.Value < 0 || r.MemoryGB.Value < 0 {
			return errcode.Errorf(errcode.Invalid, "a task's resources cannot be negative")
		}
		if err := call.Needs(auth.Admin, "resources.priority_class, which can evict others' work,"); err != nil && r.PriorityClass != "" {
			return err
		}
		labels = append(labels, r.Labels)
	}
	for _, v := range t.Volumes {
		if err := CheckVolume(call, v.Ephemeral); err != nil {
			return err
		}
	}
	return checkLabels(call, labels...)
}

// CheckVolume refuses a volume that only an admin may ask for.
func CheckVolume(call auth.Call, v task.VolumeSpec) error {
	if v.HostPath != "" || v.UseExisting || v.Namespace != "" {
		if err := call.Needs(auth.Admin, "a volume with host_path, use_existing or namespace, which can open what is not yours,"); err != nil {
			return err
		}
	}
	return checkLabels(call, v.Labels)
}

func checkLabels(call auth.Call, sets ...map[string]string) error {
	if call.Needs(auth.Admin, "") == nil {
		return nil
	}
	for _, labels := range sets {
		for key := range labels {
			if err := config.CheckPlainKey(key); err != nil {
				return err
			}
		}
	}
	return nil
}
