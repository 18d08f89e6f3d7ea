package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/aloft-run/aloft/internal/base/errcode"
)

// DownloadJobLogs writes a file for each task of a managed job, or the controller's log, into a folder below dir.
func (c *Client) DownloadJobLogs(ctx context.Context, call Call, req JobLogsRequest, dir string) (id int, folder string, _ error) {
	req.Follow = false
	probe := req
	probe.Tail = 1
	job, err := c.JobLogs(ctx, call, probe, io.Discard, nil)
	if err != nil {
		return 0, "", err
	}
	folder = filepath.Join(dir, "managed_jobs", strconv.Itoa(job.ID))
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return 0, "", err
	}
	files := map[string]string{"run.log": req.Task}
	if req.Controller {
		files = map[string]string{"controller.log": ""}
	} else if req.Task == "" && len(job.Tasks) > 1 {
		clear(files)
		for index := range job.Tasks {
			files[fmt.Sprintf("task-%d.log", index)] = strconv.Itoa(index)
		}
	}
	for name, task := range files {
		file, err := os.Create(filepath.Join(folder, name))
		if err != nil {
			return 0, "", err
		}
		req.ID, req.Task = job.ID, task
		_, err = c.JobLogs(ctx, call, req, file, nil)
		if err := errors.Join(err, file.Close()); err != nil {
			return 0, "", err
		}
	}
	return job.ID, folder, nil
}

// JobsToFetch returns the IDs of the picked jobs, oldest first, less schedules and the jobs whose retry is picked too.
func (c *Client) JobsToFetch(ctx context.Context, call Call, picker JobPicker) (ids []int, _ error) {
	queue, err := c.ManagedJobs(ctx, call, JobQueueRequest{JobPicker: picker, MustMatch: true}, nil)
	if err != nil {
		return nil, err
	}
	picked := map[int]bool{}
	for _, job := range queue.Jobs { // newest first, so a retry comes before the job that it repeats
		picked[job.ID] = true
		if job.Schedule == nil && (!picked[job.RetriedBy] || slices.Contains(picker.IDs, job.ID)) {
			ids = append(ids, job.ID)
		}
	}
	if len(ids) == 0 {
		return nil, errcode.Errorf(errcode.NoSuchJob, "no such job has run yet; `aloft jobs queue` lists the jobs")
	}
	slices.Reverse(ids)
	return ids, nil
}
