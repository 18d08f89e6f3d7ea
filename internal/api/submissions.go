package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aloft-run/aloft/internal/cluster"
	"github.com/aloft-run/aloft/internal/jobs"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// submission is what one `jobs launch` asked for. The store seals it.
type submission struct {
	Tasks     []JobTaskRequest `json:"tasks"`
	GitCommit string           `json:"git_commit,omitempty"`
	Caller    []byte           `json:"caller"`
	Files     Bundle           `json:"files"`
	// Endpoint and Token let the jobs call this server.
	Endpoint string       `json:"endpoint,omitempty"`
	Token    *MintedToken `json:"token,omitempty"`
}

func submissionHolder(id string) string { return "jobs/" + id }

// realm is whose jobs this service runs: one user's, or for "" a team's.
func (s *Service) realm(call Call) string {
	if s.hosting != nil {
		return s.hosting.OwnerID
	}
	return call.Caller.ID
}

func (s *Service) jobsDaemon() Daemon {
	return Daemon{
		Name: "jobs", Exclusive: true,
		Run: func(ctx context.Context) error {
			state, err := s.Store(ctx)
			if err != nil {
				return err
			}
			infra := jobs.Clusters{Submissions: submissions{s, state}, Store: state}
			return (&jobs.Controller{Records: state, Infra: infra, Realm: s.hosting.OwnerID, Signals: &s.jobSignals}).Run(ctx)
		},
		Busy: func(ctx context.Context) bool {
			busy, err := s.HasOpenJobs(ctx, Call{}, None{}, nil)
			return busy || err != nil
		},
	}
}

// pruneJobs drops old logs, and what a controller that died had yet to forget.
func (s *Service) pruneJobs(ctx context.Context) error {
	state, err := s.Store(ctx)
	if err != nil {
		return err
	}
	spent, err := state.SpentSubmissions(ctx)
	for _, id := range spent {
		err = errors.Join(err, submissions{s, state}.Forget(ctx, id))
	}
	if retention := s.hosting.Config().Server.JobLogRetention; retention >= 0 {
		err = errors.Join(err, state.PruneJobLogs(ctx, time.Now().Add(-retention)))
	}
	return err
}

// submissions implements jobs.Submissions.
type submissions struct {
	*Service
	state *store.Store
}

func (s submissions) read(ctx context.Context, id string) (sub submission, err error) {
	payload, err := s.state.Submission(ctx, id)
	if err == nil {
		err = json.Unmarshal(payload, &sub)
	}
	if errors.Is(err, store.ErrNotFound) || is[*json.SyntaxError](err) || is[*json.UnmarshalTypeError](err) {
		err = &jobs.RefusedError{Status: store.JobFailedController, Err: fmt.Errorf("reading what was submitted: %w", err)}
	}
	return sub, err
}

func (s submissions) Task(ctx context.Context, job *store.ManagedJob, index int) (*task.Task, error) {
	sub, err := s.read(ctx, job.Submission)
	if err != nil {
		return nil, err
	}
	return sub.Tasks[index].Task, nil
}

func (s submissions) call(ctx context.Context, sub submission, index int) (Call, error) {
	call, err := s.Thaw(ctx, sub.Caller)
	if err != nil {
		return call, err
	}
	return s.withTaskConfig(ctx, call, sub.Tasks, index)
}

// withTaskConfig adds the config section of one of several tasks. That of a single one has come with the call.
func (s *Service) withTaskConfig(ctx context.Context, call Call, tasks []JobTaskRequest, index int) (Call, error) {
	own := tasks[index].Task.Config.YAML
	if len(tasks) == 1 || own == "" {
		return call, nil
	}
	origin := call.Origin
	origin.Config.Overrides = slices.Concat([]string{own}, origin.Config.Overrides)
	return s.Resolve(ctx, origin)
}

func (s submissions) Admit(ctx context.Context, job *store.ManagedJob, index int) (*cluster.Manager, cluster.Launch, error) {
	sub, err := s.read(ctx, job.Submission)
	if err != nil {
		return nil, cluster.Launch{}, err
	}
	var m *cluster.Manager
	req := sub.Tasks[index].launchRequest()
	files := bundleFiles{sub.Files, s.state, job.OwnerID, !s.isTeam()}
	call, err := s.call(ctx, sub, index)
	if err == nil {
		err = call.Needs(User, "running a job")
	}
	if err == nil {
		m, err = s.admit(ctx, call, &req, files, policyAction{name: "jobs.launch"})
	}
	if HasCode(err, Forbidden) || HasCode(err, Unauthenticated) || HasCode(err, Invalid) {
		err = &jobs.RefusedError{Status: store.JobFailedPrechecks, Err: err}
	}
	if err != nil {
		return nil, cluster.Launch{}, err
	}
	if t := req.Task; sub.Token != nil && wantsServerAccess(t) {
		secrets := map[string]task.Secret{"SKYPILOT_API_SERVER_ENDPOINT": task.Secret(sub.Endpoint), "SKYPILOT_SERVICE_ACCOUNT_TOKEN": task.Secret(sub.Token.Secret)}
		maps.DeleteFunc(secrets, func(name string, _ task.Secret) bool { return t.Envs[name] != "" })
		maps.Copy(secrets, t.Secrets)
		t.Secrets = secrets
	}
	req.GitCommit = sub.GitCommit
	return m, req.launch(files), nil
}

func wantsServerAccess(t *task.Task) bool { return t.APIServerAccess == nil || *t.APIServerAccess }

func (s submissions) Manager(ctx context.Context, job *store.ManagedJob, index int) (*cluster.Manager, error) {
	sub, err := s.read(ctx, job.Submission)
	if err != nil {
		return nil, err
	}
	call, err := s.call(ctx, sub, index)
	return s.caretaker(ctx, Caller{ID: job.OwnerID, Name: job.OwnerName}, job.Workspace, call, err)
}

func (s submissions) Forget(ctx context.Context, id string) error {
	if spent, err := s.state.IsSpent(ctx, id); !spent {
		return err
	}
	sub, err := s.read(ctx, id)
	if err != nil && !is[*jobs.RefusedError](err) { // one that is damaged has no token to give back
		return err
	}
	if err := s.release(ctx, id, sub); err != nil {
		return err
	}
	return s.state.DropSubmission(ctx, id)
}

// release ends a submission's token, which its owner may have done already, and lets go of its files.
func (s submissions) release(ctx context.Context, id string, sub submission) error {
	if sub.Token != nil {
		if err := s.state.RevokeToken(ctx, sub.Token.ID); err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return s.ReleaseFiles(ctx, submissionHolder(id))
}
