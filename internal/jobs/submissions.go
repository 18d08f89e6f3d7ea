package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/admission"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/upload"
)

// Submission is what one `jobs launch` asked for. The store seals it.
type Submission struct {
	Tasks     []SubmittedTask `json:"tasks"`
	GitCommit string          `json:"git_commit,omitempty"`
	Caller    []byte          `json:"caller"`
	Files     upload.Bundle   `json:"files"`
	// Sweep and Variants are those of task.File.
	Sweep    task.Sweep        `json:"sweep,omitempty"`
	Variants [][]SubmittedTask `json:"variants,omitempty"`
	// Endpoint and Token let the jobs call this server.
	Endpoint string       `json:"endpoint,omitempty"`
	Token    *ServerToken `json:"token,omitempty"`
}

// SubmittedTask is a task before the admin policy has changed it. The fields are those of admission.Request.
type SubmittedTask struct {
	Task   *task.Task  `json:"task,omitempty"`
	Source task.Secret `json:"source,omitempty"`
	YAML   string      `json:"yaml,omitempty"`
}

// Variant returns the tasks that the job of a rank shares with others. They lack its own values.
func (s Submission) Variant(rank int) []SubmittedTask {
	if variant := s.Sweep.Variant(rank); variant > 0 {
		return s.Variants[variant-1]
	}
	return s.Tasks
}

// TaskOf returns a task of the job of a rank, with that job's values. Its text has them too, so that an admin policy sees them.
func (s Submission) TaskOf(rank, index int) SubmittedTask {
	shared := s.Variant(rank)[index]
	if len(s.Sweep) == 0 {
		return shared
	}
	own, values := *shared.Task, s.Sweep.Point(rank)
	own.Envs = map[string]string{}
	maps.Copy(own.Envs, shared.Task.Envs)
	maps.Copy(own.Envs, values)
	return SubmittedTask{&own, task.Secret(task.WithEnvs(string(shared.Source), values)), task.WithEnvs(shared.YAML, task.MaskEnvs(values))}
}

// ServerToken is a token that is revoked when its submission's jobs are done.
type ServerToken struct {
	ID     string `json:"id"`
	Secret string `json:"secret"`
}

// FilesHolder is the name under which a submission's files are kept.
func FilesHolder(submission string) string { return "jobs/" + submission }

// WantsServerAccess reports whether a task is to get a token for the server.
func WantsServerAccess(t *task.Task) bool { return t.APIServerAccess == nil || *t.APIServerAccess }

// StoredSubmissions implements Submissions.
type StoredSubmissions struct {
	Admitter *admission.Admitter
	Store    *store.Store
}

// Read returns a submission. One that is gone or damaged gives a *RefusedError.
func (s StoredSubmissions) Read(ctx context.Context, id string) (sub Submission, err error) {
	payload, err := s.Store.Submission(ctx, id)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return sub, err
	}
	if err == nil {
		err = json.Unmarshal(payload, &sub)
	}
	if err != nil {
		return sub, &RefusedError{Status: store.JobFailedController, Err: fmt.Errorf("reading what was submitted: %w", err)}
	}
	return sub, nil
}

// Task implements Submissions.
func (s StoredSubmissions) Task(ctx context.Context, job *store.ManagedJob, index int) (*task.Task, error) {
	sub, err := s.Read(ctx, job.Submission)
	if err != nil {
		return nil, err
	}
	return sub.TaskOf(job.Rank, index).Task, nil
}

// WithTaskConfig adds to a call the config section of one of several tasks. A single task's has come with the call.
func WithTaskConfig(ctx context.Context, accounts *auth.Accounts, call auth.Call, t *task.Task, numTasks int) (auth.Call, error) {
	if numTasks == 1 || t.Config.YAML == "" {
		return call, nil
	}
	origin := call.Origin
	origin.Config.Overrides = slices.Concat([]string{t.Config.YAML}, origin.Config.Overrides)
	return accounts.Resolve(ctx, origin)
}

func (s StoredSubmissions) call(ctx context.Context, sub Submission, index int) (auth.Call, error) {
	call, err := s.Admitter.Accounts.RestoreCaller(ctx, sub.Caller)
	if err != nil {
		return call, err
	}
	return WithTaskConfig(ctx, s.Admitter.Accounts, call, sub.Tasks[index].Task, len(sub.Tasks))
}

func (s StoredSubmissions) authorise(ctx context.Context, job *store.ManagedJob, index int) (Submission, auth.Call, error) {
	sub, err := s.Read(ctx, job.Submission)
	if err != nil {
		return sub, auth.Call{}, err
	}
	call, err := s.call(ctx, sub, index)
	if err == nil {
		err = cmp.Or(call.Needs(auth.User, "running a job"), call.CheckWorkspace(call.Config.ActiveWorkspace()))
	}
	return sub, call, asRefusal(err)
}

