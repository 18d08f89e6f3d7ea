package api

import (
	"context"

	"github.com/aloft-run/aloft/internal/admission"
)

// ApplyClientPolicy runs the caller's own admin policy on a request that is bound for a team's server.
func ApplyClientPolicy(ctx context.Context, op *Operation, in Invocation) (_ Invocation, err error) {
	switch req := in.Request.(type) {
	case *LaunchRequest:
		in.Call, *req, err = applyClientPolicy(ctx, in.Call, *req, admission.Action{Name: "launch", DryRun: op.Effect == Reads, AtClient: true})
	case *ServiceRequest:
		asked := req.Launch.Task.Service
		in.Call, req.Launch, err = applyClientPolicy(ctx, in.Call, req.Launch, admission.Action{
			Name: req.action(), DryRun: op.Effect == Reads, AtClient: true,
		})
		restoreService(req.Launch.Task.Service, asked)
	case *JobSubmission:
		entries := req.entries()
		for i := 0; i < len(entries) && err == nil; i++ {
			entry := entries[i]
			var call Call
			var changed LaunchRequest
			call, changed, err = applyClientPolicy(ctx, in.Call, entry.launchRequest(), admission.Action{Name: "jobs.launch", AtClient: true})
			*entry = (JobTaskRequest{changed.Task, changed.Source, changed.YAML})
			if i == len(entries)-1 {
				in.Call = call
			}
		}
	case *ExecRequest:
		in.Call, req.LaunchRequest, err = applyClientPolicy(ctx, in.Call, req.LaunchRequest, admission.Action{Name: "exec", AtClient: true})
	}
	return in, err
}

func applyClientPolicy(ctx context.Context, call Call, req LaunchRequest, action admission.Action) (Call, LaunchRequest, error) {
	call, changed, err := admission.ApplyPolicy(ctx, call, req.forAdmission(), action)
	req.update(changed)
	return call, req, err
}
