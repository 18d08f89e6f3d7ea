package dashboard_test

import (
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
)

func TestTeamDashboard(t *testing.T) {
	t.Parallel()
	cluster := testenv.Kubernetes(t)
	_, bash, _ := testenv.Images()
	admin := cluster.NewUser(bash)
	admin.Write("~/.sky/config.yaml", "kubernetes: {pricing: {cpu: 3600}}")
	server := admin.StartAPIServer()
	user, viewer := server.NewMember("user", "user"), server.NewMember("viewer", "viewer")
	admin.Must("launch", "-y", "-c", "theirs", "--cpus", "0.1", "--memory", "0.25", "echo private words")
	b := newBrowser(t)

	b.step("members are offered only what they may do", func() {
		for _, member := range []*testenv.User{viewer, user} {
			b.open(member.Must("dashboard", "--no-browser"))
			b.use("td a", "theirs")
			b.sees("main", "for its owner and admins")
			b.lacks("main button", "Down")
			b.lacks("body", "private words", "Users", "Audit trail")
		}
	})

	b.step("a revoked session is signed out", func() {
		b.press("gt")
		b.sees("td", "Browser session")
		admin.Must("api", "users", "set", "user", "--disable")
		b.use("main a", "Sign in")
		b.await(`document.activeElement.name === 'token'`)
		b.press(server.Token + "\r")
		b.sees("h1", "Tokens")
	})

	b.step("an admin makes a token that works", func() {
		b.use("button", "New token")
		b.press(markup + "\r")
		b.sees("dialog code", "sky_")
		viewer.Vars["SKYPILOT_SERVICE_ACCOUNT_TOKEN"] = must(b, script[string](`document.querySelector('dialog code').textContent`))
		if users := viewer.Must("api", "users"); !strings.Contains(users, "viewer") {
			t.Errorf("the token lists these users:\n%s", users)
		}
		b.use("dialog button", "Close")
		b.sees("td", markup)
		b.lacks(".injected", "")
	})

	b.step("a form says why it was refused", func() {
		b.press("gu")
		b.use("button", "Add a user")
		b.press("<i class=injected>\r")
		b.sees("dialog [role=alert]", "<i class=injected>", "cannot name a user")
		b.use("dialog button", "Go back")
		b.press("ga")
		b.sees("td", "users/add", "<i class=injected>")
		b.lacks(".injected", "")
	})

	b.step("GPUs and costs are drawn", func() {
		b.press("gg")
		b.sees(".meter", "H100", "L4")
		b.await(`document.querySelector('.cells i')`)
		b.press("gm")
		b.sees(".chart .series", "theirs$")
		// The first bar may hold only the last seconds of a minute.
		b.await(`[...document.querySelectorAll('.plot rect')].some((bar) => bar.getBoundingClientRect().height > 10)`)
	})

	b.step("the theme is kept", func() {
		b.use("[aria-label^=Theme]", "")
		b.use("[aria-label^=Theme]", "")
		b.open(server.Endpoint)
		b.await(`getComputedStyle(document.body).backgroundColor === 'rgb(14, 17, 22)'`)
	})
}