// asRefusal marks the errors that trying again would not mend.
func asRefusal(err error) error {
	if errcode.Is(err, errcode.Forbidden) || errcode.Is(err, errcode.Unauthenticated) || errcode.Is(err, errcode.Invalid) {
		return refused(err)
	}
	return err
}

// Authorise implements Submissions.
func (s StoredSubmissions) Authorise(ctx context.Context, job *store.ManagedJob, index int) error {
	_, _, err := s.authorise(ctx, job, index)
	return err
}

// Admit implements Submissions.
func (s StoredSubmissions) Admit(ctx context.Context, job *store.ManagedJob, index int) (*Admitted, error) {
	sub, call, err := s.authorise(ctx, job, index)
	if err != nil {
		return nil, err
	}
	files, err := s.Admitter.Uploads.Open(ctx, auth.Caller{ID: job.OwnerID}, sub.Files)
	if err != nil {
		return nil, err
	}
	submitted := sub.TaskOf(job.Rank, index)
	req := admission.Request{Task: submitted.Task, Source: submitted.Source, YAML: submitted.YAML}
	m, err := s.Admitter.Admit(ctx, call, &req, files, admission.Action{Name: "jobs.launch"})
	if err != nil {
		return nil, asRefusal(err)
	}
	if t := req.Task; sub.Token != nil && WantsServerAccess(t) {
		secrets := map[string]task.Secret{
			"SKYPILOT_API_SERVER_ENDPOINT": task.Secret(sub.Endpoint), "SKYPILOT_SERVICE_ACCOUNT_TOKEN": task.Secret(sub.Token.Secret),
		}
		maps.DeleteFunc(secrets, func(name string, _ task.Secret) bool { return t.Envs[name] != "" })
		maps.Copy(secrets, t.Secrets)
		t.Secrets = secrets
	}
	l := req.ToLaunch(files)
	l.GitCommit = sub.GitCommit
	return &Admitted{m, l}, nil
}

// Manager implements Submissions.
func (s StoredSubmissions) Manager(ctx context.Context, job *store.ManagedJob, index int) (*cluster.Manager, error) {
	sub, err := s.Read(ctx, job.Submission)
	if err != nil {
		return nil, err
	}
	call, err := s.call(ctx, sub, index)
	return s.Admitter.CleanupManager(ctx, auth.Caller{ID: job.OwnerID, Name: job.OwnerName}, job.Workspace, call, err)
}

// Forget implements Submissions. It always revokes the token, and keeps the rest for as long as one of the jobs can be retried.
func (s StoredSubmissions) Forget(ctx context.Context, id string) error {
	if spent, err := s.Store.IsSubmissionDone(ctx, id); !spent {
		return err
	}
	sub, err := s.Read(ctx, id)
	if _, damaged := errors.AsType[*RefusedError](err); err != nil && !damaged { // a damaged submission has no token to revoke
		return err
	}
	if err := s.revoke(ctx, sub.Token); err != nil {
		return err
	}
	if retryable, err := s.Store.CloseSubmission(ctx, id, s.retryableSince()); retryable || err != nil {
		return err
	}
	if err := s.Admitter.Uploads.Release(ctx, FilesHolder(id)); err != nil {
		return err
	}
	return s.Store.DropSubmission(ctx, id)
}

func (s StoredSubmissions) retryableSince() time.Time {
	return time.Now().Add(-store.RetryWindow(s.Admitter.Accounts.Hosting.Config().Server.JobLogRetention))
}

// ForgetFinished forgets the submissions whose jobs can no longer be retried, and those that a controller left when it died.
func (s StoredSubmissions) ForgetFinished(ctx context.Context) error {
	spent, err := s.Store.DoneSubmissions(ctx, s.retryableSince())
	for _, id := range spent {
		err = errors.Join(err, s.Forget(ctx, id))
	}
	return err
}

// Release revokes the token of a submission that was never recorded, and lets go of its files.
func (s StoredSubmissions) Release(ctx context.Context, id string, sub Submission) error {
	return errors.Join(s.revoke(ctx, sub.Token), s.Admitter.Uploads.Release(ctx, FilesHolder(id)))
}

// revoke ends a token, which may be nil, and which its owner may have revoked already.
func (s StoredSubmissions) revoke(ctx context.Context, token *ServerToken) error {
	if token == nil {
		return nil
	} else if err := s.Store.RevokeToken(ctx, token.ID); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return nil
}
