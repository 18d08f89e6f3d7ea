package api

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/admission"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/managed"
	"github.com/aloft-run/aloft/internal/serve"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// plannedUse is the storage that a managed job, a pool or a service will mount on its next cluster. It may have no cluster now.
type plannedUse struct {
	// user names it, as in "job 7".
	user    string
	volumes []string
	buckets []*task.Bucket
}

type plannedUses []plannedUse

func (all plannedUses) users(uses func(plannedUse) bool) (names []string) {
	for _, use := range all {
		if uses(use) && !slices.Contains(names, use.user) {
			names = append(names, use.user)
		}
	}
	return names
}

func (all plannedUses) ofVolume(name string) []string {
	return all.users(func(use plannedUse) bool { return slices.Contains(use.volumes, name) })
}

func (all plannedUses) ofBucket(record store.Bucket) []string {
	return all.users(func(use plannedUse) bool {
		return slices.ContainsFunc(use.buckets, func(b *task.Bucket) bool {
			return b.Name == record.Name && (b.Store == "" || b.Store == record.Store) || strings.HasPrefix(b.URI+"/", record.URI+"/")
		})
	})
}

// InUseError refuses to delete storage that unfinished work will mount.
func InUseError(storage string, users []string) error {
	return fmt.Errorf("%s is in use by %s; end that first, with `aloft jobs cancel`, `aloft jobs pool down` or `aloft serve down`",
		storage, strings.Join(users, ", "))
}

// plannedUses reads what all unfinished work was submitted with.
func (s *Service) plannedUses(ctx context.Context, call Call) (plannedUses, error) {
	state, err := s.Store(ctx)
	if err != nil {
		return nil, err
	}
	ofJobs, err := s.usesOfJobs(ctx, state, call)
	if err != nil {
		return nil, err
	}
	ofServices, err := s.usesOfServices(ctx, state, call)
	return append(ofJobs, ofServices...), err
}

func (s *Service) usesOfJobs(ctx context.Context, state *store.Store, call Call) (all plannedUses, _ error) {
	open, err := state.Jobs(ctx, store.JobFilter{Unfinished: true})
	if err != nil {
		return nil, err
	}
	for _, job := range slices.Backward(open) {
		if job.Pool != "" {
			continue // it has the pool's mounts, and none of its own
		}
		sub, err := s.submissions(state).Read(ctx, job.Submission)
		if is[*jobs.RefusedError](err) {
			continue // it has just ended, or cannot run
		} else if err != nil {
			return nil, err
		}
		use := plannedUse{user: nameIn(call, job.Workspace, fmt.Sprint("job ", job.ID))}
		for i, entry := range sub.Variant(job.Rank) {
			if job.Tasks[i].Status.Ended() {
				continue
			}
			use.add(entry.Task, s.Accounts.SavedConfig(state, sub.Caller, entry.Task))
			// This is the task as the admin policy left it. It does not parse if it was cut short for display.
			if admitted, _, err := admission.ParseOne(s.Providers(), "the task", job.Tasks[i].YAML); err == nil {
				use.add(admitted, nil)
			}
		}
		all = append(all, use)
	}
	return all, nil
}

func (s *Service) usesOfServices(ctx context.Context, state *store.Store, call Call) (all plannedUses, _ error) {
	services, err := state.Services(ctx)
	if err != nil {
		return nil, err
	}
	for _, service := range services {
		// Earlier versions than the active one launch no more replicas.
		records, err := state.ServiceVersions(ctx, service.Name, service.Progress.Active-1)
		if err != nil {
			return nil, err
		}
		use := plannedUse{user: nameIn(call, service.Workspace, managed.ServiceOwner(service.Name, service.Pool).String())}
		for _, record := range records {
			if version, err := serve.ReadVersion(record); err == nil { // one that is damaged launches nothing
				use.add(version.Task, s.Accounts.SavedConfig(state, version.Caller, version.Task))
			}
		}
		all = append(all, use)
	}
	return all, nil
}

func (use *plannedUse) add(t *task.Task, settings *config.Config) {
	for _, volume := range t.Volumes {
		use.volumes = append(use.volumes, volume.Name)
	}
	for _, mount := range t.FileMounts {
		if mount.Bucket != nil {
			use.buckets = append(use.buckets, mount.Bucket)
		}
	}
	if settings != nil {
		volumes, _ := settings.Volumes()
		use.volumes = append(use.volumes, volumes...)
	}
}

// nameIn hides the name of what is in a workspace that the caller may not use.
func nameIn(c Call, workspace, name string) string {
	if c.Sees(workspace) {
		return name
	}
	return cluster.HiddenUser
}
