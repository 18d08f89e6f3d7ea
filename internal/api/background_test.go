package api

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/base/errcode"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/provider"
	"github.com/aloft-run/aloft/internal/serve"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
	"github.com/aloft-run/aloft/internal/testenv/standin"
	"github.com/aloft-run/aloft/internal/upload"
)

// team is a team's service that has one user, ann, and no daemons.
type team struct {
	*Service
	t        *testing.T
	dir      string
	state    *store.Store
	settings *config.Config
	ann      Account
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newTeam(t *testing.T, settings string, factories ...provider.Factory) *team {
	dir := t.TempDir()
	s := &team{Service: New(dir, nil, descriptorsOf(factories)...), t: t, dir: dir}
	s.configure(settings)
	s.Host(auth.Hosting{Config: func() *config.Config { return s.settings }})
	t.Cleanup(func() { _ = s.Close() })
	s.state, s.ann = must(s.Store(t.Context())), must(s.AddUser(t.Context(), Call{}, AddUserRequest{Name: "ann"}, nil))
	return s
}

func (s *team) configure(settings string) {
	files := fstest.MapFS{"config.yaml": {Data: []byte(settings)}}
	s.settings = must(config.Load(config.Sources{
		Providers: standin.Providers(), Vars: environ.Vars{"SKYPILOT_CONFIG": "config.yaml"}, ReadFile: files.ReadFile,
	}))
}

func (s *team) call(workspace string) Call {
	return must(s.Accounts.Resolve(s.t.Context(), auth.Origin{UserID: s.ann.ID, CallerContext: auth.CallerContext{Workspace: workspace}}))
}

func (s *team) world() serve.RealBackend {
	return serve.RealBackend{Admitter: s.Admitter, Store: s.state}
}

func TestReplicasAreRemovedWithTheirWorkspacesAccount(t *testing.T) {
	const lab = "workspaces: {lab: {aws: {profile: lab}, private: true, allowed_users: "
	for name, shutOut := range map[string]func(*team){
		"disabled":                func(s *team) { _ = s.state.SetUserAccess(t.Context(), s.ann.ID, s.ann.Role, true) },
		"now a viewer":            func(s *team) { _ = s.state.SetUserAccess(t.Context(), s.ann.ID, string(auth.Viewer), false) },
		"taken off the workspace": func(s *team) { s.configure(lab + "[]}}") },
	} {
		s := newTeam(t, lab+"[ann]}}")
		spec := &serve.Spec{Caller: must(s.Accounts.SaveCaller(t.Context(), s.call("lab"))), Files: []byte("{}")}
		service := store.Service{Name: "s", OwnerID: s.ann.ID, Workspace: "lab"}
		shutOut(s)
		if _, err := s.world().Open(t.Context(), service, spec, serve.ToLaunch); err == nil {
			t.Errorf("one who is %s can still launch", name)
		}
		clusters, err := s.world().Open(t.Context(), service, spec, serve.ToWatch)
		if err != nil {
			t.Errorf("the replicas of one who is %s cannot be removed: %v", name, err)
		} else if m := clusters.(serve.RealClusters).Manager; m.Env.Vars["AWS_PROFILE"] != "lab" ||
			m.Guard(&store.Cluster{ManagedBy: "service s"}) != nil {
			t.Errorf("the replicas of one who is %s are looked for with %v", name, m.Env.Vars)
		}
	}
}

func TestAServiceReachesItsReplicasWhoeverLaunchedThem(t *testing.T) {
	s := newTeam(t, "")
	spec := &serve.Spec{Caller: must(s.Accounts.SaveCaller(t.Context(), s.call(""))), Files: []byte("{}")}
	m := must(s.world().Open(t.Context(), store.Service{Name: "s", OwnerID: s.ann.ID}, spec, serve.ToLaunch)).(serve.RealClusters).Manager
	for managedBy, reached := range map[string]bool{"service s": true, "service other": false, "": false} {
		if err := m.Guard(&store.Cluster{OwnerID: "admin", ManagedBy: managedBy}); (err == nil) != reached {
			t.Errorf("for an admin's cluster that is managed by %q, the guard says %v", managedBy, err)
		}
	}
}

func TestAJobIsForgottenThoughItsTokenWasRevoked(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	must(s.CreateToken(ctx, s.call(""), CreateTokenRequest{Label: "managed job in name only"}, nil))
	ids := must(s.LaunchJob(ctx, s.call(""), JobSubmission{LaunchJobRequest{Tasks: []JobTaskRequest{{Source: "run: 'true'"}},
		Endpoint: "http://server.test"}}, upload.LocalFiles{}, nil))
	tokens := must(s.Tokens(ctx, s.call(""), TokensRequest{}, nil))
	for _, token := range tokens {
		if token.EndsWithJob != (token.Label == "managed job task") || len(tokens) != 2 {
			t.Errorf("of %d tokens, one is %+v", len(tokens), token)
		}
		must(s.RevokeToken(ctx, s.call(""), RevokeTokenRequest{ID: token.ID}, nil))
	}
	job := must(s.state.ClaimJob(ctx, ids[0]))
	job.Done = time.Now()
	if err := errors.Join(s.state.SaveJob(ctx, job, job.Epoch), s.submissions(s.state).ForgetFinished(ctx)); err != nil {
		t.Error(err)
	}
	if _, err := s.state.Submission(ctx, job.Submission); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("the job's secrets are still kept: %v", err)
	}
}

