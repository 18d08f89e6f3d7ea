package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/api"
	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/event"
	"github.com/aloft-run/aloft/internal/server/protocol"
	"github.com/aloft-run/aloft/internal/store"
	"github.com/aloft-run/aloft/internal/task"
)

// These tests make the calls that the dashboard's pages make, with a browser's session.

func (f *fixture) browserOf(token auth.MintedToken) *http.Client {
	browser := newBrowser()
	f.submit(browser, "/auth/sign-in", url.Values{"token": {token.Secret}})
	return browser
}

func askAs[T any](f *fixture, browser *http.Client, operation, request string) T {
	f.t.Helper()
	var answer struct{ Result T }
	status, text := f.visit(browser, http.MethodPost, protocol.Prefix+operation, strings.NewReader(`{"request": `+request+`}`))
	if err := json.Unmarshal([]byte(text), &answer); err != nil || status != http.StatusOK {
		f.t.Fatalf("%s: %d %s", operation, status, text)
	}
	return answer.Result
}

func (f *fixture) trail() (text string) {
	for _, e := range must(f.state.AuditTrail(f.t.Context(), "", time.Time{}, 1000)) {
		text += fmt.Sprintf("%s|%s|%s|%s\n", e.UserName, e.Action, e.Targets, e.Outcome)
	}
	return text
}

func TestFailuresAreListedForTheirOwnersUntilTheNameIsUsedAgain(t *testing.T) {
	t.Parallel()
	f, ctx := start(t, ""), t.Context()
	ann := f.member("ann", auth.User)
	for _, name := range []string{"failed", "still-up", "relaunched"} {
		c := &store.Cluster{Name: name, ID: name, CloudName: name, OwnerID: ann.User.ID}
		must(0, f.state.AddEvent(ctx, c, event.Event{Time: time.Now().Add(-time.Second), Kind: event.Failed, Text: "no such image"}))
		must(0, f.state.AddFailure(ctx, c, "no such image"))
	}
	must(0, f.state.AddCluster(ctx, &store.Cluster{Name: "still-up", ID: "still-up", Updated: time.Now()}, store.Keys{}))
	must(0, f.state.AddEvent(ctx, &store.Cluster{Name: "relaunched", ID: "next"}, event.Event{Time: time.Now().Add(time.Second)}))

	hers := f.browserOf(ann)
	for browser, want := range map[*http.Client]string{
		hers: "failed ann no such image", f.browserOf(f.member("admin", auth.Admin)): "failed ann no such image",
		f.browserOf(f.member("bob", auth.User)): "",
	} {
		var got string
		for _, failure := range askAs[[]api.ClusterFailure](f, browser, "clusters/failures", "{}") {
			got += failure.Name + " " + failure.Owner.Name + " " + failure.Reason
		}
		if got != want {
			t.Errorf("%s is shown %q, want %q", f.signedInAs(browser), got, want)
		}
	}
	if history := askAs[[]event.Event](f, hers, "clusters/history", `{"cluster": "failed"}`); len(history) != 1 {
		t.Errorf("the history is %+v", history)
	}
}

func TestPagesListManyJobsAndGroupsAndNothingOfAPrivateWorkspace(t *testing.T) {
	t.Parallel()
	f, ctx := start(t, "workspaces: {lab: {private: true, allowed_users: [ann]}}"), t.Context()
	ann, bob := f.member("ann", auth.User), f.browserOf(f.member("bob", auth.User))
	// Another server's jobs and services are left alone by this one's controllers.
	job := store.ManagedJob{
		Name: "sweep", Submission: "a", NumJobs: 501, ServerOwner: "other", OwnerID: ann.User.ID, Workspace: "default", Pool: "workers",
		Submitted: time.Now(), Tasks: []store.JobTask{{Name: "one", Status: store.JobPending}},
	}
	must(0, f.state.AddJobs(ctx, job, nil, ""))
	job.Name, job.Submission, job.NumJobs, job.Workspace, job.Pool, job.Group = "unreleased", "b", 1, "lab", "", true
	job.Tasks = []store.JobTask{{Name: "trainer", Status: store.JobRunning}, {Name: "judge", Status: store.JobRunning}}
	must(0, f.state.AddJobs(ctx, job, nil, ""))
	must(0, f.state.AddService(ctx, store.Service{Name: "workers", Pool: true, ServerOwner: "other", Workspace: "default"}))
	must(0, f.state.AddService(ctx, store.Service{Name: "unreleased", ServerOwner: "other", Workspace: "lab"}))
	must(0, f.state.AddCluster(ctx, &store.Cluster{Name: "unreleased", ID: "1", Workspace: "lab", Updated: time.Now()}, store.Keys{}))

	const latest = `{"all_users": true, "limit": 500, "with_activity": true}`
	hers := f.browserOf(ann)
	queue := askAs[api.JobQueue](f, hers, "jobs/queue", latest)
	if group := queue.Jobs[0]; len(queue.Jobs) != 500 || !queue.More || !group.Group ||
		len(group.AttemptCosts) != 2 || queue.Jobs[1].Rank != 500 {
		t.Errorf("ann is shown %d jobs, with more: %t, and first %+v", len(queue.Jobs), queue.More, group)
	}
	if pools := askAs[[]api.ServiceState](f, bob, "services/status", `{"all_users": true, "pools": true}`); pools[0].UnfinishedJobs != 501 {
		t.Errorf("the pool has %d unfinished jobs", pools[0].UnfinishedJobs)
	}
	for operation, request := range map[string]string{
		"jobs/queue": latest, "services/status": `{"all_users": true}`, "clusters/status": `{"patterns": ["*"], "activity": true}`,
	} {
		for browser, want := range map[*http.Client]bool{hers: true, bob: false} {
			if got := strings.Contains(string(askAs[json.RawMessage](f, browser, operation, request)), "unreleased"); got != want {
				t.Errorf("%s shows %s the private workspace: %t", operation, f.signedInAs(browser), got)
			}
		}
	}
}

