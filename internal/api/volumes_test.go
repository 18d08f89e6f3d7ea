package api

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/serve"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/upload"
)

// disks is a provider whose volumes no pod has.
type disks struct{ provider.Provider }

func withDisks(provider.Env) provider.Provider { return disks{} }

func (disks) Traits() provider.Traits                                         { return provider.Traits{Name: "kubernetes"} }
func (disks) CreateVolume(context.Context, provider.Volume) error             { return nil }
func (disks) DeleteVolume(context.Context, provider.Volume, event.Sink) error { return nil }

func (disks) Offers(context.Context, provider.Request) ([]provider.Offer, []provider.Refusal) {
	return nil, []provider.Refusal{{Reason: "it has only disks"}}
}

func (disks) PlanVolume(_ context.Context, spec task.VolumeSpec) (provider.Volume, error) {
	return provider.Volume{VolumeSpec: spec, Place: provider.Place{Provider: "kubernetes"}}, nil
}

func (disks) AutoMounts(provider.Place) ([]config.AutoMount, error) { return nil, nil }

func (disks) InspectVolumes(_ context.Context, volumes []provider.Volume) []provider.VolumeState {
	return make([]provider.VolumeState, len(volumes))
}

func (s *team) callOf(name string) Call {
	user := must(s.AddUser(s.t.Context(), Call{}, AddUserRequest{Name: name}, nil))
	return must(s.Accounts.Resolve(s.t.Context(), auth.Origin{UserID: user.ID}))
}

func TestAVolumeStaysInItsWorkspace(t *testing.T) {
	s, ctx := newTeam(t, "workspaces: {lab: {private: true, allowed_users: [ann, cy]}}", withDisks), t.Context()
	ops, outsider, colleague := NewClient(s), s.callOf("bob"), s.callOf("cy")
	spec := task.VolumeSpec{Name: "data", Cloud: "kubernetes"}
	must(ops.ApplyVolume(ctx, s.call("lab"), spec, nil))

	if listed := must(ops.Volumes(ctx, outsider, VolumesRequest{}, nil)); len(listed) > 0 {
		t.Errorf("an outsider sees %+v", listed)
	}
	if _, err := ops.ApplyVolume(ctx, outsider, spec, nil); err == nil {
		t.Error("an outsider applied it")
	}
	mounting := &task.Task{NumNodes: 1, Resources: []task.Resources{{}}, Volumes: []task.Volume{{Path: "/v", Name: "data"}}}
	for _, err := range []error{
		second(ops.Plan(ctx, outsider, LaunchRequest{Task: mounting}, upload.LocalFiles{}, nil)),
		second(ops.Launch(ctx, outsider, LaunchRequest{Cluster: "c", Task: mounting}, upload.LocalFiles{}, nil)),
	} {
		if !strings.Contains(fmt.Sprint(err), `there is no volume "data"`) {
			t.Errorf("an outsider who mounts it got %v", err)
		}
	}
	if listed := must(ops.Volumes(ctx, colleague, VolumesRequest{}, nil)); len(listed) != 1 {
		t.Errorf("a colleague sees %+v", listed)
	}
	deletion := DeleteVolumesRequest{Names: []string{"data"}}
	for _, call := range []Call{outsider, colleague} {
		if _, err := ops.DeleteVolumes(ctx, call, deletion, nil); !errcode.Is(err, errcode.Forbidden) {
			t.Errorf("%s deleted it with %v", call.Caller.Name, err)
		}
	}
	must(ops.DeleteVolumes(ctx, s.call(""), deletion, nil))
}

func second[T any](_ T, err error) error { return err }

