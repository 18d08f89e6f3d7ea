package server

import (
	"encoding/json"
	"testing"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/serve"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

func TestWhatFailoverLeftIsClearedWithTheSettingsOfItsLaunch(t *testing.T) {
	t.Parallel()
	// One setting stands for those that pick an account.
	var submitters, servers leftovers
	f := start(t, "", func(env provider.Env) provider.Provider {
		if env.Config.DisableECC {
			return &submitters
		}
		return &servers
	})
	ctx, ann := t.Context(), f.member("ann", auth.Admin).User
	origin := auth.Origin{UserID: ann.ID}
	origin.Config.Overrides = []string{"nvidia_gpus: {disable_ecc: true}"}
	caller := must(f.Service.Accounts.SaveCaller(ctx, must(f.Service.Accounts.Resolve(ctx, origin))))

	// No controller here takes these up, as they are another server's.
	job := store.ManagedJob{Submission: "s", ServerOwner: "another", NumJobs: 1, Workspace: "default", Tasks: make([]store.JobTask, 2)}
	submission := jobs.Submission{Caller: caller, Tasks: []jobs.SubmittedTask{{Task: &task.Task{}}, {Task: &task.Task{}}}}
	must(0, f.state.AddJobs(ctx, job, must(json.Marshal(submission)), ""))
	must(0, f.state.AddService(ctx, store.Service{Name: "crew", Pool: true, ServerOwner: "another"}))
	must(f.state.AddServiceVersion(ctx, "crew", must(json.Marshal(serve.Spec{Caller: caller, Task: &task.Task{}}))))
	must(0, f.state.SaveReplica(ctx, store.Replica{Service: "crew", ID: 1, Cluster: "crew-1", Version: 1}))
	for name, managedBy := range map[string]string{"first": "job 1", "second": "task 1 of job 1", "crew-1": "pool crew", "dev": ""} {
		must(0, f.state.AddCluster(ctx, &store.Cluster{
			Name: name, ID: name, CloudName: name, OwnerID: ann.ID, Workspace: "default", ManagedBy: managedBy, Status: store.Up, EverUp: true,
			Offer: provider.Offer{Place: provider.Place{Provider: "another"}}, Tried: []provider.Place{{Provider: "fake"}},
		}, store.Keys{}))
	}

	must(0, f.clearTried(ctx))
	if theirs, own := submitters.terminated.Load(), servers.terminated.Load(); theirs != 3 || own != 1 {
		t.Errorf("%d were cleared with the submitter's settings and %d with the server's, want 3 and 1", theirs, own)
	}
	if left := must(f.state.ClustersWithTried(ctx)); len(left) > 0 {
		t.Errorf("%s still has something left in %v", left[0].Name, left[0].Tried)
	}
}
