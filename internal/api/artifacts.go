package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft-run/aloft/internal/artifacts"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// maxListedArtifacts bounds a listing. An archive has them all.
const maxListedArtifacts = 10_000

// ArtifactsWait is how long machines that cannot stop keep a job's artifacts for a controller that is away.
const ArtifactsWait = jobs.ArtifactsWait

// ArtifactsRequest picks some of the artifacts of a managed job.
type ArtifactsRequest struct {
	ID int `json:"id"`
	// Path is a path or a pattern, and is empty for all. In a job of several tasks, it starts with a task's name.
	Path string `json:"path,omitempty"`
	// Wait waits for the job to end. A job that is being cancelled, or whose artifacts are being collected, is waited for in any case.
	Wait bool `json:"wait,omitempty"`
}

func (r ArtifactsRequest) subject() string { return strconv.Itoa(r.ID) }

// DownloadArtifactsRequest is the request of DownloadArtifacts.
type DownloadArtifactsRequest struct {
	ArtifactsRequest
	// Raw sends the contents of a single file, and no archive.
	Raw bool `json:"raw,omitempty"`
}

// Artifact is a file or a link that was kept of a job.
type Artifact struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
	Link string `json:"link,omitempty"`
}

// ArtifactList is the result of JobArtifacts.
type ArtifactList struct {
	Files []Artifact `json:"files"`
	// More means that there are too many to list.
	More bool `json:"more,omitempty"`
}

// JobArtifacts lists the files that were kept of a job.
func (s *Service) JobArtifacts(ctx context.Context, call Call, req ArtifactsRequest, events event.Sink) (ArtifactList, error) {
	picked, err := s.selectArtifacts(ctx, call, req, events)
	list := ArtifactList{Files: []Artifact{}}
	for _, f := range picked.Files {
		if f.Mode.IsDir() {
			continue
		}
		if list.More = len(list.Files) == maxListedArtifacts; list.More {
			break
		}
		list.Files = append(list.Files, Artifact{Path: f.Path, Size: f.Size, Link: f.Link})
	}
	return list, err
}

// DownloadArtifacts writes a job's artifacts as a tar archive. Its names start at what the path names, or at the first wildcard.
func (s *Service) DownloadArtifacts(
	ctx context.Context, call Call, req DownloadArtifactsRequest, w io.Writer, events event.Sink,
) (None, error) {
	picked, err := s.selectArtifacts(ctx, call, req.ArtifactsRequest, events)
	if err != nil {
		return None{}, err
	} else if req.Raw {
		return None{}, picked.WriteFile(w)
	}
	return None{}, picked.WriteArchive(w)
}

// selectArtifacts fails if the request picks nothing, and warns of what the job's tasks left out.
func (s *Service) selectArtifacts(
	ctx context.Context, call Call, req ArtifactsRequest, events event.Sink,
) (none artifacts.Selection, _ error) {
	state, err := s.Store(ctx)
	if err != nil {
		return none, err
	}
	job, err := s.awaitArtifacts(ctx, state, call, req, events)
	if err != nil {
		return none, err
	}
	files, err := artifacts.List(ctx, state, job)
	if err != nil {
		return none, err
	}
	for _, t := range job.Tasks {
		for _, why := range t.Artifacts.LeftOut {
			events.Warnf("Artifacts of job %d (%s): %s.", job.ID, t.Name, why)
		}
	}
	picked, err := artifacts.Select(files, req.Path)
	switch ended := job.Status().Ended(); {
	case err != nil:
		return none, err
	case len(picked.Files) > 0 && !ended:
		events.Warnf("Job %d has not ended, so only its finished tasks have artifacts.", job.ID)
	case len(picked.Files) > 0:
	case !ended:
		return none, errcode.Errorf(errcode.NotFound, "job %d is %s, and artifacts are kept when it ends; pass --wait", job.ID, job.Status())
	case len(files) == 0:
		return none, errcode.Errorf(errcode.NotFound, "job %d is %s, and has no artifacts", job.ID, job.Status())
	default:
		return none, errcode.Errorf(errcode.NotFound, "job %d has no artifact %q; it has %s", job.ID, req.Path, topArtifacts(files))
	}
	return picked, nil
}

func topArtifacts(files []artifacts.File) string {
	const most = 10
	var names []string
	for _, f := range files {
		if len(names) == most {
			return strings.Join(names, ", ") + " and more"
		} else if !strings.Contains(f.Path, "/") {
			names = append(names, fmt.Sprintf("%q", f.Path))
		}
	}
	return strings.Join(names, ", ")
}

// awaitArtifacts returns a job of the caller's once no artifacts that the request wants are still to come.
func (s *Service) awaitArtifacts(
	ctx context.Context, state *store.Store, call Call, req ArtifactsRequest, events event.Sink,
) (*store.ManagedJob, error) {
	for told := false; ; told = true {
		changed := s.JobSignals.Changed(req.ID).Next()
		job, err := usableJob(ctx, state, call, req.ID)
		if err != nil {
			return nil, err
		}
		awaitsEnd := (req.Wait || job.Cancel != nil) && !job.Status().Ended()
		switch {
		case !slices.ContainsFunc(job.Tasks, func(t store.JobTask) bool { return t.Rules.Artifacts }):
			return nil, errcode.Errorf(errcode.NotFound, "job %d has no artifacts, as its task lists none under `artifacts:`", job.ID)
		case job.Schedule != nil:
			return nil, errcode.Errorf(errcode.NotFound, "job %d is a schedule, and has no artifacts; each of its runs has its own", job.ID)
		case !awaitsEnd && !slices.ContainsFunc(job.Tasks, func(t store.JobTask) bool { return t.AwaitsArtifacts() }):
			return job, nil
		case !told:
			events.Progressf("waiting for job %d", job.ID)
		}
		select {
		case <-changed:
		case <-time.After(time.Second): // the controller may be another process
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// admitResults checks the artifacts, keep_failed and notify of a task as the admin policy left it, and gives them to the stored task.
func (s *Service) admitResults(ctx context.Context, call Call, pool string, stored, admitted *task.Task) error {
	err := admitted.CheckResults()
	switch {
	case err != nil:
	case pool != "" && admitted.KeepFailed > 0:
		err = errors.New("a job on a pool cannot honour keep_failed, and needs none: the worker stays up, with the job's folder; remove it")
	case s.Accounts.IsTeam():
		err = jobs.CheckWebhooks(ctx, admitted, call.Config.Server.Webhooks)
	}
	if err != nil {
		return errcode.Errorf(errcode.Invalid, "%v", err)
	}
	stored.Artifacts, stored.KeepFailed, stored.Notify = admitted.Artifacts, admitted.KeepFailed, admitted.Notify
	return nil
}