func TestTheTrailNamesWhatWasActedOnAndWhoCameAndWent(t *testing.T) {
	t.Parallel()
	f, ctx := start(t, ""), t.Context()
	admin, ann := f.client(f.member("admin", auth.Admin).Secret), f.member("ann", auth.User)
	browser := f.browserOf(ann)
	for _, token := range askAs[[]api.Token](f, browser, "tokens/list", "{}") {
		if token.Current != (token.Kind == string(store.SessionToken)) {
			t.Errorf("the %s is the current one: %t", token.Kind, token.Current)
		}
	}
	f.submit(browser, "/auth/sign-out", nil)
	if _, page := f.submit(browser, "/auth/sign-out", nil, "Sec-Fetch-Site", "same-origin"); !strings.Contains(page, "<h1>Sign in</h1>") ||
		!strings.Contains(page, "your session has ended") {
		t.Errorf("signing out twice shows %s", page)
	}
	must(admin.RevokeToken(ctx, api.Call{}, api.RevokeTokenRequest{Secret: ann.Secret}, nil))
	_, _ = admin.ApplyVolume(ctx, api.Call{}, task.VolumeSpec{Name: "datasets"}, nil) // there is nowhere to make it
	must(admin.SetUser(ctx, api.Call{}, api.SetUserRequest{Name: "ann", Disabled: new(true)}, nil))
	for secret, want := range map[string]string{ann.Secret: "account has been disabled", "": "that token is not known"} {
		if _, page := f.submit(browser, "/auth/sign-in", url.Values{"token": {secret}}); !strings.Contains(page, want) {
			t.Errorf("the page lacks %q: %s", want, page)
		}
	}
	for _, want := range []string{
		"ann|sign-out|browser|done", "admin|tokens/revoke|" + ann.ID + ` of ann "label-of-ann"|done`, "admin|volumes/apply|datasets|",
		"|sign-in|browser|failed",
	} {
		if !strings.Contains(f.trail(), want) {
			t.Errorf("the trail lacks %s:\n%s", want, f.trail())
		}
	}

	for range 3 * maxFailedSignIns {
		f.submit(browser, "/auth/sign-in", nil)
	}
	if rows := strings.Count(f.trail(), "|sign-in|browser|failed"); rows > 2*maxFailedSignIns { // a minute may have turned
		t.Errorf("anyone can fill the trail: it has %d failed sign-ins", rows)
	}
}

func TestSingleSignOnOverTLS(t *testing.T) {
	t.Parallel()
	idp, front := newIssuer(t), httptest.NewUnstartedServer(nil)
	defer front.Close()
	f := start(t, fmt.Sprintf("api_server: {public_url: 'https://%s', oidc: {issuer: %s, client_id: aloft, allowed_domains: [team.test]}}",
		front.Listener.Addr(), idp.URL))
	front.Config.Handler = f.handler()
	front.StartTLS()
	browser := newBrowser()
	browser.Transport = front.Client().Transport
	idp.vouch(`{"sub": "1", "email": "ann@team.test"}`)
	if _, page := f.visit(browser, http.MethodGet, front.URL+"/auth/oidc", nil); !strings.Contains(page, "You are ann@team.test") {
		t.Fatalf("the page is %s", page)
	}
	// A jar takes loopback for secure, so the header is read instead.
	secret := f.member("bob", auth.User).Secret
	request := must(http.NewRequestWithContext(t.Context(), http.MethodPost, front.URL+"/auth/sign-in", strings.NewReader("token="+secret)))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := browser.Transport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if cookies := response.Cookies(); len(cookies) != 1 || !cookies[0].Secure || !cookies[0].HttpOnly {
		t.Errorf("the session's cookie is %v", cookies)
	}
}
