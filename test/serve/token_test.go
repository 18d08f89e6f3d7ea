package serve_test

import (
	"errors"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestAnEndpointThatOthersCanReachGetsAToken(t *testing.T) {
	t.Parallel()
	testenv.NeedPrograms(t, "curl")
	sh, _, _ := testenv.Images()
	admin := testenv.Kubernetes(t).NewUser(sh)
	server := admin.StartAPIServer("--deploy")
	owner, other := server.NewMember("owner", "user").WithReplicaProgram(), server.NewMember("other", "user")
	answers := func(endpoint, want string) {
		t.Helper()
		testenv.Eventually(t, 2*time.Minute, func() error {
			if got := ask(http.DefaultClient, http.MethodGet, endpoint).text; !strings.HasPrefix(got, want) {
				return errors.New(got)
			}
			return nil
		})
	}

	printed := owner.Must("serve", "up", "-y", "-n", "web", owner.Write("task.yaml", serviceTask(t, "A", "{}")))
	curl := regexp.MustCompile(`curl .*`).FindString(printed)
	endpoint := strings.TrimSpace(owner.Must("serve", "status", "web", "--endpoint"))
	token := strings.TrimSpace(owner.Must("serve", "status", "web", "--token"))
	answers(endpoint, "401")
	wantIn(t, testenv.Capture(t, owner.Program("sh", "-c", curl)).Stdout, "A 1")
	if seen := other.Run("serve", "status", "web", "--token").Output() +
		owner.Must("serve", "status", "-o", "json"); strings.Contains(seen, token) {
		t.Errorf("the token is in:\n%s", seen)
	}
	admin.MustNotKeep(token)

	update(owner, serviceTask(t, "A", "{public: true}"))
	answers(endpoint, "A 1")
	wantIn(t, owner.Must("serve", "rollback", "-y", "web"), curl)
	answers(endpoint, "401")

	own := owner.Must("serve", "update", "-y", "web",
		owner.Write("task.yaml", serviceTask(t, "A", "{readiness_probe: {path: /, headers: {Authorization: Bearer own}}}")))
	if strings.Contains(own, "curl") {
		t.Errorf("a server that checks its clients itself was given a token:\n%s", own)
	}
}