func TestJobsDoNotUseUpTheirOwnersTokens(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	for range maxTokensPerUser - 1 {
		must(s.Accounts.Mint(ctx, auth.Grant{UserID: s.ann.ID}))
	}
	must(s.LaunchJob(ctx, s.call(""), JobSubmission{LaunchJobRequest{Tasks: []JobTaskRequest{{Source: "run: 'true'"}},
		Endpoint: "http://server.test"}}, upload.LocalFiles{}, nil))
	_, last := s.CreateToken(ctx, s.call(""), CreateTokenRequest{}, nil)
	_, over := s.CreateToken(ctx, s.call(""), CreateTokenRequest{}, nil)
	if last != nil || !errcode.Is(over, errcode.Invalid) {
		t.Errorf("the last token within the limit got %v, and the next %v", last, over)
	}
}

func TestASubmissionThatFailsKeepsNoTokenAndNoFiles(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	db := must(sql.Open("sqlite", filepath.Join(s.dir, "state.db")))
	defer db.Close()
	must(db.ExecContext(ctx, `CREATE TRIGGER refuse BEFORE INSERT ON managed_jobs BEGIN SELECT RAISE(ABORT, 'no room'); END`))
	source := task.Secret(fmt.Sprintf("{run: 'true', workdir: %q}", t.TempDir()))
	ids, err := s.LaunchJob(ctx, s.call(""), JobSubmission{LaunchJobRequest{Tasks: []JobTaskRequest{{Source: source}},
		Endpoint: "http://server.test"}}, upload.LocalFiles{}, nil)
	if len(ids) > 0 || !strings.Contains(fmt.Sprint(err), "no room") {
		t.Fatalf("got the jobs %v and %v", ids, err)
	}
	for query, want := range map[string]int{"tokens WHERE revoked": 1, "tokens WHERE NOT revoked": 0, "snapshots": 1, "snapshot_holds": 0} {
		var got int
		if err := db.QueryRowContext(ctx, "SELECT COUNT(*) FROM "+query).Scan(&got); got != want || err != nil {
			t.Errorf("%s: %d, want %d: %v", query, got, want, err)
		}
	}
}

// The name may be taken after Authorise has found it free, as while an admin policy is asked.
func TestAPoolThatIsAnothersByNowIsLeftAlone(t *testing.T) {
	s, ctx := newTeam(t, ""), t.Context()
	if err := s.state.AddService(ctx, store.Service{Name: "p", Pool: true, OwnerID: "bob"}); err != nil {
		t.Fatal(err)
	}
	_, applied := s.ApplyService(ctx, s.call(""), ServiceRequest{OnService: OnService{"p", true},
		Launch: LaunchRequest{Source: "pool: {workers: 1}"}}, upload.LocalFiles{}, nil)
	_, submitted := s.LaunchJob(ctx, s.call(""), JobSubmission{LaunchJobRequest{Pool: "p", Tasks: []JobTaskRequest{{Source: "run: 'true'"}}}},
		upload.LocalFiles{}, nil)
	if !errcode.Is(applied, errcode.Forbidden) || !errcode.Is(submitted, errcode.Forbidden) {
		t.Errorf("a new version got %v, and a job %v", applied, submitted)
	}
}

// interrupted is a provider whose user gives up while it is asked for offers.
type interrupted struct {
	provider.Provider
	giveUp context.CancelFunc
}

func (interrupted) Traits() provider.Traits { return provider.Traits{Name: "kubernetes"} }
func (interrupted) Configured() bool        { return true }

func (p interrupted) Offers(context.Context, provider.Request) ([]provider.Offer, []provider.Refusal) {
	p.giveUp()
	return nil, []provider.Refusal{{Reason: "it was not asked"}}
}

func TestAnInterruptedPlanIsNoVerdict(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	s := newTeam(t, "", func(provider.Env) provider.Provider { return interrupted{giveUp: giveUp} })
	pool := &task.Task{NumNodes: 1, Resources: []task.Resources{{}}, Pool: &task.Pool{}}
	if _, err := s.PlanService(ctx, s.call(""), ServiceRequest{OnService: OnService{Pool: true}, Launch: LaunchRequest{Task: pool}},
		upload.LocalFiles{}, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func descriptorsOf(factories []provider.Factory) (all []provider.Descriptor) {
	for _, factory := range factories {
		all = append(all, provider.Descriptor{New: factory})
	}
	return all
}
