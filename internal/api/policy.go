package api

import (
	"context"

	"github.com/aloft-run/aloft/internal/admission"
)

// ClientPolicy runs the caller's own admin policy on requests that are bound for a server.
type ClientPolicy struct {
	// Python runs a policy that is a class.
	Python *admission.Interpreters
	// NoServerFollows means that the server is a controller, which has no policy.
	NoServerFollows bool
}

// Apply returns an invocation as the policy leaves it.
func (p ClientPolicy) Apply(ctx context.Context, op *Operation, in Invocation) (_ Invocation, err error) {
	switch req := in.Request.(type) {
	case *LaunchRequest:
		action := admission.Action{Name: "launch"}
		if op.Effect == Reads {
			action = req.planAction()
		}
		in.Call, *req, err = p.apply(ctx, in.Call, *req, action)
	case *ServiceRequest:
		asked := req.Launch.Task.Service
		in.Call, req.Launch, err = p.apply(ctx, in.Call, req.Launch, admission.Action{Name: req.action(), DryRun: op.Effect == Reads})
		restoreService(req.Launch.Task.Service, asked)
	case *JobSubmission:
		entries := req.entries()
		for i := 0; i < len(entries) && err == nil; i++ {
			entry := entries[i]
			var call Call
			var changed LaunchRequest
			call, changed, err = p.apply(ctx, in.Call, entry.launchRequest(), admission.Action{Name: "jobs.launch"})
			*entry = (JobTaskRequest{changed.Task, changed.Source, changed.YAML})
			if i == len(entries)-1 {
				in.Call = call
			}
		}
	case *ExecRequest:
		in.Call, req.LaunchRequest, err = p.apply(ctx, in.Call, req.LaunchRequest, admission.Action{Name: "exec", Down: req.Down})
	}
	return in, err
}

func (p ClientPolicy) apply(ctx context.Context, call Call, req LaunchRequest, action admission.Action) (Call, LaunchRequest, error) {
	action.AtClient, action.NoServerFollows = true, p.NoServerFollows
	call, changed, err := admission.ApplyPolicy(ctx, p.Python, call, req.forAdmission(), action)
	req.update(changed)
	return call, req, err
}
