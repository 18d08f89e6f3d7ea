package api

import (
	"cmp"
	"context"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/task"
)

// admit makes a request fit to act on, and returns a manager for it. It applies the
// admin policy, and trusts nothing that a client has worked out.
func (s *Service) admit(ctx context.Context, call Call, req *LaunchRequest, files Files, action policyAction) (_ *cluster.Manager, err error) {
	if req.Task == nil {
		if req.Task, req.YAML, err = parseOne("source", string(req.Source)); err != nil {
			return nil, err
		} else if req.Task.Config.YAML != "" {
			return nil, errorf(Invalid, "send the task's config section under config.overrides, beside the request")
		}
	}
	if err := checkTask(call, req.Task); err != nil {
		return nil, err
	}
	if err := req.Task.CheckUnmasked(); err != nil {
		return nil, errorf(Invalid, "%v", err)
	}
	if call.Member != nil && call.RequestID != "" {
		req.Options = nil // a client's could name any namespace, account or price
	}
	if call.Member != nil && call.Config.Server.AdminPolicy != "" {
		// What comes back from the policy is trusted, so what goes to it must pass too.
		said, _, err := parseOne("source", cmp.Or(string(req.Source), req.YAML))
		if err == nil {
			err = checkTask(call, said)
		}
		if err != nil {
			return nil, err
		}
	}
	action.atClient = s.hosting == nil
	if call, *req, err = applyPolicy(ctx, call, *req, action); err != nil {
		return nil, err
	}
	if err := checkUploaded(req.Task, files); err != nil {
		return nil, err
	}
	return s.manager(ctx, call)
}

func parseOne(name, text string) (*task.Task, string, error) {
	file, err := task.Parse(name, []byte(text), task.Options{})
	if err != nil {
		return nil, "", err
	} else if len(file.Tasks) != 1 || file.Group != nil {
		return nil, "", errorf(Invalid, "%s must hold one task", name)
	}
	return file.Tasks[0].Task, file.Tasks[0].YAML, nil
}

// checkTask refuses what the parser would have, as a task may have been written as JSON, and what its caller may not ask.
func checkTask(call Call, t *task.Task) error {
	const maxNodes, maxCandidates = 10_000, 1000
	if t.NumNodes < 1 || t.NumNodes > maxNodes || len(t.Resources) < 1 || len(t.Resources) > maxCandidates {
		return errorf(Invalid, "a task needs from 1 to %d nodes, and from 1 to %d candidates under resources", maxNodes, maxCandidates)
	}
	var labels []map[string]string
	for _, r := range t.Resources {
		if r.Accelerator.Count < 0 || r.CPUs.Value < 0 || r.MemoryGB.Value < 0 {
			return errorf(Invalid, "a task's resources cannot be negative")
		}
		if err := call.Needs(Admin, "resources.priority_class, which can evict others' work,"); err != nil && r.PriorityClass != "" {
			return err
		}
		labels = append(labels, r.Labels)
	}
	for _, v := range t.Volumes {
		if err := checkVolume(call, v.Ephemeral); err != nil {
			return err
		}
	}
	return checkLabels(call, labels...)
}

func checkVolume(call Call, v task.VolumeSpec) error {
	if v.HostPath != "" || v.UseExisting || v.Namespace != "" {
		if err := call.Needs(Admin, "a volume with host_path, use_existing or namespace, which can open what is not yours,"); err != nil {
			return err
		}
	}
	return checkLabels(call, v.Labels)
}

func checkLabels(call Call, sets ...map[string]string) error {
	if call.Needs(Admin, "") == nil {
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
