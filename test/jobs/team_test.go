package jobs_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestTwoServersOnPostgreSQL(t *testing.T) {
	t.Parallel()
	cluster, database := testenv.Kubernetes(t), testenv.Postgres(t)(t)
	_, image, _ := testenv.Images()
	start := func() *testenv.APIServer {
		host := cluster.NewUser(image)
		host.Vars["SKYPILOT_DB_CONNECTION_URI"], host.Vars["ALOFT_SECRET_KEY"] = database, strings.Repeat("k", 32)
		host.Vars["ALOFT_ADMIN_TOKEN"] = "sky_" + strings.Repeat("t", 52)
		return host.StartAPIServer()
	}
	first, second := start(), start() // the first has the controller
	ada, bob := adopt(t, second.NewMember("ada", "user")), user{second.NewMember("bob", "user"), t}
	l := lab{ada, cluster}

	ada.has(ada.Run("jobs", "launch", "-y", ada.Write("callback.yaml", "{run: 'true', event_callback: id}")).Stderr,
		"cannot honour event_callback")
	id := ada.submit(`{name: once, run: "echo token ${#SKYPILOT_SERVICE_ACCOUNT_TOKEN} at $SKYPILOT_API_SERVER_ENDPOINT;
  until [ -e /tmp/go ]; do sleep 0.2; done; echo over"}`)
	ada.awaitLog(id, "token 56 at "+second.Endpoint)
	ada.has(ada.Must("api", "tokens", "-o", "json"), "managed job once", `"ends_with_job": true`)
	ada.has(ada.Must("api", "tokens"), `managed job once [^\n]*with its job`)
	ada.has(bob.Must("jobs", "queue", "-u", "-o", "json"), `"user_name": "ada"`, "!SERVICE_ACCOUNT")
	for _, args := range [][]string{{"logs"}, {"cancel", "-y"}} {
		ada.has(bob.Run(append(append([]string{"jobs"}, args...), fmt.Sprint(id))...).Stderr, "someone else's")
	}

	ada.kill(first.PID)
	l.Kubectl("exec", l.pod("once-", "head", ".metadata.name"), "--", "touch", "/tmp/go")
	ada.has(ada.finish(id, 0), `\A[^\n]*\n[^\n]*\n[^\n]*token[^\n]*\n[^\n]*over\nJob finished`)
	ada.until("the job's token is revoked", func() bool { return !strings.Contains(ada.Must("api", "tokens"), "managed job") })
	ada.has(ada.Must("jobs", "queue", "-s", "SUCCEEDED", "--limit", "1"), "once")
}
