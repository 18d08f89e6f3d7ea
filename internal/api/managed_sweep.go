package api

import (
	"context"
	"slices"
	"strings"

	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// maxAfterRanges bounds the separate ranges of IDs that a job waits for, which each of a submission's records holds.
const maxAfterRanges = 2000

// Size is the number of jobs that the request makes.
func (r LaunchJobRequest) Size() int { return max(r.NumJobs, r.Sweep.Size()) }

// SetTasks gives the request the tasks of a file, and its sweep.
func (r *LaunchJobRequest) SetTasks(file *task.File) {
	variants := make([][]JobTaskRequest, 1+len(file.Variants))
	for v, documents := range slices.Concat([][]task.Document{file.Tasks}, file.Variants) {
		for i, document := range documents {
			// Only the first variant has been given the caller's credentials.
			document.Name, document.Secrets = file.TaskName(i), file.Tasks[i].Secrets
			variants[v] = append(variants[v], JobTaskRequest{Task: document.Task, Source: document.Source, YAML: document.YAML})
		}
	}
	r.Tasks, r.Variants, r.Sweep = variants[0], variants[1:], file.Sweep
}

// variants is Tasks, followed by Variants.
func (r LaunchJobRequest) variants() [][]JobTaskRequest {
	return slices.Concat([][]JobTaskRequest{r.Tasks}, r.Variants)
}

// entries points at each task of each variant.
func (r LaunchJobRequest) entries() (all []*JobTaskRequest) {
	for _, tasks := range r.variants() {
		for i := range tasks {
			all = append(all, &tasks[i])
		}
	}
	return all
}

// completeSweep checks a request's sweep, and parses the tasks that came as text, which may use the sweep's variables.
func (s *Service) completeSweep(req *LaunchJobRequest) error {
	if err := req.Sweep.Check(); err != nil {
		return errcode.Errorf(errcode.Invalid, "%v", err)
	}
	for i := 0; i < len(req.Tasks) && len(req.Sweep) > 0; i++ {
		if req.Tasks[i].Task != nil {
			continue
		}
		file, err := task.Parse("source", []byte(req.Tasks[i].Source), task.Options{Providers: s.Providers(), Sweep: req.Sweep})
		switch {
		case err != nil:
			return err
		case len(file.Tasks) != 1 || file.Group != nil:
			return errcode.Errorf(errcode.Invalid, "source must hold one task")
		case len(req.Tasks) == 1 && file.Tasks[0].Config.YAML != "":
			return errConfigInSource()
		case len(req.Tasks) == 1:
			req.SetTasks(file)
		case len(file.Variants) > 0:
			return errcode.Errorf(errcode.Invalid,
				"task %d has the swept variable %s in its workdir, mounts or volumes; send the parsed tasks with their variants",
				i, file.Sweep.Variants()[0].Name)
		default:
			req.Tasks[i].Task, req.Tasks[i].Source, req.Tasks[i].YAML = file.Tasks[0].Task, file.Tasks[0].Source, file.Tasks[0].YAML
		}
	}
	misshapen := func(tasks []JobTaskRequest) bool {
		return len(tasks) != len(req.Tasks) || slices.ContainsFunc(tasks, func(entry JobTaskRequest) bool { return entry.Task == nil })
	}
	if 1+len(req.Variants) != req.Sweep.Variants().Size() || slices.ContainsFunc(req.Variants, misshapen) ||
		len(req.entries()) > task.MaxVariantTasks {
		return errcode.Errorf(errcode.Invalid,
			"variants needs the parsed tasks for each further combination of the substituted variables, and at most %d in all", task.MaxVariantTasks)
	}
	return nil
}

// jobsOf returns the record of each job of a request. The variants are the admitted tasks, with their whole text.
func jobsOf(
	req LaunchJobRequest, common store.ManagedJob, variants [][]store.JobTask, after IDRanges, schedule *store.JobSchedule,
) ([]store.ManagedJob, error) {
	all, room := make([]store.ManagedJob, req.Size()), shownYAML/len(req.Tasks)
	for rank := range all {
		job, values := common, task.MaskEnvs(req.Sweep.Point(rank))
		job.Rank, job.Variant = rank, req.Sweep.Variant(rank)
		job.Tasks = slices.Clone(variants[job.Variant])
		for _, axis := range req.Sweep {
			job.Values = append(job.Values, store.JobValue{Name: axis.Name, Value: cutText(values[axis.Name], shownValue)})
		}
		for i := range job.Tasks {
			t := &job.Tasks[i]
			if len(values) > 0 && len(t.YAML) > room { // it is too long to rewrite for each job, and must not show another's values
				t.YAML, _, _ = strings.Cut(t.YAML[:room], "\nenvs:")
			} else if len(values) > 0 {
				t.YAML = task.WithEnvs(t.YAML, values)
			}
			t.YAML = cutText(t.YAML, room)
		}
		if err := jobs.Hold(&job, after, schedule); err != nil {
			return nil, errcode.Errorf(errcode.Invalid, "%v", err)
		}
		all[rank] = job
	}
	return all, nil
}

func cutText(text string, size int) string {
	return strings.ToValidUTF8(text[:min(len(text), size)], "")
}

// prerequisites returns the jobs that a new job is to wait for. It refuses one that will never succeed.
func prerequisites(ctx context.Context, state *store.Store, call Call, after JobPicker) (IDRanges, error) {
	if !after.IsSpecific() {
		return nil, nil
	}
	found, err := after.pick(ctx, state, call)
	if err == nil {
		found, err = latestRetries(ctx, state, store.RangesOf(idsOf(found)))
	}
	if err != nil {
		return nil, err
	}
	for _, job := range found {
		if job.IsSchedule {
			return nil, errcode.Errorf(errcode.Invalid, "--after: job %d is a schedule, which never succeeds; name one of its runs", job.ID)
		} else if job.Status.Ended() && job.Status != store.JobSucceeded {
			return nil, errcode.Errorf(errcode.Invalid, "--after: job %d is %s; `aloft jobs retry %[1]d` runs it again", job.ID, job.Status)
		}
	}
	ranges := store.RangesOf(idsOf(found))
	if len(ranges) > maxAfterRanges {
		return nil, errcode.Errorf(errcode.Invalid, "--after: the jobs fall into over %d separate ranges; wait for fewer", maxAfterRanges)
	}
	return ranges, nil
}