func TestStorageThatUnfinishedWorkWillMountIsInUse(t *testing.T) {
	s, ctx := newTeam(t, "", withDisks), t.Context()
	call, withMounts := s.call(""), s.call("")
	withMounts.Origin.Config.Overrides = []string{"kubernetes: {auto_mounts: [{volume_name: cache, mount_paths: [/cache]}]}"}
	stages := []JobTaskRequest{
		{Source: "run: 'true'"}, {Source: "{run: 'true', volumes: {/v: later}, file_mounts: {/b: 's3://results/run'}}"},
	}
	ids := must(s.LaunchJob(ctx, withMounts, JobSubmission{LaunchJobRequest{Tasks: stages}}, upload.LocalFiles{}, nil))
	for name, pool := range map[string]bool{"workers": true, "web": false} {
		spec := serve.Spec{Task: &task.Task{Volumes: []task.Volume{{Name: name}}}, Caller: must(s.Accounts.SaveCaller(ctx, call))}
		must(0, s.state.AddService(ctx, store.Service{Name: name, Pool: pool}))
		must(s.state.AddServiceVersion(ctx, name, must(json.Marshal(spec))))
	}

	users := map[string]string{"later": "job 1", "cache": "job 1", "workers": "pool workers", "web": "service web"}
	for name, user := range users {
		must(s.ApplyVolume(ctx, call, task.VolumeSpec{Name: name, Cloud: "kubernetes"}, nil))
		v := must(s.Volumes(ctx, call, VolumesRequest{Patterns: []string{name}}, nil))[0]
		_, err := s.DeleteVolumes(ctx, call, DeleteVolumesRequest{Names: []string{name}, Purge: true}, nil)
		if v.Status != VolumeInUse || !slices.Equal(v.UsedBy, []string{user}) || !strings.Contains(fmt.Sprint(err), "in use by "+user) {
			t.Errorf("%s is %s, used by %v, and deleting it gave %v", name, v.Status, v.UsedBy, err)
		}
	}
	must(0, s.state.SaveBucket(ctx, store.Bucket{URI: "s3://results", Name: "results", Store: "s3", OwnerID: s.ann.ID}))
	_, err := s.DeleteBuckets(ctx, call, DeleteBucketsRequest{URIs: []string{"s3://results"}}, nil)
	if !strings.Contains(fmt.Sprint(err), "job 1") {
		t.Errorf("deleting the bucket gave %v", err)
	}

	job := must(s.state.ClaimJob(ctx, ids[0]))
	job.Tasks[0].Status, job.Tasks[1].Status, job.Done = store.JobSucceeded, store.JobSucceeded, time.Now()
	must(0, s.state.SaveJob(ctx, job, job.Epoch))
	must(s.DeleteVolumes(ctx, call, DeleteVolumesRequest{Names: []string{"later", "cache"}}, nil))
}

func TestListsHideWhereOthersWorkRuns(t *testing.T) {
	s, ctx := newTeam(t, "workspaces: {lab: {private: true, allowed_users: [ann]}}", withDisks), t.Context()
	bob, place := s.callOf("bob"), provider.Place{Provider: "kubernetes", Scope: "hidden-namespace", Identity: "hidden-server"}
	attempt := store.JobAttempt{Placement: &store.Placement{Cluster: "train-1", Place: place, IPs: []string{"hidden-address"}}}
	job := store.ManagedJob{Submission: "s", NumJobs: 1, OwnerID: s.ann.ID, Workspace: "default"}
	job.Tasks = []store.JobTask{{Attempts: []store.JobAttempt{attempt}}}
	must(0, s.state.AddJobs(ctx, job, nil, ""))
	must(0, s.state.SaveBucket(ctx, store.Bucket{URI: "s3://shared", Name: "shared", OwnerID: bob.Caller.ID}))
	for name, workspace := range map[string]string{"dev": "default", "hidden-name": "lab"} {
		c := &store.Cluster{Name: name, ID: name, CloudName: name, OwnerID: s.ann.ID, Workspace: workspace}
		c.Offer.Place, c.Request.Buckets = place, []string{"s3://shared"}
		must(0, s.state.AddCluster(ctx, c, store.Keys{}))
	}
	queue := JobQueueRequest{JobPicker: JobPicker{AllUsers: true}}
	for shown, list := range map[string]any{
		"train-1": must(s.ManagedJobs(ctx, bob, queue, nil)),
		"dev":     must(s.Status(ctx, bob, StatusRequest{AllUsers: true}, nil)),
		"shared":  must(s.Buckets(ctx, bob, BucketsRequest{}, nil)),
	} {
		if text := string(must(json.Marshal(list))); strings.Contains(text, "hidden") || !strings.Contains(text, shown) {
			t.Errorf("bob is shown %s", text)
		}
	}
	if own := must(s.ManagedJobs(ctx, s.call(""), queue, nil)); len(own.Jobs[0].Tasks[0].Attempts[0].Placement.IPs) != 1 {
		t.Errorf("the owner is shown %+v", own)
	}
}
