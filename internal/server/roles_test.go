package server

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/aloft-run/aloft/internal/auth"
	"github.com/aloft-run/aloft/internal/base/environ"
	"github.com/aloft-run/aloft/internal/config"
	"github.com/aloft-run/aloft/internal/store"
)

func TestBlocklistsDenyARoleWhatItCouldOtherwiseDo(t *testing.T) {
	t.Parallel()
	f := start(t, `rbac: {roles: {User: {permissions: {blocklist: [
  {path: /down, method: post}, {path: /jobs/cancel, method: POST}, {path: /serve/update, method: POST},
  {path: /jobs/pool_down, method: POST},
  {path: /jobs/launch, method: POST}, {path: /workspaces/create, method: POST}]}}}}`)
	user, admin := f.member("ann", auth.User).Secret, f.member("ada", auth.Admin).Secret
	for _, test := range []struct {
		operation, request string
		blocked            bool
	}{
		{"clusters/down", `{"clusters": ["a"]}`, true},
		{"clusters/stop", `{"clusters": ["a"]}`, false},
		{"services/apply", `{"name": "s", "update": true}`, true},
		{"services/apply", `{"name": "s"}`, false},
		{"services/revise", `{"name": "s"}`, true},
		{"services/revise", `{"name": "s", "pool": true}`, false},
		{"services/down", `{"names": ["s"], "pool": true, "replica": 1}`, true},
		{"services/down", `{"names": ["s"]}`, false},
		{"jobs/cancel", `{"ids": [7, 8]}`, true},
		{"jobs/launch", `{"name": "train"}`, true},
		{"jobs/retry", `{"failed": true}`, true},
	} {
		for secret, want := range map[string]bool{user: test.blocked, admin: false} {
			status, text := f.post(secret, test.operation, `{"request": `+test.request+`}`)
			if blocked := status == http.StatusForbidden && strings.Contains(text, "rbac.roles blocks"); blocked != want {
				t.Errorf("%s %s as the admin (%t): %d %s", test.operation, test.request, secret == admin, status, text)
			}
		}
	}
	trail := must(f.state.AuditTrail(t.Context(), "ann", time.Time{}, 100))
	for action, targets := range map[string]string{"jobs/cancel": "7 8", "jobs/launch": "train"} {
		if !slices.ContainsFunc(trail, func(e store.AuditEntry) bool {
			return e.Action == action && e.Targets == targets && e.Outcome == "refused"
		}) {
			t.Errorf("the trail lacks %s of %s: %+v", action, targets, trail)
		}
	}
	if status, text := f.post(user, "clusters/down",
		`{"config": {"overrides": ["rbac: {roles: {user: {permissions: {blocklist: []}}}}"]}}`); status != http.StatusForbidden {
		t.Errorf("a user lifted their own ban: %d %s", status, text)
	}
}

func TestRulesThatCannotBeEnforcedStopTheServer(t *testing.T) {
	for roles, want := range map[string]string{
		`user: {permissions: {blocklist: [{path: /logs, method: POST}]}}`:    `"POST /logs" in rbac.roles.user`,
		`user: {permissions: {blocklist: [{path: /users/*, method: POST}]}}`: `"POST /users/*"`,
		`user: {permissions: {blocklist: [{path: /down}]}}`:                  `method`,
		`viewer: {permissions: {allowlist: []}}`:                             `rbac.roles.viewer.permissions.allowlist`,
		`intern: {permissions: {blocklist: []}}`:                             `no role "intern"`,
	} {
		files := fstest.MapFS{"config.yaml": {Data: []byte("rbac: {roles: {" + roles + "}}")}}
		settings, err := config.Load(config.Sources{Vars: environ.Vars{"SKYPILOT_CONFIG": "config.yaml"}, ReadFile: files.ReadFile})
		if err == nil {
			err = checkConfig(settings)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", roles, err, want)
		}
	}
}

func TestMetricsNameNoServiceOfAPrivateWorkspace(t *testing.T) {
	t.Parallel()
	f := start(t, "workspaces: {lab: {private: true, allowed_users: [ann]}}")
	// Another keeper's service is left alone by this server's controller.
	must(0, f.state.AddService(t.Context(), store.Service{Name: "unreleased-model", ServerOwner: "other", Workspace: "lab"}))
	for name, want := range map[string]bool{"ann": true, "bob": false} {
		status, text := f.visit(plain(), http.MethodGet, "/metrics", nil, "Authorization", "Bearer "+f.member(name, auth.Viewer).Secret)
		if shown := strings.Contains(text, "unreleased-model"); status != http.StatusOK || shown != want {
			t.Errorf("%s got the status %d, and is shown the service: %t", name, status, shown)
		}
	}
}
